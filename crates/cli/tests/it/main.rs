//! The real binary, on twins.

#[cfg(unix)]
mod adapters;
mod chat;
mod files;
mod finetune;
mod measure;
mod quantize;
mod run;
mod support;
mod texts;
