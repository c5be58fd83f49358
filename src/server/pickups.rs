//! Serves the pickup folders. Each has a thread, since a share that hangs must hold up nothing else.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use super::intake::Intake;
use super::pickup_mail::{Outcome, offer};
use crate::admin::pickups::{Board, PickupStatus};
use crate::config::{Config, Pickup};
use crate::pickup::{self, Contents, Folder, MailFile, Taken, Watch};
use crate::spool::{Directory, Purpose};

/// A folder is looked at every `settle`, within these bounds.
const SCAN_EVERY: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));
/// The wait of a deferred file, which doubles from the one to the other.
const RETRY_AFTER: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(300));
/// Files are offered together, so that they share a commit, until there are so many or so many bytes.
const GROUP: (usize, usize) = (64, 4 << 20);
/// How long a shutdown waits for a group. Its files are offered again at the next start.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Pickups {
    stop: CancellationToken,
    threads: TaskTracker,
}

impl Pickups {
    pub fn start(intake: &Arc<Intake>, board: &Board, purpose: Purpose) -> std::io::Result<Self> {
        let (config, pickups) = (intake.engine.config.load(), Self::default());
        if let Some(path) = pickup::unread_system_folder(&config) {
            warn!(path, "sendmail leaves mail in this folder, which no [[pickup]] names");
        }
        if purpose == Purpose::Sandbox && !config.pickup.is_empty() && is_for_real_mail(&config) {
            warn!("the pickup folders may hold real mail, so the sandbox leaves them alone");
            return Ok(pickups);
        }
        for settings in config.pickup.iter().cloned() {
            let (intake, stop, runtime) = (intake.clone(), pickups.stop.clone(), Handle::current());
            let collector = Collector { settings, intake, board: board.clone(), stop, runtime };
            let token = pickups.threads.token();
            std::thread::Builder::new().name("pickup".into()).spawn(move || {
                collector.run();
                drop(token);
            })?;
        }
        Ok(pickups)
    }

    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.threads.close();
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, self.threads.wait()).await;
    }
}

fn is_for_real_mail(config: &Config) -> bool {
    let has_key = std::env::var_os("BIRD_API_KEY").is_some_and(|key| !key.is_empty());
    has_key
        || config.accounts().any(|it| it.key_file.is_some())
        || Directory::exists(&config.spool.path)
}

struct Collector {
    settings: Pickup,
    intake: Arc<Intake>,
    board: Board,
    stop: CancellationToken,
    runtime: Handle,
}

/// A folder that is open, and what is remembered of its files.
struct Opened {
    folder: Folder,
    watch: Watch,
    ids: ulid::Generator,
    deferred: BTreeMap<Taken, Deferral>,
}

struct Deferral {
    reason: String,
    wait: Duration,
    until: Instant,
}

impl Collector {
    fn run(self) {
        let (path, mut opened, mut last_fault) = (self.settings.path.to_string_lossy(), None, None);
        let pause = self.settings.settle.clamp(SCAN_EVERY.0, SCAN_EVERY.1);
        info!(path = &*path, "pickup folder");
        while !self.stop.is_cancelled() {
            let mut status = PickupStatus::new(&self.settings.path);
            if let Err(error) = self.scan(&mut opened, &mut status) {
                status.fault = Some(format!("{error:#}"));
            }
            if let Some(reason) = status.fault.as_ref().filter(|_| last_fault.is_none()) {
                warn!(path = &*path, reason, "the pickup folder cannot be served");
            }
            last_fault = status.fault.clone();
            self.board.post(status);
            self.runtime
                .block_on(async { _ = tokio::time::timeout(pause, self.stop.cancelled()).await });
        }
    }

