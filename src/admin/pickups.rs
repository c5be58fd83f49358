//! How the pickup folders stand.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::format::{counted, figure, span};
use crate::config::Config;
use crate::pickup::Contents;

/// A folder is looked at every second. One that is silent for this long is on a share that hangs.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PickupStatus {
    pub path: String,
    /// Files that are not in the spool yet.
    pub waiting: u64,
    /// Files that were set aside.
    pub failed: u64,
    /// Why some of those that wait are not taken.
    pub deferred: Option<String>,
    /// Why none is.
    pub fault: Option<String>,
    /// Another relay serves the folder.
    pub standing_by: bool,
}

/// The latest status of each folder, so that a report never has to wait for a share.
#[derive(Clone, Default)]
pub struct Board(Arc<Mutex<BTreeMap<String, (PickupStatus, Instant)>>>);

impl Board {
    pub fn post(&self, status: PickupStatus) {
        self.0.lock().insert(status.path.clone(), (status, Instant::now()));
    }

    pub fn read(&self) -> Vec<PickupStatus> {
        let with_silence = |(status, at): &(PickupStatus, Instant)| {
            let silence = (at.elapsed() > LONGEST_SILENCE)
                .then(|| format!("it has not answered for {}", span(at.elapsed().as_secs())));
            PickupStatus { fault: silence.or(status.fault.clone()), ..status.clone() }
        };
        self.0.lock().values().map(with_silence).collect()
    }
}

impl PickupStatus {
    pub fn new(path: &Path) -> Self {
        Self { path: path.display().to_string(), ..Self::default() }
    }

    /// Looks into the folders of a relay that is stopped.
    pub fn of_stopped(config: &Config) -> Vec<Self> {
        let look = |path: &Path| {
            let mut status = Self::new(path);
            match Contents::of(path) {
                Ok(contents) => status.count(contents),
                Err(error) => status.fault = Some(error.to_string()),
            }
            status
        };
        config.pickup.iter().map(|pickup| look(&pickup.path)).collect()
    }

    pub fn count(&mut self, Contents { waiting, failed }: Contents) {
        (self.waiting, self.failed) = (waiting, failed);
    }

    pub fn usage(&self) -> String {
        match self.standing_by {
            true => format!("{}: another relay serves it", self.path),
            false => format!("{}: {} waiting", self.path, figure(self.waiting)),
        }
    }

    /// What is wrong, and what to do about it.
    pub(super) fn concerns(&self) -> impl Iterator<Item = (String, String)> {
        let path = &self.path;
        let fault = self.fault.as_ref().map(|fault| {
            let advice = "Its files stay where they are, and the relay keeps trying. Check that it \
                          is mounted, and that the relay's user may write to it.";
            (format!("The pickup folder {path} cannot be served: {fault}."), advice.into())
        });
        let deferred = self.deferred.as_ref().map(|reason| {
            let advice = "It is not lost, and is offered again within five minutes.";
            (format!("Mail waits in the pickup folder {path}: {reason}."), advice.into())
        });
        let failed = (self.failed > 0).then(|| {
            let advice = format!(
                "Each has its reason beside it. Mend the cause and move the file back to {path}, \
                 or delete it."
            );
            (format!("{} set aside in {path}/failed.", counted(self.failed, "file")), advice)
        });
        [fault, deferred, failed].into_iter().flatten()
    }
}
