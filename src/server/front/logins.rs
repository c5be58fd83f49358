//! Decides logins: limits guessing, and spares a known password the cost of argon2.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use blake3::Hash;
use parking_lot::Mutex;

use super::limiter::client_network;
use super::passwords::Passwords;
use super::settings::Settings;
use crate::config::User;
use crate::smtp::Credentials;

/// Failed logins are counted by period. One counts in its own period and in the next.
const PERIOD: Duration = Duration::from_secs(5 * 60);
/// A period ends early with this many counts, which bounds their memory.
const MAX_COUNTS: usize = 50_000;
/// Over all names together, an untrusted address may fail this many times `max_failed_logins`.
const NAMES_PER_ADDRESS: u32 = 10;
/// How long a verified password is recognised by its keyed digest.
const REMEMBER_FOR: Duration = Duration::from_secs(3600);

pub enum Login {
    Verified(Arc<User>),
    /// An unknown name or a wrong password.
    Wrong,
    /// Not checked: this client has failed too often.
    LockedOut,
    /// Not checked: too many others are waiting.
    Busy,
}

pub struct Logins {
    passwords: Passwords,
    /// Keys every digest here, and never leaves this process.
    key: [u8; 32],
    failures: Mutex<Failures>,
    /// By user name: the digest of password and hash, and when it was verified.
    verified: Mutex<HashMap<String, (Hash, Instant)>>,
    /// Logins for one name from one address take turns. Guesses sent side by side then meet the
    /// limit one by one, and a pool that opens many connections pays for argon2 once.
    turns: Mutex<HashMap<Hash, Arc<tokio::sync::Mutex<()>>>>,
}

impl Logins {
    pub fn new() -> anyhow::Result<Self> {
        let mut key = [0; 32];
        getrandom::fill(&mut key).map_err(|error| anyhow!("no random bytes: {error}"))?;
        let failures =
            Failures { since: Instant::now(), current: HashMap::new(), previous: HashMap::new() };
        Ok(Self {
            passwords: Passwords::new()?,
            key,
            failures: Mutex::new(failures),
            verified: Mutex::default(),
            turns: Mutex::default(),
        })
    }

    pub async fn check(
        &self,
        credentials: Credentials,
        client: IpAddr,
        trusted: bool,
        settings: &Settings,
    ) -> Login {
        let client = client_network(client).to_string();
        let address = self.digest(&[client.as_bytes()]);
        let pair = self.digest(&[client.as_bytes(), &credentials.name]);
        let turn = Turn::join(self, pair);
        let _mine = turn.queue.lock().await;

        let max = settings.config.limits.max_failed_logins;
        {
            // One broken program on a trusted host must not lock out the others there.
            let mut failures = self.failures.lock();
            if failures.count(&pair) >= max
                || (!trusted && failures.count(&address) >= max.saturating_mul(NAMES_PER_ADDRESS))
            {
                return Login::LockedOut;
            }
        }
        let login = self.verify(credentials, settings).await;
        // `Busy` counts too, as it tells a guesser that the remembered password is another.
        if !matches!(login, Login::Verified(_)) {
            self.failures.lock().add([pair, address]);
        }
        login
    }

    async fn verify(&self, credentials: Credentials, settings: &Settings) -> Login {
        let Credentials { name, password } = credentials;
        if settings.users.is_empty() {
            return Login::Wrong;
        }
        // An unknown name is checked against some user's hash, so that it takes as long.
        let known = settings.user(&name);
        let stand_in = usize::from(self.digest(&[&name]).as_bytes()[0]) % settings.users.len();
        let user = known.unwrap_or(&settings.users[stand_in]).clone();

        let digest = self.digest(&[user.password_hash.0.as_bytes(), &password]);
        let remembered = (self.verified.lock().get(&user.name))
            .is_some_and(|(other, when)| *other == digest && when.elapsed() < REMEMBER_FOR);
        if remembered && known.is_some() {
            return Login::Verified(user);
        }
        match self.passwords.check(user.clone(), password).await {
            Some(true) if known.is_some() => {
                self.verified.lock().insert(user.name.clone(), (digest, Instant::now()));
                Login::Verified(user)
            }
            Some(_) => Login::Wrong,
            None => Login::Busy,
        }
    }

    /// Digests compare in constant time.
    fn digest(&self, parts: &[&[u8]]) -> Hash {
        let mut hasher = blake3::Hasher::new_keyed(&self.key);
        for part in parts {
            hasher.update(&part.len().to_le_bytes()).update(part);
        }
        hasher.finalize()
    }
}

/// A place in one of the queues of `Logins::turns`. The last to leave removes the queue.
struct Turn<'a> {
    logins: &'a Logins,
    pair: Hash,
    queue: Arc<tokio::sync::Mutex<()>>,
}

impl<'a> Turn<'a> {
    fn join(logins: &'a Logins, pair: Hash) -> Self {
        Self { logins, pair, queue: logins.turns.lock().entry(pair).or_default().clone() }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut turns = self.logins.turns.lock();
        drop(std::mem::take(&mut self.queue));
        if turns.get(&self.pair).is_some_and(|queue| Arc::strong_count(queue) == 1) {
            turns.remove(&self.pair);
        }
    }
}

/// Failed logins in this period and the one before.
struct Failures {
    since: Instant,
    current: HashMap<Hash, u32>,
    previous: HashMap<Hash, u32>,
}

impl Failures {
    fn count(&mut self, key: &Hash) -> u32 {
        let age = self.since.elapsed();
        if age >= PERIOD || self.current.len() >= MAX_COUNTS {
            let ended = std::mem::take(&mut self.current);
            self.previous = if age < 2 * PERIOD { ended } else { HashMap::new() };
            self.since =
                if age < 2 * PERIOD { self.since + age.min(PERIOD) } else { Instant::now() };
        }
        [&self.current, &self.previous].iter().filter_map(|counts| counts.get(key)).sum()
    }

    fn add(&mut self, keys: [Hash; 2]) {
        for key in keys {
            *self.current.entry(key).or_default() += 1;
        }
    }
}
