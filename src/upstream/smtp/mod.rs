//! An SMTP host as an upstream. It gets the bytes that came, and answers for each recipient.

mod client;
mod connection;
mod data;
mod payload;
mod sender;
mod transaction;

pub use client::Client;
pub use connection::NoConnection;
pub use payload::{Transaction, export, new_payload, under_present_rules};
pub use sender::{Host, Smtp};
