//! The `[[listener]]` and `[[user]]` tables: where mail comes in, and from whom.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer};

use super::secret::Secret;
use crate::rules::{Network, OnExhausted, SendOptions};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Auth {
    /// Trusted networks need no login.
    #[default]
    Optional,
    Required,
    /// Trusted networks may also give any login, and stay anonymous.
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tls {
    None,
    Starttls,
    StarttlsRequired,
    Implicit,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Listener {
    pub address: SocketAddr,
    pub hostname: Option<String>,
    pub on_exhausted: OnExhausted,
    pub auth: Auth,
    #[serde(deserialize_with = "networks")]
    pub trusted_networks: Vec<IpNet>,
    pub allow_insecure_auth: bool,
    /// Unset: `starttls` with a certificate, else `none`.
    pub tls: Option<Tls>,
    pub certificate: Option<PathBuf>,
    /// Unset: the key is in the certificate's file.
    pub private_key: Option<PathBuf>,
    #[serde(deserialize_with = "networks")]
    pub proxy_from: Vec<IpNet>,
    pub allow_bare_lf_end: bool,
    pub charset: Option<String>,
    pub send: SendOptions,
}

impl Listener {
    pub fn tls_mode(&self) -> Tls {
        self.tls.unwrap_or(if self.certificate.is_some() { Tls::Starttls } else { Tls::None })
    }

    /// Where it takes mail from this machine with nothing more asked.
    pub fn local_address(&self) -> Option<SocketAddr> {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            // `[::]` takes IPv4 too, which may be the only loopback address that is trusted.
            let v6 = Ipv6Addr::LOCALHOST.into();
            let trusts_v6 = self.trusted_networks.iter().any(|network| network.contains(&v6));
            let is_v6 = address.is_ipv6() && trusts_v6;
            address.set_ip(if is_v6 { v6 } else { Ipv4Addr::LOCALHOST.into() });
        }
        let is_in = |networks: &[IpNet]| networks.iter().any(|net| net.contains(&address.ip()));
        (matches!(self.tls_mode(), Tls::None | Tls::Starttls)
            && self.auth != Auth::Required
            && is_in(&self.trusted_networks)
            && !is_in(&self.proxy_from))
        .then_some(address)
    }
}

impl Default for Listener {
    fn default() -> Self {
        Self {
            address: ([127, 0, 0, 1], 2525).into(),
            hostname: None,
            on_exhausted: OnExhausted::default(),
            auth: Auth::default(),
            trusted_networks: ["127.0.0.0/8", "::1/128"].iter().flat_map(|n| n.parse()).collect(),
            allow_insecure_auth: false,
            tls: None,
            certificate: None,
            private_key: None,
            proxy_from: Vec::new(),
            allow_bare_lf_end: false,
            charset: None,
            send: SendOptions::default(),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct User {
    pub name: String,
    /// Empty until `password_hash_file` is read, if that is set.
    #[serde(default)]
    pub password_hash: Secret,
    pub password_hash_file: Option<PathBuf>,
    pub on_exhausted: Option<OnExhausted>,
    #[serde(default)]
    pub allowed_from: Vec<String>,
    #[serde(default)]
    pub send: SendOptions,
}

fn networks<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<IpNet>, D::Error> {
    Ok(Vec::deserialize(list)?.into_iter().map(|Network(network)| network).collect())
}
