//! An SMTP submission relay for Bird's email API.
//!
//! The product is the `bird-relay` binary. These items are not a public API: they are visible
//! only so that tests and fuzz targets can reach them.
#![doc(hidden)]

pub mod admin;
pub mod admission;
pub mod cli;
pub mod clock;
pub mod cluster;
pub mod config;
pub mod convert;
pub mod delivery;
pub mod engine;
pub mod history;
pub mod mail;
pub mod migrate;
pub mod pickup;
pub mod process;
pub mod queue;
pub mod quota;
pub mod report;
pub mod rules;
pub mod sandbox;
pub mod scheduler;
pub mod server;
pub mod smtp;
pub mod spool;
pub mod upstream;
