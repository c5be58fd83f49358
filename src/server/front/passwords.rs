//! Checks passwords against argon2 hashes on a few threads of its own, behind a bounded queue,
//! so that a flood of logins takes a fixed share of processor and memory.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use argon2::{Argon2, PasswordVerifier};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::config::User;

const QUEUE: usize = 256;
const MAX_THREADS: usize = 4;

struct Check {
    user: Arc<User>,
    password: Vec<u8>,
    result: oneshot::Sender<bool>,
}

pub struct Passwords(SyncSender<Check>);

impl Passwords {
    /// The threads end when this is dropped.
    pub fn new() -> std::io::Result<Self> {
        let (sender, receiver) = sync_channel(QUEUE);
        let receiver = Arc::new(Mutex::new(receiver));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        for _ in 0..(cores / 2).clamp(1, MAX_THREADS) {
            let receiver = receiver.clone();
            std::thread::Builder::new().name("passwords".into()).spawn(move || work(&receiver))?;
        }
        Ok(Self(sender))
    }

    /// Whether `password` is that of `user`. `None` if too many checks are waiting.
    pub async fn check(&self, user: Arc<User>, password: Vec<u8>) -> Option<bool> {
        let (result, answer) = oneshot::channel();
        self.0.try_send(Check { user, password, result }).ok()?;
        answer.await.ok()
    }
}

fn work(queue: &Mutex<Receiver<Check>>) {
    loop {
        let Ok(Check { user, password, result }) = queue.lock().recv() else { return };
        if !result.is_closed() {
            let hash = user.password_hash.0.as_str();
            let _ = result.send(Argon2::default().verify_password(&password, hash).is_ok());
        }
    }
}
