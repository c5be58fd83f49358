//! Who a session's client is, what it may do, and the message that it is sending.

use std::fmt::Arguments;
use std::future::poll_fn;
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use tracing::error;

use super::body::Body;
use super::logins::Login;
use super::settings::Settings;
use super::shared::Shared;
use super::submission::{Intake, Submission};
use crate::config::{Auth, Tls, User};
use crate::convert::accept_recipient;
use crate::mail::{Envelope, Origin};
use crate::smtp::{Credentials, Offer, Reply, SessionPolicy, StartTls, code};

/// How long a large message may wait for memory. Under the ten minutes that a client waits after
/// its final dot (RFC 5321 4.5.3.2.6).
const MEMORY_WAIT: Duration = Duration::from_secs(8 * 60);

enum LoginState {
    Anonymous,
    /// Gave a login that `auth = "any"` let pass. Has the rights of `Anonymous`.
    Unverified,
    User(Arc<User>),
}

pub struct Client<'a, I> {
    pub shared: &'a Shared,
    intake: &'a I,
    listener_index: usize,
    /// Fixed for the length of a transaction.
    pub settings: Arc<Settings>,
    pub address: IpAddr,
    /// `address` is only that of a proxy which did not name its client, and earns no trust.
    pub address_unknown: bool,
    encrypted: bool,
    login: LoginState,
    body: Body<'a>,
    /// Why the message under way cannot be kept. Told at the end of DATA.
    deferral: Option<Reply>,
}

impl<'a, I: Intake> Client<'a, I> {
    pub fn new(shared: &'a Shared, intake: &'a I, listener_index: usize, address: IpAddr) -> Self {
        Self {
            shared,
            intake,
            listener_index,
            settings: shared.settings[listener_index].load_full(),
            address,
            address_unknown: false,
            encrypted: false,
            login: LoginState::Anonymous,
            body: Body::default(),
            deferral: None,
        }
    }

    pub fn warn(&self, text: Arguments) {
        self.shared.warnings.log(Some(self.address), text);
    }

    pub fn is_trusted(&self) -> bool {
        let networks = &self.settings.listener.trusted_networks;
        !self.address_unknown && networks.iter().any(|network| network.contains(&self.address))
    }

    /// RFC 3207 4.2: a login made in the clear is forgotten.
    pub fn mark_encrypted(&mut self) {
        self.encrypted = true;
        self.login = LoginState::Anonymous;
    }

    fn user(&self) -> Option<&Arc<User>> {
        match &self.login {
            LoginState::User(user) => Some(user),
            LoginState::Anonymous | LoginState::Unverified => None,
        }
    }

    fn origin(&self) -> Origin {
        Origin {
            user: self.user().map(|user| user.name.clone()),
            client: Some(self.address),
            listener: Some(self.settings.listener.address),
        }
    }

    fn takes_any_login(&self) -> bool {
        self.settings.listener.auth == Auth::Any && self.is_trusted()
    }

    fn room(&self, size: u64) -> Result<(), Reply> {
        self.intake.room(self.user().map(|user| user.name.as_str()), size)
    }

    pub async fn log_in(&mut self, credentials: Credentials) -> Result<Reply, Reply> {
        // Only a configured name is logged: an unknown one may be a password in the wrong field.
        let name = self.settings.user(&credentials.name).map(|user| user.name.clone());
        let login = if name.is_none() && self.takes_any_login() {
            Login::Wrong
        } else {
            let trusted = self.is_trusted();
            self.shared.logins.check(credentials, self.address, trusted, &self.settings).await
        };
        self.login = match login {
            Login::Verified(user) => LoginState::User(user),
            Login::Wrong | Login::LockedOut if self.takes_any_login() => LoginState::Unverified,
            Login::Busy => return Err(code::LOGIN_DEFERRED.reply("too busy; try again later")),
            Login::LockedOut => {
                self.shared.counters.failed_logins.fetch_add(1, Relaxed);
                return Err(code::LOGIN_DEFERRED.reply("too many failed logins; try again later"));
            }
            Login::Wrong => {
                self.shared.counters.failed_logins.fetch_add(1, Relaxed);
                match name {
                    Some(name) => self.warn(format_args!("login failed for user {name:?}")),
                    None => self.warn(format_args!("login failed for an unknown user")),
                }
                return Err(code::BAD_CREDENTIALS.reply("wrong name or password"));
            }
        };
        Ok(code::LOGGED_IN.reply("logged in"))
    }

    pub fn drop_message(&mut self) {
        (self.body, self.deferral) = (Body::default(), None);
    }

    /// Moves what has come of the message to a file, if it may not stay in memory.
    pub async fn store_message(&mut self) {
        let store = &self.shared.bodies;
        if self.deferral.is_none() && !self.body.fits(store) {
            self.deferral = match self.room(self.body.size() as u64) {
                Ok(()) => {
                    self.body.spill(store).await.err().map(|error| self.scratch_file_failed(&error))
                }
                Err(reply) => Some(reply),
            };
        }
        if self.deferral.is_some() {
            self.body = Body::default();
        }
    }

