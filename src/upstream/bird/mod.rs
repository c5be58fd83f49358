//! Bird's email API as an upstream: what is sent, how it travels, and what each answer means.

mod account;
mod answer;
mod api;
mod client;
pub mod delivery;
mod payload;
mod refusal;
mod sender;
pub mod wire;

pub use account::Account;
pub use answer::Response;
pub use api::{Api, ReadError, Search};
pub use client::{Client, Domain};
pub use payload::{
    Edits, new_payload, new_payloads, request_bytes, under_present_rules, write_content,
};
pub use sender::Bird;
