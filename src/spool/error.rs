//! Why a spool cannot be opened or written.

use std::io;

use serde::{Deserialize, Serialize};

/// Where a spool's mail goes. Real mail must never drain into the sandbox, nor test mail into Bird.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    Bird,
    Sandbox,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another bird-relay is using it")]
    InUse,
    #[error(
        "it has format {found}, and this release reads up to {known}; use the newer bird-relay"
    )]
    NewerFormat { found: i64, known: u32 },
    #[error(
        "its FORMAT file is missing or damaged; restore it, with the lines `format = {format}` \
         and `purpose = \"bird\"`"
    )]
    Unlabelled { format: u32 },
    #[error("{}; give each its own spool.path", match .0 {
        Purpose::Bird => "it holds real mail, which must not drain into the sandbox",
        Purpose::Sandbox => "it belongs to the sandbox, whose test mail must not go to Bird",
    })]
    OtherPurpose(Purpose),
    #[error("its index is lost or damaged ({0}); rebuild it with `bird-relay queue recover`")]
    IndexLost(String),
    #[error(
        "it could not be migrated from format 1, and is unchanged; that needs as much free space as \
         the waiting mail takes: {0}"
    )]
    NotMigrated(io::Error),
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    /// A store reports a damaged index inside an I/O error.
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Io)
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
