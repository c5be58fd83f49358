//! What the relay reads from rate-limit fields, whatever shape they come in.

use std::time::{Duration, SystemTime};

use bird_relay::clock::Moment;
use bird_relay::quota::{Endpoint, Ledger, Pace, Report, Usage};

fn report(policy: &[&str], state: &[&str], retry_after: Option<&str>) -> Report {
    let bytes =
        |lines: &[&str]| lines.iter().map(|line| line.as_bytes().to_vec()).collect::<Vec<_>>();
    let (policy, state) = (bytes(policy), bytes(state));
    Report::parse(
        policy.iter().map(Vec::as_slice),
        state.iter().map(Vec::as_slice),
        retry_after,
        SystemTime::UNIX_EPOCH,
    )
}

/// The budget and the hint after one reply.
fn after(usage: Usage) -> (u64, u64) {
    let (mut ledger, now) = (Ledger::default(), Moment(0));
    let ticket = ledger.take(1, Endpoint::Send, Pace::AtOnce, now).unwrap();
    ledger.settle(&ticket, &usage, now);
    (ledger.budget(Endpoint::Send, now), ledger.hint(now))
}

fn after_202(policy: &[&str], state: &[&str]) -> (u64, u64) {
    after(Usage::Accepted(report(policy, state, None)))
}

#[test]
fn the_tightest_of_several_policies_decides_in_one_line_or_many() {
    let policies = [r#""email_send";q=100;w=60, "daily";q=5000;w=86400"#];
    assert_eq!(after_202(&policies, &[r#""email_send";r=42;t=35, "daily";r=7;t=900"#]), (7, 900));
    assert_eq!(
        after_202(&policies, &[r#""daily";r=70;t=900"#, r#""email_send";r=42;t=35"#]),
        (42, 35)
    );
}

#[test]
fn partitions_of_one_name_are_separate_policies() {
    assert_eq!(after_202(&[], &[r#""s";r=9;t=5;pk=:YQ==:, "s";r=4;t=20;pk=:Yg==:"#]), (4, 20));
}

#[test]
fn only_a_quota_of_requests_counts() {
    let policies = [r#""bytes";q=9;qu="content-bytes", "email_send";q=100;qu="requests""#];
    assert_eq!(after_202(&policies, &[r#""bytes";r=0;t=50, "email_send";r=42;t=35"#]), (42, 35));
}

#[test]
fn what_is_malformed_is_never_read_as_zero() {
    for state in
        [r#""s";r=-1;t=5"#, r#""s";r="0";t=5"#, r#""s";r=0.0"#, r#""s";t=5"#, "r=0, t=5", ";;"]
    {
        assert_eq!(after_202(&[], &[state]).0, u64::MAX, "{state}");
    }
    assert_eq!(after_202(&["nonsense ;"], &["\"broken", r#""s";r=3;t=8"#]), (3, 8));
}

#[test]
fn t_and_w_are_optional() {
    assert_eq!(after_202(&[r#""s";q=10"#], &[r#""s";r=3"#]).0, 3);
    assert_eq!(after_202(&[r#""s";q=10;w=30"#], &[r#""s";r=0"#]), (0, 30));
}

#[test]
fn retry_after_wins_over_t_as_seconds_or_as_a_date() {
    for retry_after in ["50", "Thu, 01 Jan 1970 00:00:50 GMT"] {
        let report = report(&[], &[r#""s";r=0;t=35"#], Some(retry_after));
        assert_eq!(report.retry_after, Some(Duration::from_secs(50)));
        assert_eq!(after(Usage::Throttled(report)), (0, 50));
    }
    assert_eq!(after(Usage::Throttled(report(&[], &[r#""s";r=0;t=35"#], Some("soon")))), (0, 35));
}
