//! Opens a connection to an SMTP host: the greeting, TLS and the login.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use mail_send::smtp::tls::build_tls_connector;
use mail_send::{Credentials, Error, SmtpClient};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use smtp_proto::{AUTH_LOGIN, AUTH_PLAIN, EXT_START_TLS, EhloResponse, Response};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::config::{HostTls, SmtpHost, leads_to};
use crate::mail::line::one_line;

/// For each step up to the login. Nothing can be doubled by giving up on those.
const SETUP_TIMEOUT: Duration = Duration::from_secs(30);
/// Of a host's reply, so that it fits in a row of the index.
const MAX_QUOTED_BYTES: usize = 400;

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// Ready for a transaction.
pub(super) struct Connection {
    pub client: SmtpClient<Box<dyn Stream>>,
    pub offer: EhloResponse<String>,
}

/// Each with its reason.
pub enum NoConnection {
    /// The operator must act.
    Denied(String),
    /// Waiting may do.
    Unreached(String),
}

/// All that connecting takes, with the files read.
pub(super) struct Dialler {
    settings: SmtpHost,
    tls: Option<TlsConnector>,
    login: Option<Credentials<String>>,
    own_listeners: Vec<SocketAddr>,
}

impl Dialler {
    pub fn new(settings: &SmtpHost, own_listeners: Vec<SocketAddr>) -> anyhow::Result<Self> {
        let tls = match (settings.tls, &settings.ca_file) {
            (HostTls::None, _) => None,
            (HostTls::Verified, Some(path)) => Some(trusting_only(path)?),
            (tls, _) => Some(build_tls_connector(tls == HostTls::Unverified).map_err(|error| {
                anyhow!("cannot set up TLS; install CA certificates, or set ca_file: {error}")
            })?),
        };
        let login = settings.login.as_ref().map(|(user, path)| {
            let text = read(path, "password_file")?;
            let password = text.trim_end_matches(['\r', '\n']);
            ensure!(
                !password.is_empty() && !password.contains(char::is_control),
                "password_file {} must hold the password alone, on one line",
                path.display()
            );
            Ok(Credentials::new(user.clone(), password.to_owned()))
        });
        Ok(Self { settings: settings.clone(), tls, login: login.transpose()?, own_listeners })
    }

    pub async fn connect(&self) -> Result<Connection, NoConnection> {
        let SmtpHost { address, timeout, .. } = &self.settings;
        let plain = SmtpClient { stream: self.open().await?, timeout: SETUP_TIMEOUT.min(*timeout) };
        let mut client = self.secure(plain).await?;
        let mut offer = self.hello(&mut client).await.map_err(|it| self.fault("EHLO", it))?;
        if let Some(login) = &self.login {
            offer.auth_mechanisms &= AUTH_PLAIN | AUTH_LOGIN;
            let denied = |why| Err(NoConnection::Denied(format!("{address} {why}")));
            match client.authenticate(login, &offer).await {
                Ok(_) => {}
                Err(Error::UnsupportedAuthMechanism) => {
                    return denied("offers no login by PLAIN or LOGIN".into());
                }
                // Its text may quote the command, and with that the password.
                Err(Error::AuthenticationFailed(reply)) => {
                    let codes = quote(&Response { message: String::new(), ..reply });
                    return denied(format!("refused the login: {codes}"));
                }
                Err(error) => return Err(self.fault("the login", error)),
            }
        }
        client.timeout = *timeout;
        Ok(Connection { client, offer })
    }

    async fn open(&self) -> Result<TcpStream, NoConnection> {
        let address = &self.settings.address;
        let patience = SETUP_TIMEOUT.min(self.settings.timeout);
        let unreached =
            |error| NoConnection::Unreached(format!("cannot connect to {address}: {error}"));
        let targets = tokio::net::lookup_host((address.host.as_str(), address.port)).await;
        let mut fault = std::io::Error::other("the name has no address");
        for target in targets.map_err(unreached)? {
            if self.own_listeners.iter().any(|listener| leads_to(target, *listener)) {
                let reason = format!("{address} is this relay's own listener, so mail would loop");
                return Err(NoConnection::Denied(reason));
            }
            match tokio::time::timeout(patience, TcpStream::connect(target)).await {
                Ok(Ok(stream)) => {
                    return stream.set_nodelay(true).map(|()| stream).map_err(unreached);
                }
                Ok(Err(error)) => fault = error,
                Err(_) => fault = std::io::ErrorKind::TimedOut.into(),
            }
        }
        Err(unreached(fault))
    }

