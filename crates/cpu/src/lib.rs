//! Chaski's CPU back end.
