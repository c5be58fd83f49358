//! `status`.

use serde_json::json;

use crate::support::{
    BINARY, Mail, Redis, Relay, Sandbox, command, eventually, free_port, run, user,
};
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
        (
            "/",
            ["2 relays on one quota", "&lt;west&gt;</bdi></td><td data-label=\"Backlog\">3</td>"],
        ),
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

#[test]
fn a_change_that_needs_a_restart_shows_until_it_is_undone_or_applied() {
    let api = Sandbox::start("");
    let mut relay = Relay::start(&api, "");
    let mut reloads = 0;
    let mut reload = |relay: &mut Relay, toml: &str| {
        relay.reconfigure(toml);
        relay.hang_up();
        reloads += 1;
        eventually("the reload", || relay.log_lines(&["configuration reloaded"]).len() == reloads);
    };
    let address = format!("127.0.0.1:{}", free_port());
    let changed = format!("[log]\nlevel = 'debug'\n[[listener]]\naddress = '{address}'");
    for _ in 0..2 {
        reload(&mut relay, &changed);
        let checked = attempt(&relay, "status --check");
        assert_eq!(checked.status.code(), Some(5));
        let new = format!("A restart is needed for: the new listener on {address}");
        assert_has(&checked.stdout, &[&new, "the removed listener on", "[log]"]);
    }
    reload(&mut relay, "spool.path = 'moved'");
    assert_has(&relay.get("/").1, &["A restart is needed for: spool.path."]);
    assert_has(&attempt(&relay, "status").failure().stderr, &["until it is restarted"]);
    reload(&mut relay, "");
    ask(&relay, "status --check");
    reload(&mut relay, &changed);
    relay.restart();
    ask(&relay, "status --check");
}

#[test]
fn a_filling_spool_needs_attention() {
    let api = Sandbox::start("--quota 1 --window 3600");
    let mut relay = Relay::start(&api, &format!("{NO_VERDICT}[spool]\nmax_messages = 10"));
    submit(&relay, Mail::new("sent"));
    status_when(&relay, "/queue/pending", 0);
    (0..8).for_each(|_| drop(relay.send(&Mail::new("held")).expect("452")));
    ask(&relay, "status --check");
    relay.send(&Mail::new("held")).expect("452");
    let spool = &report(&relay, "status")["spool"];
    let figure = |key: &str| spool[key].as_u64().unwrap();
    let (bytes, free) = (figure("bytes") + figure("receipt_bytes"), figure("free_bytes"));
    for (limit, piece) in [
        ("max_messages = 10".into(), "nearly full: 90% of spool.max_messages"),
        (format!("max_bytes = {}", bytes * 10 / 9), "% of spool.max_bytes"),
        (format!("min_free = {}", free / 2), "and spool.min_free is"),
    ] {
        relay.reconfigure(&format!("[spool]\n{limit}"));
        relay.hang_up();
        eventually(piece, || ask(&relay, "status").contains(piece));
        assert_eq!(attempt(&relay, "status --check").status.code(), Some(5));
    }
}

#[test]
fn mail_that_has_waited_over_an_hour_needs_attention() {
    let api = Sandbox::start("");
    let mut relay = paused(&api);
    let id = submit(&relay, Mail::new("old"));
    relay.terminate();
    let status_after = |time: &str| {
        let mut later = command(crate::support::FAKETIME);
        later.args(["-f", time, BINARY, "status", "--config"]).arg(relay.config_path());
        run(later.env("FAKETIME_DONT_FAKE_MONOTONIC", "1")).success().stdout
    };
    assert!(!status_after("+50m").contains("has waited"));
    assert_has(&status_after("+61m"), &["! The oldest mail has waited 1h", &format!("show {id}")]);
}

#[test]
fn a_principal_that_is_refused_for_its_own_limit_needs_attention() {
    const NAME: &str = "<b>shop\u{202e}";
    let api = Sandbox::start("--quota 1 --window 3600");
    let mail = || Mail::new("waits").body(&"a line of the report\r\n".repeat(500));
    let shop = user("NAME", "pw").replace("NAME", NAME);
    for (limit, value) in [("max_messages_per_principal", 2), ("max_bytes_per_principal", 30_000)] {
        api.spend(1);
        let toml = format!("spool.{limit} = {value}\n[[listener]]\non_exhausted = 'queue'\n{shop}");
        let relay = Relay::start(&api, &toml);
        let mut smtp = relay.smtp();
        smtp.login(NAME, "pw").expect("235");
        smtp.send(&mail()).expect("250");
        assert!(!ask(&relay, "status").contains("is refused"));
        smtp.send(&mail()).expect("250");
        smtp.send(&mail()).expect("452").containing(limit);
        submit(&relay, mail());

        let checked = attempt(&relay, "status --check");
        assert_eq!(checked.status.code(), Some(5));
        assert_has(
            &checked.stdout,
            &[r#"! New mail from the user "<b>shop\u{202e}" is ref"#, limit],
        );
        assert_has(&relay.get("/").1, &[r"&lt;b&gt;shop\u{202e}", limit]);
        assert_eq!(report(&relay, "status")["spool"]["full_principals"][0]["user"], NAME);
        assert_has(&relay.get("/metrics").1, &["\nbird_relay_spool_full_principals 1\n"]);
        assert_eq!(relay.get("/readyz").0, 200);

        submit(&relay, mail());
        assert_has(
            &ask(&relay, "status"),
            &["New mail from clients that do not log in is refused"],
        );
        ask(&relay, "queue delete --all");
        ask(&relay, "status --check");
    }
}

#[test]
fn the_forecast_counts_on_no_batch_for_mail_that_is_too_little_for_one() {
    let api = Sandbox::start("--quota 1 --window 3600");
    let relay = Relay::start(&api, &format!("{NO_VERDICT}batch = true"));
    submit(&relay, Mail::new("sent"));
    status_when(&relay, "/quota/0/remaining", 0);
    relay.send(&Mail::new("alone")).expect("452");
    let status = report(&relay, "status");
    let reset = status["quota"][0]["resets_in_seconds"].as_u64().unwrap();
    assert!(status["drain"]["drained_in_seconds"].as_u64().unwrap() >= reset, "{status}");
    assert!(!ask(&relay, "status").contains("with batches"));

    ask(&relay, "queue pause");
    (0..9).for_each(|_| drop(submit(&relay, Mail::new("company"))));
    assert!(report(&relay, "status")["drain"]["drained_in_seconds"].as_u64().unwrap() < 60);
    assert_has(&ask(&relay, "status"), &["with batches"]);
    assert_eq!(api.counters().messages, 1);
    ask(&relay, "queue resume");
    api.wait_for(11);
}
