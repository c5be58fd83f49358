//! Rounds that each start the relay and kill it, on a spool that is drained and audited at the end.

use std::collections::BTreeMap;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::support::{Host, ms};
use crate::traffic::{Audit, EU, OFFICE, STUCK, Traffic};
use crate::volume::Volume;
use crate::*;

/// When the relay is killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Moment {
    /// Mail comes and goes.
    Load,
    /// Mail comes, and the quota is exhausted.
    Filling,
    /// A backlog goes.
    Draining,
    StartUp,
    Compaction,
    /// A round that waited for a compaction, when none was due.
    Idle,
}

const PLAN: [Moment; 20] = {
    use Moment::*;
    [
        StartUp, Load, Filling, Draining, Load, StartUp, Filling, Draining, Load, Load, Compaction,
        StartUp, Filling, Draining, Load, Filling, StartUp, Draining, Filling, Load,
    ]
};

#[derive(Debug, Default)]
pub struct Report {
    rounds: BTreeMap<Moment, usize>,
    pub power_cuts: usize,
    pub batches: usize,
    pub replays: usize,
    pub audit: Audit,
}

struct Site {
    relay: Relay,
    /// The account in `[api]`, and a second.
    apis: [Sandbox; 2],
    office: Host,
    traffic: Traffic,
    spool: PathBuf,
    paused: bool,
}

/// The files that the next start may write new entries to.
pub fn next_segments(spool: &Path) -> Vec<PathBuf> {
    let number = |file: &PathBuf| file.file_stem()?.to_str()?.parse::<u64>().ok();
    let last = segments(spool).last().and_then(number).unwrap_or(0);
    (last + 1..last + 50).map(|n| spool.join(format!("segments/{n:012}.seg"))).collect()
}

impl Site {
    fn new(spool: Option<PathBuf>) -> Self {
        let apis = [(); 2].map(|()| Sandbox::start("--window 1"));
        apis[0].set(json!({"refused_recipients": [STUCK]}));
        let relay = Relay::configure(&apis[0].url, "").file("eu.key", "bk_eu1_test").stopped();
        let spool = spool.unwrap_or(relay.spool());
        Self {
            relay,
            apis,
            office: Host::start(),
            traffic: Traffic::default(),
            spool,
            paused: false,
        }
    }

    /// Batches go on and off, whether or not one is open.
    fn configure(&mut self, batch: bool) {
        let verdict_wait = ["0s", "50ms"][fastrand::usize(..2)];
        let listener = |mode| format!("[[listener]]\non_exhausted = '{mode}'\n");
        let listeners = ["hold", "queue", "refuse"].map(listener).concat();
        let wait = format!("verdict_wait = '{verdict_wait}'\n");
        let account = format!("batch = {batch}\n{wait}timeout = '2s'\n");
        let (eu, office) = (&self.apis[1].url, self.office.toml("office"));
        self.relay.reconfigure(&format!(
            "{listeners}[spool]\npath = {:?}\n[api]\n{account}{office}{wait}\
             [[upstream]]\nname = 'eu'\nkind = 'bird'\nkey_file = 'eu.key'\nbase_url = '{eu}'\n{account}\
             [[rule]]\nwhen.to = '{EU}'\nupstream = 'eu'\n\
             [[rule]]\nwhen.to = '{OFFICE}'\nupstream = 'office'",
            self.spool
        ));
        self.relay.set_wrapper(&[]);
        self.clear_faults();
    }

    fn set_quotas(&self, quota: u64, batch_quota: u64) {
        self.apis
            .iter()
            .for_each(|api| api.set(json!({"quota": quota, "batch_quota": batch_quota})));
    }

    fn clear_faults(&self) {
        self.apis.iter().for_each(Sandbox::clear_faults);
        self.office.forget_answers();
        self.office.state().loses_replies = 0.0;
    }

    fn add_faults(&self) {
        self.office.state().loses_replies = 0.02;
        for (step, reply) in
            [("RCPT", "450 later"), ("RCPT", ""), (".", "451 later"), ("MAIL", "421 busy")]
        {
            self.office.answer(step, reply, usize::from(fastrand::u8(..4) == 0));
        }
        for mut fault in [
            json!({"kind": "drop", "accept": true, "endpoint": "batch", "probability": 0.4}),
            json!({"kind": "drop", "accept": true, "probability": 0.03}),
            json!({"kind": "drop", "probability": 0.01}),
            json!({"kind": "hang", "accept": true, "probability": 0.01}),
            json!({"kind": "status", "status": 500, "accept": true, "probability": 0.02}),
            json!({"kind": "status", "status": 503, "probability": 0.01}),
            json!({"kind": "status", "status": 401, "probability": 0.002}),
            json!({"kind": "delay", "ms": 30, "probability": 0.1}),
        ] {
            fault["seed"] = fastrand::u64(..).into();
            self.apis.iter().for_each(|api| api.fault(fault.clone()));
        }
    }

    /// Ends with the relay dead. Gives when it died.
    fn round(&mut self, moment: Moment) -> Moment {
        let batch = fastrand::bool();
        self.configure(batch);
        self.add_faults();
        if fastrand::u8(..5) == 0 && self.spool.join("segments").exists() {
            crate::shrinking::make_a_copy_due(&self.spool);
        }
        // Batches are used only when single sends are scarce.
        let (quota, batch_quota) = match moment {
            Moment::Filling | Moment::Compaction => (0, 0),
            _ => (if batch { 20 } else { 1_000_000 }, 1000),
        };
        self.set_quotas(quota, batch_quota);
        match moment {
            Moment::StartUp => self.kill_during_start_up(),
            Moment::Compaction => return self.kill_during_compaction(),
            _ => self.kill_at_work(moment),
        }
        moment
    }

