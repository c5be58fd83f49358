//! `/metrics`, the probes, the alert rules and the logs.

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::{Mail, Redis, Relay, Sandbox, command, repository, run, run_with_input};
use crate::*;

fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter_map(|word| word.strip_prefix("bird_relay_")).filter(|n| !n.is_empty()).collect()
}

#[test]
fn the_metrics_count_what_happened_and_name_nobody() {
    let api = Sandbox::start("--quota 3 --window 3600");
    let relay = Relay::start(&api, NO_VERDICT);
    for from in ["app@example.com", "app@example.com", UNVERIFIED] {
        submit(&relay, Mail::new("early").from(from));
        status_when(&relay, "/queue/pending", 0);
    }
    relay.send(&Mail::new("late")).expect("452");
    let text = relay.get("/metrics").1;
    for series in [
        r#"submissions_total{verdict="accepted"} 3"#,
        r#"submissions_total{verdict="held"} 1"#,
        r#"submissions_total{verdict="rejected"} 0"#,
        r#"api_calls_total{endpoint="send"} 3"#,
        r#"queue_requests{state="held"} 1"#,
        r#"queue_requests{state="failed"} 1"#,
        r#"quota_limit{policy="email_send"} 3"#,
        r#"quota_remaining{policy="email_send"} 0"#,
        r#"drain_paused{cause="operator"} 0"#,
        "sent_total 2",
        "failed_total 1",
        "spool_messages 2",
        "smtp_connections_total 4",
    ] {
        assert_has(&text, &[&format!("\nbird_relay_{series}\n")]);
    }
    assert!(!text.contains("example"));
}

#[test]
fn promtool_passes_the_metrics_and_the_docs_and_alerts_name_only_real_ones() {
    let (api, redis) = (Sandbox::start("--window 3600"), Redis::start());
    let limit = |over| format!("{{ per = 'user', messages = 9, every = '1h', over = '{over}' }}");
    let rules = ["defer", "quarantine"].map(|over| format!("[[rule]]\nlimit = {}\n", limit(over)));
    let config = format!("{}[cluster]\nredis_url = '{}'", rules.concat(), redis.url());
    let relay = Relay::start(&api, &config);
    submit(&relay, Mail::new("first"));
    status_when(&relay, "/quota/0/policy", "email_send");
    let text = relay.get("/metrics").1;
    run_with_input(command("promtool").args(["check", "metrics"]), &text).success();
    let read = |path| std::fs::read_to_string(repository(path)).unwrap();
    assert_eq!(names(&read("docs/monitoring.md")), names(&text));
    assert!(names(&read("config/alerts.yml")).is_subset(&names(&text)));
}

#[test]
fn the_alerts_fire_when_they_should() {
    let tests = repository("tests/admin/alerts.yml");
    run(command("promtool").args(["test", "rules"]).arg(tests)).success();
}

#[test]
fn a_paused_relay_is_ready_and_a_full_or_stopping_one_is_not() {
    let api = Sandbox::start("");
    let mut relay = Relay::start(&api, &format!("{NO_VERDICT}[spool]\nmax_messages = 1"));
    ask(&relay, "queue pause");
    assert_eq!(relay.get("/readyz"), (200, "ready\n".into()));
    submit(&relay, Mail::new("fills it"));
    assert_eq!((relay.get("/readyz").0, relay.get("/healthz").0), (503, 200));
    assert_has(&ask(&relay, "status"), &["New mail is refused"]);

    api.fault(json!({"kind": "hang"}));
    ask(&relay, "queue resume");
    relay.signal(rustix::process::Signal::TERM);
    eventually("the shutdown", || relay.get("/readyz") == (503, "shutting down\n".into()));
}

#[test]
fn json_logs_follow_a_message_and_leave_out_connections_that_send_nothing() {
    let api = Sandbox::start("");
    let relay = Relay::start(&api, "[log]\nformat = 'json'");
    let before = relay.logs().lines().count();
    relay.smtp().command("QUIT").expect("221");
    relay.get("/metrics");
    let id = submit(&relay, Mail::new("hello"));
    relay.wait_for_log(&["\"sent\""]);
    let events = relay.logs();
    let events = events.lines().skip(before).map(|line| serde_json::from_str(line).unwrap());
    let mut events = Vec::from_iter(events.map(|e: Value| json!([e["message"], e["id"]])));
    events.sort_by_key(Value::to_string);
    assert_eq!(events, [json!(["accepted", id]), json!(["sent", id])]);
}

#[test]
fn a_json_log_gives_the_reason_for_an_exit_as_json_too() {
    for (toml, line) in [("[log]\nformat = 'json'", "serve"), ("", "serve --json")] {
        let relay = Relay::configure("", toml).without_env("BIRD_API_KEY").stopped();
        let event: Value = serde_json::from_str(&attempt(&relay, line).failure().stderr).unwrap();
        assert_eq!(event["level"], "ERROR");
        assert_has(event["reason"].as_str().unwrap(), &["no API key"]);
    }
}

#[test]
fn a_relay_whose_output_nobody_reads_goes_on() {
    let relay = Relay::configure("", "").flag("--sandbox");
    let relay = relay.wrapper(&["sh", "-c", "exec \"$@\" >/dev/full", "sh"]).start();
    submit(&relay, Mail::new("unseen"));
    eventually("the inbox", || relay.get("/").1.contains("/inbox/"));
}
