//! The listeners in front of a scripted intake, for faults that a real spool will not show on cue.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use bird_relay::config::Config;
use bird_relay::mail::{Envelope, Origin};
use bird_relay::server::front::{Front, Intake, Submission};
use bird_relay::smtp::Reply;
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

use crate::support::{Mail, Smtp, eventually, ms};
use crate::{begin_data, large_message};

/// Panics at a message that is only `panic`, and holds messages over 2 MB until `gate` closes.
struct Script {
    room: AtomicU64,
    gate: Semaphore,
    held: AtomicUsize,
}

impl Intake for Script {
    fn room(&self, _user: Option<&str>, size: u64) -> Result<(), Reply> {
        let full = || Reply::new(452, "4.3.1", "full; not kept");
        (size < self.room.load(SeqCst)).then_some(()).ok_or_else(full)
    }

    fn note_refusal(&self, _: Origin, _: Envelope, _: &Reply) {}

    async fn submit(&self, Submission { data, .. }: Submission) -> Reply {
        assert!(data != b"panic\r\n", "as scripted");
        if data.len() > 2_000_000 {
            self.held.fetch_add(1, SeqCst);
            let _ = self.gate.acquire().await;
        }
        Reply::new(250, "2.0.0", blake3::hash(&data).to_string())
    }
}

struct Rig {
    front: Front,
    script: Arc<Script>,
    scratch: tempfile::TempDir,
    runtime: Runtime,
}

impl Rig {
    fn start() -> Self {
        let mut config = Config::default();
        config.listener[0].address.set_port(0);
        let (runtime, scratch) = (Runtime::new().unwrap(), tempfile::tempdir().unwrap());
        let script =
            Arc::new(Script { room: u64::MAX.into(), gate: Semaphore::new(0), held: 0.into() });
        let front = runtime.block_on(async {
            let front = Front::bind(Arc::new(config), scratch.path().into()).await.unwrap();
            front.start(script.clone());
            front
        });
        Self { front, script, scratch, runtime }
    }

    fn smtp(&self) -> Smtp {
        Smtp::open(self.front.addresses()[0])
    }

    /// A session that has sent all of `data`, and has not read the reply.
    fn sent(&self, data: &[u8]) -> Smtp {
        let mut smtp = self.smtp();
        begin_data(&mut smtp);
        smtp.write(data);
        smtp.write(".\r\n");
        smtp
    }
}

#[test]
fn a_panic_costs_one_message_and_not_its_session() {
    let rig = Rig::start();
    let mut smtp = rig.sent(b"panic\r\n");
    smtp.reply().expect("451 4.3.0");
    smtp.send(&Mail::new("next")).expect("250");
}

#[test]
fn data_is_handed_over_byte_for_byte_at_every_size() {
    let rig = Rig::start();
    let mut random = fastrand::Rng::with_seed(1);
    for size in [0, 256 * 1024 - 2, 256 * 1024 - 1, 1_500_000] {
        let mut data: Vec<_> = (0..size).map(|_| random.u8(b'/'..)).collect();
        data.extend(b"\r\n");
        rig.sent(&data).reply().expect(&format!("250 2.0.0 {}", blake3::hash(&data)));
    }
    assert_eq!(std::fs::read_dir(&rig.scratch).unwrap().count(), 0);
}

#[test]
fn a_full_spool_defers_at_mail_or_else_after_the_end_of_data() {
    let rig = Rig::start();
    rig.script.room.store(500_000, SeqCst);
    let mut smtp = rig.sent(&large_message(1_000_000));
    smtp.reply().expect("452 4.3.1").containing("not kept");
    smtp.write("MAIL FROM:<a@example.com> SIZE=500000\r\nRCPT TO:<b@example.org>\r\nDATA\r\n");
    smtp.transcript("S: 452 4.3.1\nS: 451 4.5.1\nS: 451 4.5.1");
    smtp.send(&Mail::new("small")).expect("250");
}

#[test]
fn a_scratch_file_that_cannot_be_made_defers_the_message() {
    let rig = Rig::start();
    std::fs::remove_dir(&rig.scratch).unwrap();
    let mut smtp = rig.sent(&large_message(1_000_000));
    smtp.reply().expect("452 4.3.1").containing("not kept");
    smtp.send(&Mail::new("small")).expect("250");
}

#[test]
fn large_messages_take_turns_and_small_ones_pass_them() {
    let rig = Rig::start();
    let message = large_message(15_000_000);
    let waiting: Vec<_> = (0..5).map(|_| rig.sent(&message)).collect();
    eventually("two large messages", || rig.script.held.load(SeqCst) >= 2);
    rig.sent(b"small\r\n").reply().expect("250");
    rig.sent(&large_message(900_000)).reply().expect("250");
    assert_eq!(rig.script.held.load(SeqCst), 2);
    rig.script.gate.close();
    for mut smtp in waiting {
        smtp.reply().expect("250");
    }
}

#[test]
fn shutdown_gives_up_on_a_stalled_client_but_never_on_a_submission() {
    let rig = Rig::start();
    let (mut submitting, mut stalled) = (rig.sent(&large_message(3_000_000)), rig.smtp());
    begin_data(&mut stalled);
    eventually("the submission", || rig.script.held.load(SeqCst) == 1);
    std::thread::scope(|scope| {
        let shutdown = scope.spawn(|| rig.runtime.block_on(rig.front.shutdown()));
        stalled.reply().expect("421 4.3.2");
        drop(stalled);
        std::thread::sleep(ms(200));
        let returned_early = shutdown.is_finished();
        rig.script.gate.close();
        assert!(!returned_early);
        submitting.transcript("S: 250\nS: 421 4.3.2");
    });
    let counters = rig.front.counters();
    assert_eq!((counters.connections.load(SeqCst), counters.open_sessions.load(SeqCst)), (2, 0));
}
