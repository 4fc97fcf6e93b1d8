//! Finding and downloading, against a hub on the loopback interface.

mod cache;
mod choosing;
mod faults;
mod headers;
mod mock;
mod settings;
