//! The real binary, on twins.

#[cfg(unix)]
mod adapters;
mod batch;
mod chat;
mod files;
mod finetune;
mod measure;
mod quantize;
mod run;
mod support;
mod texts;
