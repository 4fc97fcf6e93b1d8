//! The real binary, on twins.

#[cfg(unix)]
mod chat;
mod files;
mod measure;
mod run;
mod support;
mod texts;
