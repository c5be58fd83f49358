//! Loads a listener's certificate, and explains handshakes that fail.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{AlertDescription, Error, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::config::Listener;

/// The listener's chain, leaf first, and the key that matches it. `None` if it names neither.
pub fn load_certificate(listener: &Listener) -> anyhow::Result<Option<CertifiedKey>> {
    let Some(chain_path) = &listener.certificate else { return Ok(None) };
    let key_path = listener.private_key.as_ref().unwrap_or(chain_path);
    let (chain_name, key_name) = (chain_path.display(), key_path.display());

    // The PEM reader's errors quote the file, which may hold a key.
    let chain: Vec<_> = CertificateDer::pem_slice_iter(read(chain_path, "certificate")?.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|_| anyhow!("certificate {chain_name} is damaged: its PEM cannot be decoded"))?;
    ensure!(!chain.is_empty(), "certificate {chain_name} has no BEGIN CERTIFICATE block");
    let key = match PrivateKeyDer::from_pem_slice(read(key_path, "private key")?.as_bytes()) {
        Ok(key) => key,
        Err(pem::Error::NoItemsFound) => anyhow::bail!(
            "{key_name} has no private key; set private_key to a PEM key with no passphrase"
        ),
        Err(_) => anyhow::bail!("private key {key_name} is damaged, or has a passphrase"),
    };
    match CertifiedKey::from_der(chain, key, &default_provider()) {
        Ok(certified) => Ok(Some(certified)),
        Err(Error::InconsistentKeys(_)) => Err(anyhow!(
            "private key {key_name} does not belong to the first certificate in {chain_name}"
        )),
        Err(error) => Err(anyhow!("cannot use {chain_name} with the key in {key_name}: {error}")),
    }
}

fn read(path: &Path, what: &str) -> anyhow::Result<String> {
    let bytes =
        std::fs::read(path).with_context(|| format!("cannot read {what} {}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

pub(super) fn acceptor(listener: &Listener) -> anyhow::Result<TlsAcceptor> {
    let certified = load_certificate(listener)?.context("TLS needs a certificate")?;
    let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(certified)));
    Ok(Arc::new(config).into())
}

/// Whether a client's first bytes are a TLS handshake record.
pub(super) fn is_client_hello(first_bytes: &[u8]) -> bool {
    first_bytes.starts_with(&[0x16, 0x03])
}

/// The mistake that most likely made a handshake fail. `None` if the client just left.
pub(super) fn likely_mistake(error: &io::Error) -> Option<&'static str> {
    if error.kind() == io::ErrorKind::TimedOut {
        return Some(
            "the client never finished the TLS handshake; if it waits for a greeting in the \
             clear, set it to implicit TLS (\"SSL\") or give it a STARTTLS listener",
        );
    }
    Some(match error.get_ref()?.downcast_ref::<Error>()? {
        Error::PeerIncompatible(_) => {
            "the client offers only TLS 1.0 or 1.1, or outdated ciphers; update it, or give it a \
             plain listener on a trusted network"
        }
        Error::InvalidMessage(_) => {
            "the client spoke plain text, or SSL 2, where TLS was expected; set it to implicit \
             TLS (\"SSL\") or give it a STARTTLS listener"
        }
        Error::AlertReceived(
            AlertDescription::UnknownCA
            | AlertDescription::BadCertificate
            | AlertDescription::CertificateUnknown
            | AlertDescription::DecryptError
            | AlertDescription::CertificateExpired,
        ) => "the client does not trust the certificate; check its name, expiry and chain",
        _ => "the TLS handshake failed",
    })
}
