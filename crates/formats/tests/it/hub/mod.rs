//! Finding and downloading, against a hub on the loopback interface.

mod cache;
mod choosing;
mod faults;
mod mock;
mod settings;