    fn start_sending(&mut self) {
        self.relay.restart();
        if std::mem::take(&mut self.paused) {
            self.relay.run(&["queue", "resume"]).success();
        }
    }

    fn kill_at_work(&mut self, moment: Moment) {
        self.start_sending();
        let clients = if moment == Moment::Draining { &[][..] } else { &[0, 0, 0, 1, 1, 2] };
        let (traffic, stop) = (&self.traffic, &AtomicBool::new(false));
        let enough = traffic.acknowledged() + fastrand::usize(1..80);
        std::thread::scope(|scope| {
            for listener in clients {
                let address = self.relay.listeners[*listener];
                scope.spawn(move || traffic.send(address, stop));
            }
            match moment {
                Moment::Draining => std::thread::sleep(ms(fastrand::u64(..600))),
                _ => eventually("mail to be taken", || traffic.acknowledged() >= enough),
            }
            assert!(self.relay.is_running(), "the relay died by itself");
            self.relay.kill();
            stop.store(true, SeqCst);
        });
    }

    fn kill_during_start_up(&mut self) {
        let calls = [("fsync", 8), ("fdatasync", 1), ("pwrite64", 1), ("chmod", 3)];
        let (call, most) = calls[fastrand::usize(..calls.len())];
        let when = format!("signal=KILL:when={}", fastrand::usize(1..=most));
        inject(&mut self.relay, call, &when, &[]);
        assert!(!starts(&mut self.relay), "start-up made no such {call}: {when}");
        assert_eq!(self.relay.wait_for_exit().code(), None, "it was not the signal that ended it");
    }

    /// With no clients and no attempts, only a compaction writes to the log or empties a segment.
    fn kill_during_compaction(&mut self) -> Moment {
        // Mail must leave first, for there to be dead space.
        self.clear_faults();
        self.set_quotas(1_000_000, 1000);
        self.start_sending();
        std::thread::sleep(ms(1500));
        self.relay.kill();
        self.relay.run(&["queue", "pause"]).success();
        self.paused = true;
        let (call, paths) = match fastrand::u8(..3) {
            0 => (WRITES, next_segments(&self.spool)),
            1 => ("fdatasync", next_segments(&self.spool)),
            _ => ("unlink", segments(&self.spool)),
        };
        // strace knows an open file by the kernel's name for it, which on a volume is another.
        let folder = std::fs::File::open(self.spool.join("segments")).unwrap();
        let folder = std::fs::read_link(format!("/proc/self/fd/{}", folder.as_raw_fd())).unwrap();
        let both = |path: PathBuf| [folder.join(path.file_name().unwrap()), path];
        let paths: Vec<_> = paths.into_iter().flat_map(both).collect();
        inject(&mut self.relay, call, "signal=KILL", &paths);
        if !starts(&mut self.relay) {
            return Moment::StartUp;
        }
        let start = Instant::now();
        eventually("a compaction", || {
            !self.relay.is_running() || start.elapsed() > Duration::from_secs(8)
        });
        if self.relay.is_running() { Moment::Idle } else { Moment::Compaction }
    }

    fn drain_and_audit(mut self, report: &Mutex<Report>) {
        self.configure(false);
        reopen(&self.apis[0]);
        self.set_quotas(1_000_000, 1000);
        self.start_sending();
        eventually("the spool to empty", || {
            retry_all(&self.relay, "failed");
            std::thread::sleep(ms(500));
            segments(&self.spool).is_empty()
        });
        assert!(self.relay.terminate().success());
        for word in ["ERROR parked", "damaged", "panic"] {
            assert_eq!(self.relay.log_lines(&[word]), [""; 0]);
        }
        // sled never syncs these.
        assert!(files(&self.spool.join("sled/blobs")).is_empty());
        let sent = self.apis.each_ref().map(Sandbox::messages);
        let warnings = self.relay.log_lines(&["it may be a duplicate", "upstream=office"]).concat();
        let mut report = report.lock();
        self.traffic.audit(&sent, &self.office.taken(), &warnings, &mut report.audit);
        for counters in self.apis.iter().map(Sandbox::counters) {
            report.batches += counters.batches;
            report.replays += counters.replays;
        }
    }
}

/// One spool's rounds. On a volume the power goes too, but for a few rounds that leave unsynced
/// writes for the next start to find.
fn one_spool(mut volume: Option<Volume>, report: &Mutex<Report>) {
    let mut site = Site::new(volume.as_ref().map(|volume| volume.path().join("spool")));
    for moment in PLAN {
        let moment = site.round(moment);
        site.relay.kill();
        let cut = volume.as_mut().filter(|_| fastrand::u8(..5) > 0).map(Volume::cut_power);
        let mut report = report.lock();
        report.power_cuts += usize::from(cut.is_some());
        *report.rounds.entry(moment).or_default() += 1;
    }
    site.drain_and_audit(report);
}

/// Runs as many rounds as `ROUNDS` says, rounded up to whole spools, a few spools at a time.
pub fn run(volume: fn() -> Option<Volume>) -> Report {
    let rounds: usize =
        std::env::var("ROUNDS").map_or(40, |n| n.parse().expect("a number of ROUNDS"));
    let spools = Mutex::new(0..rounds.div_ceil(PLAN.len()));
    let report = Mutex::new(Report::default());
    let next = || spools.lock().next();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while next().is_some() {
                    one_spool(volume(), &report);
                    println!("{:?}", report.lock());
                }
            });
        }
    });
    report.into_inner()
}
