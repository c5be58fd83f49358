//! `status`.

use serde_json::json;

use crate::support::{Mail, Redis, Relay, Sandbox, eventually};
use crate::*;

#[test]
fn it_gives_the_quota_the_oldest_mail_the_time_to_drain_and_what_batches_would_save() {
    let api = Sandbox::start("--quota 2 --window 3600");
    let relay = Relay::start(&api, NO_VERDICT);
    assert_has(&ask(&relay, "status --check"), &["idle", "empty", "unknown until"]);
    (0..2).for_each(|_| drop(submit(&relay, Mail::new("sent"))));
    status_when(&relay, "/queue/pending", 0);
    assert!(!ask(&relay, "status").contains("batch"));
    let hold = |_| relay.send(&Mail::new("held")).expect("452").queue_id();
    let mut held = Vec::from_iter((0..2).map(hold));
    assert!(!ask(&relay, "status").contains("batch"), "one window of single sends clears these");
    held.extend((2..20).map(hold));

    let status = report(&relay, "status");
    let policy = ["policy", "limit", "remaining", "window_seconds"].map(|k| &status["quota"][0][k]);
    assert_eq!(json!(policy), json!(["email_send", 2, 0, 3600]));
    assert_eq!(status["queue"]["held"], 20);
    assert_eq!(status["queue"]["oldest"]["id"], held[0]);
    let reset = status["quota"][0]["resets_in_seconds"].as_u64().unwrap();
    let drained = status["drain"]["drained_in_seconds"].as_u64().unwrap();
    assert!((36_000..36_020).contains(&(drained - reset)), "ten windows after the reset: {status}");
    let advice =
        "With `batch = true` under `[api]`, this backlog would take about 12s instead of 1";
    assert_has(&ask(&relay, "status"), &["0 left", "limit 2 per 1h", "20 held", advice]);
}

#[test]
fn it_warns_of_a_backlog_that_will_expire_before_its_turn() {
    let api = Sandbox::start("--quota 1 --window 3600");
    let relay = Relay::start(&api, &format!("{NO_VERDICT}[spool]\nexpire_after = '3h'"));
    submit(&relay, Mail::new("sent"));
    status_when(&relay, "/quota/0/remaining", 0);
    relay.send(&Mail::new("in time")).expect("452");
    ask(&relay, "status --check");
    (0..3).for_each(|_| drop(relay.send(&Mail::new("too late")).expect("452")));
    let checked = attempt(&relay, "status --check");
    assert_eq!(checked.status.code(), Some(5));
    assert_has(&checked.stdout, &["but mail expires after 3h", "spool.expire_after"]);
    assert_has(&relay.get("/").1, &["but mail expires after 3h", "Waiting for the quota"]);
}

#[test]
fn a_revoked_key_shows_as_a_pause_with_its_reason_until_flush_gets_through() {
    let api = Sandbox::start("");
    api.set(json!({"revoked": 401}));
    let relay = Relay::start(&api, NO_VERDICT);
    submit(&relay, Mail::new("waits"));
    status_when(&relay, "/drain/cause", "account");
    let checked = attempt(&relay, "status --check");
    assert_eq!(checked.status.code(), Some(5));
    assert_has(&checked.stdout, &["paused", "401", "queue flush"]);
    api.set(json!({"revoked": null}));
    ask(&relay, "queue flush");
    api.wait_for_subject("waits");
    status_when(&relay, "/drain/paused", false);
    ask(&relay, "status --check");
}

#[test]
fn it_says_when_batches_are_unavailable() {
    let api = Sandbox::start("--quota 1 --window 3600");
    api.set(json!({"batch_unavailable": true}));
    let relay = Relay::start(&api, &format!("{NO_VERDICT}batch = true"));
    (0..10).for_each(|_| drop(relay.send(&Mail::new("bulk"))));
    eventually("the warning", || ask(&relay, "status").contains("Batches are unavailable"));
    assert!(!ask(&relay, "status").contains("with batches"));
    assert_has(&relay.get("/metrics").1, &["\nbird_relay_batches_unavailable 1\n"]);
}

#[test]
fn a_failed_reload_shows_until_one_works() {
    let api = Sandbox::start("");
    let mut relay = Relay::start(&api, "");
    relay.reconfigure("[api]\nbatsh = true");
    relay.hang_up();
    relay.wait_for_log(&["reload failed"]);
    assert_has(&relay.get("/metrics").1, &["\nbird_relay_reload_failed 1\n"]);
    assert_has(&relay.get("/").1, &["The last reload failed", "batsh"]);
    relay.reconfigure("");
    assert_has(&ask(&relay, "status"), &["The last reload failed", "batsh"]);
    relay.hang_up();
    status_when(&relay, "/reload_fault", ());
}

#[test]
fn peers_and_the_loss_of_redis_show_in_status_page_and_metrics() {
    let (api, mut redis) = (Sandbox::start(""), Redis::start());
    let [east, west] = ["east", "<west>"].map(|name| {
        Relay::start(&api, &format!("[cluster]\nredis_url = '{}'\nname = '{name}'", redis.url()))
    });
    ask(&west, "queue pause");
    (0..3).for_each(|_| drop(submit(&west, Mail::new("waits"))));
    for (path, pieces) in [
        ("/", ["2 relays on one quota", "&lt;west&gt;</bdi></td><td>3</td>"]),
        ("/metrics", ["cluster_redis_up 1\n", "cluster_backlog_requests 3\n"]),
    ] {
        eventually(path, || pieces.iter().all(|piece| east.get(path).1.contains(piece)));
    }
    eventually("the peer", || ask(&east, "status").contains("<west>  backlog 3"));

    redis.kill();
    status_when(&east, "/cluster/redis_up", false);
    assert_has(&ask(&east, "status"), &["Redis is unavailable", "duplicate"]);
    assert_has(&east.get("/").1, &["Redis is unavailable", "duplicate"]);
    assert_has(&east.get("/metrics").1, &["\nbird_relay_cluster_redis_up 0\n"]);
    assert_eq!(east.get("/readyz").0, 200);
}
