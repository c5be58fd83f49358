//! Recognises a file that this user may not read, which calls for other advice than a bad file.

use std::io;

pub fn is_denied(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied)
}
