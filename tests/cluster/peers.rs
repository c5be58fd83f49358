//! Who may share a prefix, and what is remembered of a relay that is gone.

use crate::*;

const OTHER_REGION: &str = "give each region its own cluster.prefix";

#[test]
fn a_relay_of_another_region_does_not_join_and_says_why() {
    let (us, eu) = (Sandbox::start("--quota 1 --window 600"), Sandbox::start(""));
    let redis = Redis::start();
    let [mut a] = relays(&us, &redis, &format!("lease = '4s'\n{HOLD}"));
    a.send(&Mail::new("us")).expect("250");
    let keys = format!("lease = '4s'\n{QUEUE}");
    let b = Relay::start(&eu, &config(&redis.url(), "b", &keys));
    b.wait_for_log(&[OTHER_REGION, &us.url, &eu.url]);
    assert!(b.run(&["status"]).stdout.contains("cluster.prefix"));
    assert_eq!(status(&b)["cluster"]["redis_up"], false);
    let said = b.run(&["check"]).failure().stdout;
    assert!(
        said.contains("own cluster.prefix") && !said.contains("Redis is unavailable"),
        "{said}"
    );
    assert!(a.run(&["check"]).stdout.contains("Redis answers"));
    // The other region's quota is spent, and this one's is not.
    b.send(&Mail::new("eu")).expect("250");
    eu.wait_for(1);
    assert_eq!(status(&a)["cluster"]["peers"].as_array().unwrap().len(), 1);
    assert_eq!(a.log_lines(&[ALONE]), [""; 0]);

    let apart = Relay::start(&eu, &config(&redis.url(), "c", "prefix = 'bird-relay-eu1'"));
    apart.wait_for_log(&[JOINED]);
    assert!(a.terminate().success());
    wait_for_joins(&b, 1);
}

#[test]
fn a_reload_that_changes_the_region_leaves_the_cluster() {
    let (us, eu, redis) = (Sandbox::start(""), Sandbox::start(""), Redis::start());
    let [_a, mut b] = relays(&us, &redis, "");
    b.reconfigure(&config(&redis.url(), "b", &format!("[api]\nbase_url = {:?}", eu.url)));
    b.hang_up();
    b.wait_for_log(&[OTHER_REGION]);
}

/// The last release keeps no roster, and deletes a receipt's field in any other form than this.
#[test]
fn a_peer_with_no_entry_in_the_roster_is_joined_and_can_read_the_receipts() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let [mut a] = relays(&api, &redis, &format!("lease = '10m'\n{HOLD}"));
    a.send(&dated(&Mail::new("held"), "10:00")).expect("452");
    a.kill();
    redis.cli(&["DEL", "bird-relay:relays"]);
    let b = Relay::start(&api, &config(&redis.url(), "b", &format!("lease = '10m'\n{HOLD}")));
    assert_eq!(status(&b)["cluster"]["peers"][0]["name"], "a");
    let script = "return redis.call('HVALS', KEYS[1])[1]:match('^(%S+) %d+ %S+ %S* %d+$')";
    assert_eq!(redis.cli(&["EVAL", script, "1", &redis.keys("*:receipt:*")[0]]), "pending\n");
}

#[test]
fn relays_that_are_gone_with_mail_stay_known_also_after_a_wipe() {
    const GONE: &str = "a peer is gone with mail";
    let (api, mut redis) = (exhausted_api(), Redis::start());
    let keys = format!("lease = '4s'\n{HOLD}");
    let [mut a, mut b, mut c, d] = relays(&api, &redis, &keys);
    for relay in [&a, &b, &b] {
        relay.send(&Mail::new("held")).expect("452");
    }
    eventually("its backlog to be known", || status(&d)["cluster"]["peers"][0]["backlog"] == 1);
    a.kill();
    c.kill();
    assert!(b.terminate().success());
    eventually("the leases to end", || status(&d)["cluster"]["peers"][0]["name"] == "d");
    let assert_knows = |relay: &Relay| {
        relay.wait_for_log(&[GONE, "name=\"a\" backlog=1 left=false"]);
        relay.wait_for_log(&[GONE, "name=\"b\" backlog=2 left=true"]);
        assert_eq!(relay.log_lines(&[GONE]).len(), 2);
    };
    assert_knows(&d);
    redis.restart();
    wait_for_joins(&d, 2);
    let start = |name| Relay::start(&api, &config(&redis.url(), name, &keys));
    assert_knows(&start("newcomer"));

    a.restart();
    redis.cli(&["HDEL", "bird-relay:relays", "b"]);
    assert_eq!(start("last").log_lines(&[GONE]), [""; 0]);
}

#[test]
fn status_check_fails_while_a_peer_is_gone_with_mail_waiting() {
    let (api, mut redis) = (exhausted_api(), Redis::start());
    let start = |name| mortal_relay(&api, &redis, name, "lease = '4s'");
    let [mut killed, mut stopped, mut empty, watcher] =
        ["killed-one", "stopped-one", "empty-one", "watcher"].map(start);
    for relay in [&killed, &stopped] {
        relay.send(&Mail::new("waiting"));
    }
    eventually("both backlogs to be known", || {
        let peers = status(&watcher)["cluster"]["peers"].clone();
        peers.as_array().unwrap().iter().filter(|peer| peer["backlog"] == 1).count() == 2
    });
    watcher.run(&["status", "--check"]).success();

    killed.kill();
    empty.kill();
    assert!(stopped.terminate().success());
    let names_both = || {
        let report = watcher.run(&["status", "--check"]);
        let text = report.stdout + &report.stderr;
        !report.status.success()
            && status(&watcher)["cluster"]["peers"].as_array().unwrap().len() == 1
            && text.contains("killed-one")
            && text.contains("stopped-one")
            && !text.contains("empty-one")
    };
    eventually("status to name both", names_both);
    redis.restart();
    wait_for_joins(&watcher, 2);
    eventually("status to name both after a wipe", names_both);

    killed.restart();
    stopped.restart();
    eventually("status to be content", || watcher.run(&["status", "--check"]).status.success());
}
