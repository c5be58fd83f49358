//! The server's side of SMTP. Takes bytes and gives replies; owns no socket and no clock.

pub mod code;
mod command;
mod data;
mod line;
mod path;
mod reply;
mod sasl;
mod session;

pub use command::{Command, declines_failure_reports};
pub use data::Decoder;
pub use line::MAX_LINE;
pub use reply::Reply;
pub use sasl::Credentials;
pub use session::{Closed, Event, Offer, Session, SessionPolicy, StartTls};
