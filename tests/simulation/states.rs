//! The life of a request as a table: every transition from every state, and what becomes of its key.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use bird_relay::clock::{Moment, Stamp};
use bird_relay::queue::{AccountId, AttemptEnd, Cause, Guard, IdempotencyKey, Request, State};

const NOW: Stamp = Stamp { running: Moment(0), wall: 0 };
const LATER: Moment = Moment(1);

/// Each state is reached from a new request by these steps. Key `n` is the fresh one at step `n`.
const STATES: [(&str, &[&str]); 16] = [
    ("waiting", &[]),
    ("waiting own 1", &["begin", "not run"]),
    ("sending own 1", &["begin"]),
    ("sending batch 1", &["begin batch"]),
    ("ambiguous own 1", &["begin", "no answer"]),
    ("ambiguous batch 1", &["begin batch", "no answer"]),
    ("ambiguous look-up", &["begin batch", "key lost"]),
    ("resending own 1", &["begin", "no answer", "begin"]),
    ("resending batch 1", &["begin batch", "no answer", "begin batch"]),
    ("resending look-up 3", &["begin batch", "key lost", "begin"]),
    ("failed", &["fail"]),
    ("failed own 1", &["begin", "no answer", "fail"]),
    ("failed look-up", &["begin batch", "no answer", "fail"]),
    ("quarantined", &["quarantine"]),
    ("quarantined own 1", &["begin", "no answer", "quarantine"]),
    ("quarantined look-up", &["begin batch", "key lost", "quarantine"]),
];
const STEPS: [&str; 11] = [
    "begin",
    "begin batch",
    "not run",
    "key spent",
    "refused",
    "no answer",
    "key lost",
    "narrow",
    "fail",
    "quarantine",
    "retry",
];

/// From, step, to. Key 9 is a fresh one. Every pair that is not listed must be forbidden.
const TABLE: &str = "
    waiting             | begin       | sending own 9
    waiting             | begin batch | sending batch 9
    waiting             | narrow      | waiting
    waiting             | fail        | failed
    waiting own 1       | begin       | sending own 1
    waiting own 1       | begin batch | sending batch 9
    waiting own 1       | narrow      | waiting
    waiting own 1       | fail        | failed
    sending own 1       | not run     | waiting own 1
    sending own 1       | key spent   | waiting
    sending own 1       | refused     | waiting
    sending own 1       | no answer   | ambiguous own 1
    sending own 1       | key lost    | ambiguous look-up
    sending batch 1     | not run     | waiting
    sending batch 1     | key spent   | waiting
    sending batch 1     | refused     | waiting
    sending batch 1     | no answer   | ambiguous batch 1
    sending batch 1     | key lost    | ambiguous look-up
    ambiguous own 1     | begin       | resending own 1
    ambiguous own 1     | fail        | failed own 1
    ambiguous batch 1   | begin batch | resending batch 1
    ambiguous batch 1   | fail        | failed look-up
    ambiguous look-up   | begin       | resending look-up 9
    ambiguous look-up   | fail        | failed look-up
    resending own 1     | not run     | ambiguous own 1
    resending own 1     | key spent   | ambiguous own 1
    resending own 1     | refused     | waiting
    resending own 1     | no answer   | ambiguous own 1
    resending own 1     | key lost    | ambiguous look-up
    resending batch 1   | not run     | ambiguous batch 1
    resending batch 1   | key spent   | ambiguous batch 1
    resending batch 1   | refused     | waiting
    resending batch 1   | no answer   | ambiguous batch 1
    resending batch 1   | key lost    | ambiguous look-up
    resending look-up 3 | not run     | ambiguous look-up 3
    resending look-up 3 | key spent   | ambiguous look-up 3
    resending look-up 3 | refused     | waiting
    resending look-up 3 | no answer   | ambiguous look-up 3
    resending look-up 3 | key lost    | ambiguous look-up
    failed              | retry       | waiting
    failed own 1        | retry       | ambiguous own 1
    failed look-up      | retry       | ambiguous look-up
    waiting             | quarantine  | quarantined
    waiting own 1       | quarantine  | quarantined
    ambiguous own 1     | quarantine  | quarantined own 1
    ambiguous look-up   | quarantine  | quarantined look-up
    quarantined         | retry       | waiting
    quarantined own 1   | retry       | ambiguous own 1
    quarantined look-up | retry       | ambiguous look-up
