//! A relay with its disk, its wall clock and its Bird, which can be stopped and started again.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use bird_relay::config::Config;
use bird_relay::relay::Relay;
use bird_relay::spool::{Key, Record};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::bird::{Bird, EPOCH};
use crate::disk::Disk;
use crate::{MINUTE, any_span};

pub struct Site {
    pub bird: Bird,
    pub disk: Arc<Disk>,
    /// For the next start.
    pub config: Mutex<Config>,
    /// How far the relay's wall clock is ahead, in milliseconds.
    pub skew: Arc<AtomicI64>,
    relay: Mutex<Option<Arc<Relay<Bird>>>>,
    rng: Mutex<fastrand::Rng>,
}

impl Site {
    pub fn start(bird: Bird, config: Config, rng: fastrand::Rng) -> Arc<Self> {
        let site = Self {
            bird,
            disk: Arc::default(),
            config: Mutex::new(config),
            skew: Arc::default(),
            relay: Mutex::default(),
            rng: Mutex::new(rng),
        };
        site.restart();
        Arc::new(site)
    }

    /// `None` while it is down.
    pub fn relay(&self) -> Option<Arc<Relay<Bird>>> {
        self.relay.lock().clone()
    }

    /// kill -9.
    pub fn kill(&self) {
        if let Some(relay) = self.relay.lock().take() {
            let fault = relay.halt("killed".into()).to_string();
            assert!(fault.ends_with("killed") || fault.ends_with("the power failed"), "{fault}");
        }
    }

    pub fn restart(&self) {
        self.kill();
        self.disk.cut_power(None);
        let mut rng = self.rng.lock().fork();
        let seed = std::array::from_fn(|_| rng.u8(..));
        let (bird, skew) = (self.bird.clone(), self.skew.clone());
        let wall = Arc::new(move || {
            (EPOCH + bird.now().as_millis() as u64)
                .saturating_add_signed(skew.load(Ordering::SeqCst))
        });
        let config = Arc::new(self.config.lock().clone());
        let relay = Relay::open(self.disk.clone(), config, seed, wall).unwrap();
        let rng = Mutex::new(rng);
        let syncing = move || sleep(any_span(&mut rng.lock(), Duration::from_millis(50)));
        tokio::spawn(relay.clone().write(syncing));
        tokio::spawn(relay.clone().keep_time(5 * MINUTE));
        relay.connect(self.bird.clone());
        *self.relay.lock() = Some(relay);
    }

    /// The requests that are waiting or have failed, each with its subject and recipients.
    pub fn spooled(&self) -> Vec<(Record, String, Vec<String>)> {
        let list = self.relay().unwrap().inspect(|core, _| {
            let describe = |record: Record| {
                let manifest = core.spool.manifest(&record).unwrap();
                let recipients = record.recipients(&manifest);
                let emails = recipients.iter().map(|r| r.mailbox.email.clone()).collect();
                (record, manifest.subject, emails)
            };
            Ok(core
                .spool
                .records_from(Key::default(), usize::MAX)?
                .into_iter()
                .map(describe)
                .collect())
        });
        list.unwrap()
    }

    /// Returns once nothing is waiting, which must be within `patience`.
    pub async fn drained(&self, patience: Duration) {
        let (relay, deadline) = (self.relay().unwrap(), self.bird.now() + patience);
        while relay.inspect(|core, _| Ok(core.spool.tally().pending())).unwrap() > 0 {
            assert!(self.bird.now() < deadline, "still waiting: {:#?}", self.spooled().first());
            sleep(MINUTE).await;
        }
    }
}
