//! Pickup folders: how mail is left in one as a file, and how the relay finds and takes it.
//!
//! A file that is found finished is first renamed into the relay's own subfolder, `taken`, under a
//! name that no other file has had. That name is its identity: the message is kept together with a
//! receipt for it, and only then is the file removed. So a file that a crash leaves in `taken` is
//! simply offered again. One that is refused moves on to `failed`.

mod envelope_line;
mod file;
mod folder;
mod leave;
mod watch;

use std::path::Path;

pub use self::file::MailFile;
pub use self::folder::{Contents, Folder, Taken};
pub use self::leave::leave;
pub use self::watch::Watch;
use crate::config::Config;

/// The Debian package's folder, which `sendmail` uses for those who may not read the configuration.
pub const SYSTEM_FOLDER: &str = "/var/spool/bird-relay-pickup";

/// The package's folder, if it is there and the installed configuration does not name it.
pub fn unread_system_folder(config: &Config) -> Option<&'static str> {
    let is_installed = config.source.as_deref() == Some(Path::new(crate::config::SYSTEM_FILE));
    let is_read = config.pickup.iter().any(|pickup| pickup.path == Path::new(SYSTEM_FOLDER));
    (is_installed && !is_read && Path::new(SYSTEM_FOLDER).exists()).then_some(SYSTEM_FOLDER)
}