    fn scratch_file_failed(&self, error: &std::io::Error) -> Reply {
        error!(client = %self.address, %error, "cannot hold a large message in the spool's folder");
        code::NO_STORAGE.reply("cannot store the message now; not kept")
    }

    /// Hands over the finished message, and gives the reply to its final dot.
    pub async fn submit(&mut self, envelope: Envelope) -> Reply {
        self.store_message().await;
        if let Some(reply) = self.deferral.take() {
            self.warn(format_args!("message deferred: {reply}"));
            self.intake.note_refusal(self.origin(), envelope, &reply);
            return reply;
        }
        let load = std::mem::take(&mut self.body).load(&self.shared.bodies);
        let loaded = tokio::select! {
            biased;
            loaded = load => loaded,
            () = tokio::time::sleep(MEMORY_WAIT) => {
                self.warn(format_args!("message deferred: too many large messages at once"));
                return code::NO_STORAGE.reply("too many large messages at once; not kept");
            }
            () = self.shared.stopped.cancelled() => {
                return code::LOCAL_ERROR.reply("shutting down; not kept");
            }
        };
        let (data, _memory) = match loaded {
            Ok(loaded) => loaded,
            Err(error) => return self.scratch_file_failed(&error),
        };
        let submission = Submission {
            envelope,
            data,
            peer: self.address,
            config: self.settings.config.clone(),
            listener: Some(self.settings.listener.clone()),
            user: self.user().cloned(),
            file: None,
        };
        let intake = self.intake;
        let mut submit = Box::pin(async move { intake.submit(submission).await });
        let peer = self.address;
        poll_fn(|context| {
            catch_unwind(AssertUnwindSafe(|| submit.as_mut().poll(context))).unwrap_or_else(|_| {
                error!(client = %peer, "a message caused a panic and was deferred");
                Poll::Ready(code::LOCAL_ERROR.reply("internal error; try again later"))
            })
        })
        .await
    }
}

impl<I: Intake> SessionPolicy for Client<'_, I> {
    fn refresh(&mut self) {
        let current = self.shared.settings[self.listener_index].load();
        if Arc::ptr_eq(&current, &self.settings) {
            return;
        }
        self.settings = Arc::clone(&current);
        self.login = match &self.login {
            LoginState::User(old) => (current.user(old.name.as_bytes()))
                .filter(|new| new.password_hash == old.password_hash)
                .map_or(LoginState::Anonymous, |new| LoginState::User(new.clone())),
            LoginState::Unverified if self.takes_any_login() => LoginState::Unverified,
            LoginState::Unverified | LoginState::Anonymous => LoginState::Anonymous,
        };
    }

    fn offer(&self) -> Offer<'_> {
        let Settings { config, listener, hostname, users, .. } = &*self.settings;
        let on_loopback = !self.address_unknown && self.address.is_loopback();
        Offer {
            hostname,
            start_tls: match listener.tls_mode() {
                _ if self.encrypted => StartTls::Active,
                Tls::None => StartTls::Unavailable,
                Tls::Starttls => StartTls::Offered,
                // A session is plain on an implicit listener only if a reload made it so.
                Tls::StarttlsRequired | Tls::Implicit => StartTls::Required,
            },
            passwords_allowed: self.encrypted || on_loopback || listener.allow_insecure_auth,
            has_logins: !users.is_empty() || self.takes_any_login(),
            logged_in: !matches!(self.login, LoginState::Anonymous),
            bare_lf_ends_data: listener.allow_bare_lf_end,
            max_message_size: config.limits.max_message_size.as_u64(),
            max_recipients: config.limits.max_recipients,
            max_errors: config.limits.max_errors,
        }
    }

    fn sender(&mut self, size: u64) -> Result<(), Reply> {
        let needs_login = self.settings.listener.auth == Auth::Required || !self.is_trusted();
        let allowed = if needs_login && self.user().is_none() {
            Err(code::ACCESS_DENIED.reply("authentication required"))
        } else {
            self.room(size)
        };
        allowed.inspect_err(|reply| self.warn(format_args!("sender refused: {reply}")))
    }

    fn recipient(&mut self, mail_from: &str, address: &str) -> Result<usize, Reply> {
        let config = &self.settings.config;
        match accept_recipient(address, &config.mail, &config.rule.for_origin(&self.origin())) {
            Ok(addresses) => Ok(addresses.len()),
            Err(rejection) => {
                let reply = Reply::new(rejection.code, rejection.status, rejection.reason);
                self.warn(format_args!("recipient refused: {reply}"));
                let envelope = Envelope::new(mail_from.into(), vec![address.into()]);
                self.intake.note_refusal(self.origin(), envelope, &reply);
                Err(reply)
            }
        }
    }

    fn message(&mut self) -> &mut Vec<u8> {
        &mut self.body.tail
    }
}
