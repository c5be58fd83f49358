//! A private certificate authority, with everything that it issues as PEM files.

use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

pub struct Authority {
    /// The certificate for clients to trust.
    pub certificate: PathBuf,
    issuer: CertifiedIssuer<'static, KeyPair>,
    dir: TempDir,
}

/// A server's files. They last as long as their [`Authority`].
pub struct Identity {
    pub certificate: PathBuf,
    pub private_key: PathBuf,
}

impl Authority {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
        params.distinguished_name.push(DnType::CommonName, "bird-relay test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let dir = tempfile::tempdir().unwrap();
        let certificate = dir.path().join("authority.pem");
        std::fs::write(&certificate, issuer.pem()).unwrap();
        Self { certificate, issuer, dir }
    }

    /// For `localhost` and `127.0.0.1`.
    pub fn localhost(&self) -> Identity {
        self.issue(&["localhost", "127.0.0.1"])
    }

    pub fn issue(&self, names: &[&str]) -> Identity {
        let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
        let mut params = CertificateParams::new(names.clone()).unwrap();
        params.distinguished_name.push(DnType::CommonName, &names[0]);
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().unwrap();
        let stem = self.dir.path().join(format!("{:x}", fastrand::u64(..)));
        let identity = Identity {
            certificate: stem.with_extension("pem"),
            private_key: stem.with_extension("key"),
        };
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        std::fs::write(&identity.certificate, certificate.pem()).unwrap();
        std::fs::write(&identity.private_key, key.serialize_pem()).unwrap();
        identity
    }
}

impl Identity {
    /// The two keys of a `[[listener]]` that name these files.
    pub fn toml(&self) -> String {
        format!("certificate = {:?}\nprivate_key = {:?}\n", self.certificate, self.private_key)
    }
}
