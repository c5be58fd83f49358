//! The `[[listener]]` and `[[user]]` tables: where mail comes in, and from whom.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Deserializer};

use super::secret::Secret;
use crate::convert::SendOptions;

/// What happens to a message when the quota is exhausted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnExhausted {
    /// 452, but kept and drained.
    #[default]
    Hold,
    /// 250, kept and drained.
    Queue,
    /// 452, and nothing kept.
    Refuse,
}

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
    pub password_hash: Secret,
    pub on_exhausted: Option<OnExhausted>,
    #[serde(default)]
    pub allowed_from: Vec<String>,
    #[serde(default)]
    pub send: SendOptions,
}

/// A network in CIDR form, or a single address.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Network(IpNet);

impl TryFrom<String> for Network {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network
            .map(|network| Self(unmapped(network)))
            .map_err(|_| r#"expected an IP address, or a network such as "10.0.0.0/8""#)
    }
}

/// A client at `::ffff:10.0.0.1` is known as `10.0.0.1`, so its network must be spelled so too.
fn unmapped(network: IpNet) -> IpNet {
    let IpNet::V6(v6) = network else { return network };
    let v4 = v6.addr().to_ipv4_mapped().zip(v6.prefix_len().checked_sub(96));
    v4.and_then(|(address, length)| Ipv4Net::new(address, length).ok()).map_or(network, IpNet::V4)
}

fn networks<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<IpNet>, D::Error> {
    Ok(Vec::deserialize(list)?.into_iter().map(|Network(network)| network).collect())
}