";

fn take(request: &mut Request, step: &str, fresh: u8) {
    let (fresh, account) = (IdempotencyKey([fresh; 16]), AccountId::of(&[]));
    match step {
        "begin" | "begin batch" => {
            let key = request.begin_attempt(fresh, step == "begin batch", account, NOW);
            assert!(describe(request).ends_with(&key.0[0].to_string()), "it goes under another");
        }
        "not run" => request.end_attempt(AttemptEnd::NotRun { key_spent: false }),
        "key spent" => request.end_attempt(AttemptEnd::NotRun { key_spent: true }),
        "refused" => request.end_attempt(AttemptEnd::Refused),
        "no answer" => request.end_attempt(AttemptEnd::NoAnswer { not_before: LATER }),
        "key lost" => request.end_attempt(AttemptEnd::KeyLost { not_before: LATER }),
        "narrow" => *request = request.narrowed(&[0], vec![1]),
        "fail" => request.fail(Cause::Expired, String::new(), NOW, Duration::ZERO),
        "quarantine" => request.quarantine(None),
        "retry" => request.retry(NOW.running),
        _ => unreachable!("{step}"),
    }
}

fn describe(request: &Request) -> String {
    let state = match request.state() {
        State::Waiting { key: Some(key) } => return format!("waiting own {}", key.0[0]),
        State::Waiting { key: None } => "waiting",
        State::Sending { was_ambiguous: false, .. } => "sending",
        State::Sending { was_ambiguous: true, .. } => "resending",
        State::Ambiguous(_) => "ambiguous",
        State::Failed(..) => "failed",
        State::Quarantined { .. } => "quarantined",
    };
    match request.ambiguity().map(|ambiguity| ambiguity.guard) {
        None => state.into(),
        Some(Guard::OwnKey(key)) => format!("{state} own {}", key.0[0]),
        Some(Guard::BatchKey(key)) => format!("{state} batch {}", key.0[0]),
        Some(Guard::LookUp(Some(key))) => format!("{state} look-up {}", key.0[0]),
        Some(Guard::LookUp(None)) => format!("{state} look-up"),
    }
}

fn after(steps: &[&str]) -> Request {
    let mut request = Request::new(Default::default(), &[0, 1]);
    steps.iter().zip(1..).for_each(|(step, fresh)| take(&mut request, step, fresh));
    request
}

#[test]
fn every_transition_is_as_the_table_says_and_all_others_are_forbidden() {
    let rows = TABLE.trim().lines().map(|row| Vec::from_iter(row.split('|').map(str::trim)));
    let rows = Vec::from_iter(rows);
    for (from, steps) in STATES {
        assert_eq!(describe(&after(steps)), from);
        for step in STEPS {
            let mut request = after(steps);
            let taken = catch_unwind(AssertUnwindSafe(|| take(&mut request, step, 9)));
            let listed = rows.iter().find(|row| row[..2] == [from, step]).map(|row| row[2]);
            let found = taken.ok().map(|()| describe(&request));
            assert_eq!(found.as_deref(), listed, "{step} from {from}");
        }
    }
}

#[test]
fn neither_a_failure_nor_a_retry_ends_a_wait_that_prevents_a_duplicate() {
    for first in [["begin", "no answer"], ["begin batch", "no answer"], ["begin", "key lost"]] {
        let request = after(&[first[0], first[1], "fail", "retry"]);
        assert_eq!(request.ambiguity().unwrap().not_before, LATER);
    }
}