    fn scan(&self, opened: &mut Option<Opened>, status: &mut PickupStatus) -> anyhow::Result<()> {
        let Pickup { path, settle, .. } = &self.settings;
        opened.take_if(|opened| !opened.folder.is_at(path));
        if opened.is_none() {
            let (ids, deferred) = (ulid::Generator::new(), BTreeMap::new());
            let new = |folder| Opened { folder, watch: Watch::new(path), ids, deferred };
            *opened = Folder::open(path)?.map(new);
        }
        let Some(Opened { folder, watch, ids, deferred }) = opened else {
            status.standing_by = true;
            return Ok(());
        };
        let files = folder.list()?;
        let mut left = files.len();
        for name in watch.finished(files, *settle) {
            // Windows refuses to rename a file that its writer still has open.
            match folder.take(&name, ids.generate().unwrap_or_else(|_| ulid::Ulid::generate())) {
                Ok(()) => left -= 1,
                Err(error) => status.deferred = Some(format!("a file cannot be moved: {error}")),
            }
        }
        let taken = folder.list_taken()?;
        deferred.retain(|file, _| taken.binary_search(file).is_ok());
        let is_due = |file: &&Taken| deferred.get(file).is_none_or(|it| it.until <= Instant::now());
        let due = Vec::from_iter(taken.iter().filter(is_due));
        if !due.is_empty() {
            folder.sync().context("cannot sync it")?;
        }
        let (mut due, mut remaining) = (due.into_iter().peekable(), taken.len());
        status
            .count(Contents { waiting: (left + remaining) as u64, failed: folder.count_failed()? });
        while due.peek().is_some() && !self.stop.is_cancelled() {
            for (file, outcome) in self.offer_group(folder, &mut due) {
                match self.finish(folder, file, outcome, &mut status.failed) {
                    Ok(()) => (remaining, _) = (remaining - 1, deferred.remove(file)),
                    Err(reason) => {
                        let doubled = deferred.get(file).map(|earlier| earlier.wait * 2);
                        let wait = doubled.unwrap_or_default().clamp(RETRY_AFTER.0, RETRY_AFTER.1);
                        let until = Instant::now() + wait;
                        deferred.insert(file.clone(), Deferral { reason, wait, until });
                    }
                }
            }
            status.waiting = (left + remaining) as u64;
            self.board.post(status.clone());
        }
        let first_deferred = deferred.values().next().map(|it| it.reason.clone());
        status.deferred = first_deferred.or(status.deferred.take());
        Ok(())
    }

    /// Reads and offers the next few of the files that are `due`.
    fn offer_group<'a>(
        &self,
        folder: &Folder,
        due: &mut impl Iterator<Item = &'a Taken>,
    ) -> Vec<(&'a Taken, Outcome)> {
        let max_bytes = self.intake.engine.config.load().limits.max_message_size.as_u64();
        let (mut outcomes, mut offers, mut bytes) = (Vec::new(), Vec::new(), 0);
        for file in due.take(GROUP.0) {
            match folder.read(file, max_bytes).map(|read| MailFile::parse(&read?)) {
                Ok(Ok(mail)) => {
                    bytes += mail.data.len();
                    let offering = offer(&self.intake, &self.settings, file, mail);
                    offers.push(async move { (file, offering.await) });
                }
                Ok(Err(reason)) => outcomes.push((file, Outcome::Refused(reason))),
                Err(error) => {
                    outcomes
                        .push((file, Outcome::Deferred(format!("cannot read a file: {error}"))));
                }
            }
            if bytes >= GROUP.1 {
                break;
            }
        }
        outcomes.extend(self.runtime.block_on(join_all(offers)));
        outcomes
    }

    /// Fails with the reason if the file stays in `taken`. Counts it if it has `failed`.
    fn finish(
        &self,
        folder: &Folder,
        file: &Taken,
        outcome: Outcome,
        failed: &mut u64,
    ) -> Result<(), String> {
        let (moved, reason) = match outcome {
            Outcome::Kept => (folder.remove(file), None),
            Outcome::Deferred(reason) => return Err(reason),
            Outcome::Refused(reason) => (folder.set_aside(file, &reason), Some(reason)),
            Outcome::PartlyRefused(rest, reason) => {
                (folder.set_rest_aside(file, &rest, &reason), Some(reason))
            }
        };
        moved.map_err(|error| format!("a file cannot be removed: {error}"))?;
        if let Some(reason) = reason {
            *failed += 1;
            let path = self.settings.path.to_string_lossy();
            warn!(path = &*path, file = file.0, reason = reason.lines().next(), "file set aside");
        }
        Ok(())
    }
}
