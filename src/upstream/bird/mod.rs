//! Bird's email API as an upstream: what is sent, how it travels, and what each answer means.

mod account;
mod answer;
mod api;
mod client;
mod payload;
mod present_rules;
mod refusal;
mod sender;
pub mod wire;

pub use account::Account;
pub use answer::Response;
pub use api::{Api, ReadError, Search};
pub use client::{Client, Domain};
pub use payload::{Edits, NAME, new_payload, prepare, request_bytes, write_content};
pub use present_rules::{present_rules, under_present_rules};
pub use sender::Bird;
