//! Finds the running relay, and the folder for mail that it is not there to take.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::failure::{ExitStatus, Failure, complain};
use crate::cli::{lenient, permission};
use crate::config::{Config, Listener};
use crate::pickup::SYSTEM_FOLDER;

const ADDRESS_VARIABLE: &str = "BIRD_RELAY_SMTP";

pub struct Destination {
    /// The relay's `HOST:PORT`.
    pub address: Result<String, Failure>,
    pub folder: Option<PathBuf>,
}

impl Destination {
    pub fn find(file: Option<&Path>) -> Self {
        let loaded = Config::load(file);
        match std::env::var(ADDRESS_VARIABLE).ok().filter(|address| !address.is_empty()) {
            // It may name a test's relay, whose mail must not go to the real one's folder.
            Some(address) => {
                let is_it = |it: &Listener| local_address(it).is_some_and(|own| own == address);
                let config = loaded.ok().filter(|config| config.listener.iter().any(is_it));
                Self { folder: config.as_ref().and_then(first_folder), address: Ok(address) }
            }
            None => Self::configured(loaded, file),
        }
    }

    fn configured(loaded: anyhow::Result<Config>, file: Option<&Path>) -> Self {
        match loaded {
            Ok(config) => Self { address: address(&config), folder: first_folder(&config) },
            Err(error) if permission::is_denied(&error) => {
                let folder = Path::new(SYSTEM_FOLDER);
                let folder = (file.is_none() && folder.exists()).then(|| folder.into());
                Self { address: address(&Config::default()), folder }
            }
            // The relay keeps running after a bad edit, and nothing would retry the mail if this gave up.
            Err(mistake) => {
                complain(format_args!("{mistake:#}"));
                Self { address: address_despite_mistakes(file), folder: lenient::pickup_path(file) }
            }
        }
    }
}

fn first_folder(config: &Config) -> Option<PathBuf> {
    config.pickup.first().map(|pickup| pickup.path.clone())
}

fn local_address(listener: &Listener) -> Option<String> {
    listener
        .local_address()
        .filter(|address| address.port() != 0)
        .as_ref()
        .map(SocketAddr::to_string)
}

fn address(config: &Config) -> Result<String, Failure> {
    config.listener.iter().find_map(local_address).ok_or_else(|| {
        ExitStatus::Config.because(format!(
            "no listener takes local mail without TLS, a login or a PROXY header; add one on \
             127.0.0.1, or set {ADDRESS_VARIABLE}"
        ))
    })
}

fn address_despite_mistakes(file: Option<&Path>) -> Result<String, Failure> {
    let address =
        lenient::open_listeners(file).iter().find_map(local_address).ok_or_else(|| {
            let advice = format!("correct the file, or set {ADDRESS_VARIABLE}");
            ExitStatus::Config
                .because(format!("no listener for local mail can be made out; {advice}"))
        })?;
    complain(format_args!("trying the listener on {address} all the same"));
    Ok(address)
}

#[cfg(test)]
mod tests {
    use std::io::{Error, ErrorKind};

    use super::*;

    #[test]
    fn a_user_who_cannot_read_the_config_gets_the_default_listener() {
        let unreadable = |kind| Err(anyhow::Error::from(Error::from(kind)).context("cannot read"));
        let address = |kind| Destination::configured(unreadable(kind), Some(Path::new(""))).address;
        assert_eq!(address(ErrorKind::PermissionDenied).unwrap(), "127.0.0.1:2525");
        assert!(address(ErrorKind::NotFound).is_err());
    }
}