    /// Takes the connection past the greeting, and past TLS if that is wanted.
    async fn secure(
        &self,
        mut plain: SmtpClient<TcpStream>,
    ) -> Result<SmtpClient<Box<dyn Stream>>, NoConnection> {
        fn boxed(client: SmtpClient<impl Stream + 'static>) -> SmtpClient<Box<dyn Stream>> {
            SmtpClient { stream: Box::new(client.stream), timeout: client.timeout }
        }
        let address = &self.settings.address;
        let tls_fault = |error| self.fault("TLS", error);
        if let Some(tls) = self.tls.as_ref().filter(|_| address.is_implicit_tls) {
            let mut client = boxed(plain.into_tls(tls, &address.host).await.map_err(tls_fault)?);
            return self.await_greeting(&mut client).await.map(|()| client);
        }
        self.await_greeting(&mut plain).await?;
        let Some(tls) = &self.tls else { return Ok(boxed(plain)) };
        let offer = self.hello(&mut plain).await.map_err(|it| self.fault("EHLO", it))?;
        if !offer.has_capability(EXT_START_TLS) {
            return Err(NoConnection::Denied(format!("{address} does not offer STARTTLS")));
        }
        plain.start_tls(tls, &address.host).await.map(boxed).map_err(tls_fault)
    }

    async fn await_greeting(
        &self,
        client: &mut SmtpClient<impl Stream>,
    ) -> Result<(), NoConnection> {
        let fault = match client.cmd("").await {
            Ok(Response { code: 220, .. }) => return Ok(()),
            Ok(reply) => Error::UnexpectedReply(reply),
            Err(error) => error,
        };
        Err(self.fault("the greeting", fault))
    }

    async fn hello(
        &self,
        client: &mut SmtpClient<impl Stream>,
    ) -> Result<EhloResponse<String>, Error> {
        let hostname = &self.settings.hostname;
        match client.ehlo(hostname).await {
            Err(Error::UnexpectedReply(Response { code: 500 | 502, .. })) => {}
            offer => return offer,
        }
        match client.cmd(format!("HELO {hostname}\r\n")).await? {
            Response { code: 250, .. } => Ok(EhloResponse::default()),
            reply => Err(Error::UnexpectedReply(reply)),
        }
    }

    fn fault(&self, step: &str, error: Error) -> NoConnection {
        let reason = format!("{} failed at {step}: {}", self.settings.address, describe(&error));
        match error {
            Error::Tls(_) | Error::InvalidTLSName => NoConnection::Denied(reason),
            Error::UnexpectedReply(Response { code: 500.., .. }) => NoConnection::Denied(reason),
            _ => NoConnection::Unreached(reason),
        }
    }
}

fn read(path: &Path, key: &str) -> anyhow::Result<String> {
    let bytes =
        std::fs::read(path).with_context(|| format!("cannot read {key} {}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn trusting_only(ca_file: &Path) -> anyhow::Result<TlsConnector> {
    let (text, mut roots) = (read(ca_file, "ca_file")?, RootCertStore::empty());
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(text.as_bytes()).flatten());
    ensure!(!roots.is_empty(), "ca_file {} has no certificate in PEM", ca_file.display());
    let config = ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    Ok(Arc::new(config.with_no_client_auth()).into())
}

/// A host's reply, short and on one line. Its text is a stranger's.
pub(super) fn quote(Response { code, esc, message }: &Response<String>) -> String {
    let [class, subject, detail] = esc;
    let status = if *class == 0 { String::new() } else { format!(" {class}.{subject}.{detail}") };
    one_line(&format!(
        "{code}{status} {}",
        &message[..message.floor_char_boundary(MAX_QUOTED_BYTES)]
    ))
}

pub(super) fn describe(error: &Error) -> String {
    match error {
        Error::UnexpectedReply(reply) => quote(reply),
        Error::UnparseableReply => "it closed the connection, or did not answer in SMTP".into(),
        Error::Timeout => "no answer in time".into(),
        Error::Io(error) => error.to_string(),
        Error::Tls(error) => one_line(&format!("{:.400}", error.to_string())),
        other => other.to_string(),
    }
}
