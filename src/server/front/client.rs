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
use super::{Intake, Shared, Submission};
use crate::config::{Auth, Tls, User};
use crate::convert::resolve_recipient;
use crate::mail::Envelope;
use crate::smtp::{Credentials, Offer, Policy, Reply, StartTls, code};

/// Under the ten minutes that a client waits after its final dot (RFC 5321 4.5.3.2.6).
const MEMORY_WAIT: Duration = Duration::from_secs(8 * 60);

enum Identity {
    Anonymous,
    /// Gave a login that `auth = "any"` let pass. Has the rights of `Anonymous`.
    Unverified,
    User(Arc<User>),
}

pub struct Client<'a, I> {
    pub shared: &'a Shared,
    intake: &'a I,
    index: usize,
    /// Fixed for the length of a transaction.
    pub settings: Arc<Settings>,
    pub address: IpAddr,
    /// `address` is only that of a proxy which did not name its client, and earns no trust.
    pub hidden: bool,
    encrypted: bool,
    identity: Identity,
    body: Body<'a>,
    /// Why the message under way cannot be kept. Told at the end of DATA.
    lost: Option<Reply>,
}

impl<'a, I: Intake> Client<'a, I> {
    pub fn new(shared: &'a Shared, intake: &'a I, index: usize, address: IpAddr) -> Self {
        Self {
            shared,
            intake,
            index,
            settings: shared.settings[index].load_full(),
            address,
            hidden: false,
            encrypted: false,
            identity: Identity::Anonymous,
            body: Body::default(),
            lost: None,
        }
    }

    pub fn hint(&self, hint: Arguments) {
        self.shared.hints.log(Some(self.address), hint);
    }

    pub fn is_trusted(&self) -> bool {
        let networks = &self.settings.listener.trusted_networks;
        !self.hidden && networks.iter().any(|network| network.contains(&self.address))
    }

    /// RFC 3207 4.2: a login made in the clear is forgotten.
    pub fn now_encrypted(&mut self) {
        self.encrypted = true;
        self.identity = Identity::Anonymous;
    }

    fn user(&self) -> Option<&Arc<User>> {
        match &self.identity {
            Identity::User(user) => Some(user),
            Identity::Anonymous | Identity::Unverified => None,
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
            self.shared.logins.attempt(credentials, self.address, trusted, &self.settings).await
        };
        self.identity = match login {
            Login::Verified(user) => Identity::User(user),
            Login::Wrong | Login::Barred if self.takes_any_login() => Identity::Unverified,
            Login::Busy => return Err(code::LOGIN_DEFERRED.reply("too busy; try again later")),
            Login::Barred => {
                self.shared.counters.failed_logins.fetch_add(1, Relaxed);
                return Err(code::LOGIN_DEFERRED.reply("too many failed logins; try again later"));
            }
            Login::Wrong => {
                self.shared.counters.failed_logins.fetch_add(1, Relaxed);
                match name {
                    Some(name) => self.hint(format_args!("login failed for user {name:?}")),
                    None => self.hint(format_args!("login failed for an unknown user")),
                }
                return Err(code::BAD_CREDENTIALS.reply("wrong name or password"));
            }
        };
        Ok(code::LOGGED_IN.reply("logged in"))
    }

    pub fn drop_message(&mut self) {
        (self.body, self.lost) = (Body::default(), None);
    }

    /// Brings what has come of the message within the bounds on memory.
    pub async fn store_message(&mut self) {
        let store = &self.shared.bodies;
        if self.lost.is_none() && !self.body.fits(store) {
            self.lost = match self.room(self.body.size() as u64) {
                Ok(()) => self.body.spill(store).await.err().map(|error| self.no_scratch(&error)),
                Err(reply) => Some(reply),
            };
        }
        if self.lost.is_some() {
            self.body = Body::default();
        }
    }

    fn no_scratch(&self, error: &std::io::Error) -> Reply {
        error!(client = %self.address, %error, "cannot hold a large message in the spool's folder");
        code::NO_STORAGE.reply("cannot store the message now; not kept")
    }

    /// Hands over the finished message, and gives the reply to its final dot.
    pub async fn submit(&mut self, envelope: Envelope) -> Reply {
        self.store_message().await;
        if let Some(reply) = self.lost.take() {
            self.hint(format_args!("message deferred: {reply}"));
            return reply;
        }
        let load = std::mem::take(&mut self.body).load(&self.shared.bodies);
        let loaded = tokio::select! {
            biased;
            loaded = load => loaded,
            () = tokio::time::sleep(MEMORY_WAIT) => {
                self.hint(format_args!("message deferred: too many large messages at once"));
                return code::NO_STORAGE.reply("too many large messages at once; not kept");
            }
            () = self.shared.stopped.cancelled() => {
                return code::LOCAL_ERROR.reply("shutting down; not kept");
            }
        };
        let (data, _memory) = match loaded {
            Ok(loaded) => loaded,
            Err(error) => return self.no_scratch(&error),
        };
        let submission = Submission {
            envelope,
            data,
            peer: self.address,
            config: self.settings.config.clone(),
            listener: self.settings.listener.clone(),
            user: self.user().cloned(),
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

impl<I: Intake> Policy for Client<'_, I> {
    fn refresh(&mut self) {
        let current = self.shared.settings[self.index].load();
        if Arc::ptr_eq(&current, &self.settings) {
            return;
        }
        self.settings = Arc::clone(&current);
        self.identity = match &self.identity {
            Identity::User(old) => (current.user(old.name.as_bytes()))
                .filter(|new| new.password_hash == old.password_hash)
                .map_or(Identity::Anonymous, |new| Identity::User(new.clone())),
            Identity::Unverified if self.takes_any_login() => Identity::Unverified,
            Identity::Unverified | Identity::Anonymous => Identity::Anonymous,
        };
    }

    fn offer(&self) -> Offer<'_> {
        let Settings { config, listener, hostname, users, .. } = &*self.settings;
        let on_loopback = !self.hidden && self.address.is_loopback();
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
            logged_in: !matches!(self.identity, Identity::Anonymous),
            bare_lf_ends_data: listener.allow_bare_lf_end,
            max_message_size: config.limits.max_message_size.as_u64(),
            max_recipients: config.limits.max_recipients,
            max_errors: config.limits.max_errors,
        }
    }

    fn sender(&mut self, size: u64) -> Result<(), Reply> {
        let needs_login = self.settings.listener.auth == Auth::Required || !self.is_trusted();
        let verdict = if needs_login && self.user().is_none() {
            Err(code::ACCESS_DENIED.reply("authentication required"))
        } else {
            self.room(size)
        };
        verdict.inspect_err(|reply| self.hint(format_args!("sender refused: {reply}")))
    }

    fn recipient(&mut self, address: &str) -> Result<usize, Reply> {
        match resolve_recipient(address, &self.settings.config.mail) {
            Ok(addresses) => Ok(addresses.len()),
            Err(rejection) => {
                let reply = Reply::new(rejection.code, rejection.status, rejection.reason);
                self.hint(format_args!("recipient refused: {reply}"));
                Err(reply)
            }
        }
    }

    fn message(&mut self) -> &mut Vec<u8> {
        &mut self.body.tail
    }
}
