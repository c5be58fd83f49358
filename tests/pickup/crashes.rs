//! No file is lost or sent twice, wherever the relay stops.

use crate::support::{FakeClock, ms};
use crate::*;

#[test]
fn a_file_that_outlives_its_commit_is_not_sent_again_even_days_later() {
    let (api, clock) = (Sandbox::start(""), FakeClock::new());
    let mut relay = Relay::configure(&api.url, PICKUP).clock(&clock).stopped();
    let taken = folder(&relay).join("taken");
    std::fs::create_dir_all(&taken).unwrap();
    for offset in ["+0", "+1h", "+4d"] {
        clock.set(offset);
        // As a crash leaves it between the commit and the removal.
        std::fs::write(taken.join("01JG3ZZZZZZZZZZZZZZZZZZZZZ-a.eml"), mail("once")).unwrap();
        let keyed = format!("X-Bird-Idempotency-Key: 1\r\n{}", mail("with a key"));
        std::fs::write(taken.join("01JG3ZZZZZZZZZZZZZZZZZZZZZ-b.eml"), keyed).unwrap();
        relay.restart();
        wait_until_empty(&relay);
        assert_eq!(relay.settle(&api), ["once", "with a key"]);
    }
}

#[test]
fn kills_at_any_moment_lose_and_double_nothing() {
    let api = Sandbox::start("--quota 100000");
    let mut relay = Relay::start(&api, PICKUP);
    let (mut rng, mut subjects) = (fastrand::Rng::with_seed(1), Vec::new());
    for round in 0..12 {
        for number in 0..40 {
            let subject = format!("{round:02} {number:02}");
            leave(&relay, &format!("{subject}.eml"), mail(&subject));
            subjects.push(subject);
        }
        eventually("some to be taken", || mail_files(&folder(&relay)).len() < 40);
        std::thread::sleep(ms(rng.u64(..80)));
        relay.restart();
    }
    wait_until_empty(&relay);
    api.wait_for(subjects.len());
    assert_eq!(relay.settle(&api), subjects);
}

#[test]
fn the_new_name_is_synced_before_the_commit_and_the_commit_before_the_removal() {
    let api = Sandbox::start("");
    let calls = "trace=renameat,renameat2,fsync,fdatasync,unlinkat";
    let strace = ["strace", "-f", "-y", "-o", "calls", "-e", calls];
    let mut relay = Relay::configure(&api.url, PICKUP).wrapper(&strace).start();
    leave(&relay, "a.eml", mail("a"));
    wait_until_empty(&relay);
    relay.terminate();
    let calls = std::fs::read_to_string(relay.dir().join("calls")).unwrap();
    let mut lines = calls.lines();
    for step in [["rename", "a.eml"], ["fsync", "/taken>"], ["sync", ".seg>"], ["unlink", "a.eml"]]
    {
        assert!(lines.any(|line| step.iter().all(|it| line.contains(it))), "{step:?}\n{calls}");
    }
}

#[test]
fn of_two_relays_one_serves_a_folder_until_it_stops() {
    let (api, mut first) = start("");
    let toml = format!("[[pickup]]\npath = {:?}\nsettle = '50ms'", folder(&first));
    let mut second = Relay::start(&api, &toml);
    wait_for_status(&second, "another relay serves it");
    leave(&first, "a.eml", mail("by the first"));
    api.wait_for_subject("by the first");
    first.terminate();
    leave(&first, "b.eml", mail("by the second"));
    api.wait_for_subject("by the second");
    assert_eq!(second.settle(&api), ["by the first", "by the second"]);
}
