//! The running relay: sockets, wiring and shutdown.

pub mod front;
