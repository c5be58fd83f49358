//! One listener's share of the config, with its certificate loaded. Replaced whole by a reload.

use std::sync::Arc;

use anyhow::Context;
use tokio_rustls::TlsAcceptor;

use crate::config::{Config, Listener, Tls, User};

pub struct Settings {
    pub config: Arc<Config>,
    pub listener: Arc<Listener>,
    pub users: Arc<[Arc<User>]>,
    pub hostname: String,
    /// Present unless the listener is plain.
    pub acceptor: Option<TlsAcceptor>,
}

impl Settings {
    /// The settings of each listener in `config`.
    pub fn load(config: &Arc<Config>) -> anyhow::Result<Vec<Self>> {
        let users = users(config);
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let load = |(index, listener): (usize, &Listener)| {
            let acceptor = (listener.tls_mode() != Tls::None)
                .then(|| super::tls::acceptor(listener))
                .transpose()
                .with_context(|| config.place(&format!("listener[{index}].certificate")))?;
            Ok(Self {
                config: config.clone(),
                listener: Arc::new(listener.clone()),
                users: users.clone(),
                hostname: listener.hostname.clone().unwrap_or_else(|| machine.clone()),
                acceptor,
            })
        };
        config.listener.iter().enumerate().map(load).collect()
    }

    /// The same listener, under the users and rules of a `config` that no longer names it.
    pub fn with_config(&self, config: &Arc<Config>) -> Self {
        Self {
            config: config.clone(),
            listener: self.listener.clone(),
            users: users(config),
            hostname: self.hostname.clone(),
            acceptor: self.acceptor.clone(),
        }
    }

    pub fn user(&self, name: &[u8]) -> Option<&Arc<User>> {
        self.users.iter().find(|user| user.name.as_bytes() == name)
    }
}

fn users(config: &Config) -> Arc<[Arc<User>]> {
    config.user.iter().cloned().map(Arc::new).collect()
}
