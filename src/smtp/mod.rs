//! The server's side of SMTP. Takes bytes and gives replies; owns no socket and no clock.

mod reply;

pub use reply::Reply;
