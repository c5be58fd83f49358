//! A relay with its disk, its wall clock and its upstreams, which can be stopped and started again.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use bird_relay::config::Config;
use bird_relay::engine::{Action, Chosen, Effect, Engine};
use bird_relay::queue::{AccountId, Event, Request, RequestId};
use bird_relay::rules::Limiter;
use bird_relay::upstream::smtp::Smtp;
use bird_relay::upstream::{Upstream, bird};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::bird::{Bird, EPOCH};
use crate::disk::Disk;
use crate::limiter::Windows;
use crate::office::Office;
use crate::{MINUTE, any_span};

pub struct Site {
    pub bird: Bird,
    /// A second account and an SMTP host, which the configuration may name.
    pub eu: Bird,
    pub office: Office,
    /// When it was killed, and the queue id of each possible duplicate that it has logged.
    pub kills: Mutex<Vec<Duration>>,
    pub warnings: Arc<Mutex<Vec<String>>>,
    pub disk: Arc<Disk>,
    /// For the next start.
    pub config: Mutex<Config>,
    /// How far the relay's wall clock is ahead, in milliseconds.
    pub skew: Arc<AtomicI64>,
    pub limiter: Mutex<Arc<Limiter>>,
    relay: Mutex<Option<Arc<Engine>>>,
    rng: Mutex<fastrand::Rng>,
}

/// The defaults, with a rule that makes some mail urgent, and any other `rules`.
pub fn config_with(rules: &str) -> Config {
    let urgent = "[[rule]]\nwhen.header.X-Urgent = 'yes'\npriority = 'urgent'\n";
    toml::from_str(&format!("{urgent}{rules}")).unwrap()
}

impl Site {
    pub fn start(bird: Bird, config: Config, rng: fastrand::Rng) -> Arc<Self> {
        let own = &mut rng.clone();
        let site = Self {
            bird,
            eu: Bird::new([own.u64(1..15), own.u64(1..4)], Windows::any(own), own.fork()),
            office: Office::new(own.fork()),
            kills: Mutex::default(),
            warnings: Arc::default(),
            disk: Arc::default(),
            config: Mutex::new(config),
            skew: Arc::default(),
            limiter: Mutex::default(),
            relay: Mutex::default(),
            rng: Mutex::new(rng),
        };
        site.restart();
        Arc::new(site)
    }

    /// `None` while it is down.
    pub fn relay(&self) -> Option<Arc<Engine>> {
        self.relay.lock().clone()
    }

    /// kill -9.
    pub fn kill(&self) {
        if let Some(relay) = self.relay.lock().take() {
            self.kills.lock().push(self.bird.now());
            let fault = relay.halt("killed".into()).to_string();
            assert!(fault.ends_with("killed") || fault.ends_with("the power failed"), "{fault}");
        }
    }

    pub fn restart(&self) {
        self.kill();
        self.disk.cut_power(None);
        *self.limiter.lock() = Arc::default();
        let mut rng = self.rng.lock().fork();
        let seed = std::array::from_fn(|_| rng.u8(..));
        let (bird, skew) = (self.bird.clone(), self.skew.clone());
        let wall = Arc::new(move || {
            (EPOCH + bird.now().as_millis() as u64)
                .saturating_add_signed(skew.load(Ordering::SeqCst))
        });
        let config = Arc::new(self.config.lock().clone());
        let relay = Engine::open(self.disk.clone(), config.clone(), seed, wall).unwrap();
        relay.subscribe(bird_relay::report::log::write);
        let warnings = self.warnings.clone();
        relay.subscribe(move |event| {
            if let Event::MayDuplicate { request, .. } = event {
                warnings.lock().push(request.id.to_string());
            }
        });
        let rng = Mutex::new(rng);
        let syncing = move || sleep(any_span(&mut rng.lock(), Duration::from_millis(50)));
        tokio::spawn(relay.clone().write(syncing));
        tokio::spawn(relay.clone().keep_time());
        tokio::spawn(relay.clone().do_chores(5 * MINUTE));
        let mut upstreams = Vec::<Arc<dyn Upstream>>::new();
        for (settings, api) in config.accounts().zip([&self.bird, &self.eu]) {
            upstreams.push(bird::Bird::new(
                api.clone(),
                AccountId::of(&[]),
                &settings,
                config.clone(),
            ));
        }
        for settings in config.smtp_hosts() {
            upstreams.push(Smtp::new(self.office.clone(), &settings));
        }
        relay.connect(upstreams).unwrap();
        *self.relay.lock() = Some(relay);
    }

    /// The committed requests that are waiting or have failed, each with its subject and recipients.
    pub fn spooled(&self) -> Vec<(Request, String, Vec<String>)> {
        let reader = self.relay().unwrap().reader.clone();
        let describe = |request: Request| {
            let manifest = reader.manifest(&request).unwrap();
            let recipients = manifest.recipients_of(&request);
            let emails = recipients.iter().map(|r| r.mailbox.email.clone()).collect();
            (request, manifest.summary.subject, emails)
        };
        let all = reader.requests(RequestId::ALL, usize::MAX);
        all.unwrap().into_iter().map(describe).collect()
    }

    /// The operator's command on those committed requests that are `wanted`.
    pub fn change(&self, action: Action, mut wanted: impl FnMut(&Request) -> bool) -> Vec<Effect> {
        let relay = self.relay().unwrap();
        let requests = relay.reader.requests(RequestId::ALL, usize::MAX).unwrap().into_iter();
        let chosen = Vec::from_iter(requests.filter(|it| wanted(it)).map(Chosen::from));
        relay.change(action, &chosen, |_| true).unwrap()
    }

    /// Returns once nothing is waiting, which must be within `patience`.
    pub async fn drained(&self, patience: Duration) {
        let (relay, deadline) = (self.relay().unwrap(), self.bird.now() + patience);
        while relay.snapshot().unwrap().tally.pending() > 0 {
            assert!(self.bird.now() < deadline, "still waiting: {:#?}", self.spooled().first());
            sleep(MINUTE).await;
        }
        relay.sync().await.unwrap();
    }
}
