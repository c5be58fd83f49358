//! Conversion of MIME messages and envelopes to Bird's requests.

mod addresses;
mod against_python;
mod captures;
mod clients;
mod command;
mod contract;
mod damaged;
mod digest;
mod headers;
mod legacy;
mod library;
mod limits;
mod locations;
mod property;
mod scripts;
mod submission;
