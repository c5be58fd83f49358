//! TLS and passwords for Redis, and what Redis and the logs get to see.

use crate::receipts::wait_for_receipts;
use crate::support::{Authority, Process, command, free_port, user};
use crate::*;

/// As it stands in a URL, and as Redis takes it.
const PASSWORD: [&str; 2] = ["s3cret%2Fw%40rd", "s3cret/w@rd"];

#[track_caller]
fn assert_receipts_are_shared(a: &Relay, b: &Relay) {
    let mail = Mail::new("held");
    a.send(&mail).expect("452");
    b.send(&mail).expect("451");
}

/// Mail is taken, and the operator is told `reason` but no password.
#[track_caller]
fn assert_is_alone(relay: &Relay, reason: &str) {
    println!("{}", relay.wait_for_log(&[ALONE, reason]));
    relay.send(&Mail::new("alone")).expect("250");
    assert!(!relay.logs().contains("s3cret"));
}

#[test]
fn a_password_works_and_a_wrong_or_missing_one_is_named() {
    let (api, redis) = (exhausted_api(), Redis::with_options(&["--requirepass", PASSWORD[1]]));
    let start = |login: &str| {
        let url = format!("redis://{login}{}/3", redis.address);
        Relay::start(&api, &config(&url, "relay", &format!("{HOLD}[log]\nlevel = 'debug'")))
    };
    let [a, b] = [(); 2].map(|()| start(&format!(":{}@", PASSWORD[0])));
    assert_receipts_are_shared(&a, &b);
    assert!(!a.logs().contains("s3cret"));
    for login in [":s3cret-typo@", &format!("nobody:{}@", PASSWORD[0])] {
        assert_is_alone(&start(login), "refused the user name or password in cluster.redis_url");
    }
    assert_is_alone(&start(""), "wants a password");
}

#[test]
fn a_server_that_quotes_the_login_does_not_get_it_into_the_log() {
    let api = exhausted_api();
    let redis =
        Redis::with_options(&["--rename-command", "AUTH", "", "--rename-command", "HELLO", ""]);
    for query in ["", "/?protocol=resp3"] {
        let url = format!("redis://:s3cret@{}{query}", redis.address);
        assert_is_alone(&Relay::start(&api, &config(&url, "a", HOLD)), "reason=");
    }
}

#[test]
fn the_user_that_the_manual_describes_outlasts_a_restart_and_has_all_the_rights_needed() {
    let (api, dir) = (exhausted_api(), tempfile::tempdir().unwrap());
    let file = dir.path().join("redis.conf");
    std::fs::write(&file, manual_block("redis").replace("PASSWORD", "s3cret")).unwrap();
    let mut redis = Redis::with_options(&["--include", file.to_str().unwrap()]);
    redis.restart();
    let url = format!("redis://bird-relay:s3cret@{}/1", redis.address);
    let page = std::fs::read_to_string(support::repository("docs/cluster.md")).unwrap();
    let prefixes: Vec<_> = page.split('`').filter(|code| code.starts_with("prefix = ")).collect();
    assert_eq!(prefixes.len(), 2);
    for prefix in prefixes {
        let relay = Relay::start(&api, &config(&url, "other", prefix));
        relay.wait_for_log(&[JOINED]);
        assert!(relay.run(&["check"]).stdout.contains("Redis answers"));
    }
    let [a, b] = ["a", "b"].map(|name| Relay::start(&api, &config(&url, name, HOLD)));
    let mail = Mail::new("held");
    a.send(&mail).expect("452");
    b.send(&mail).expect("451");
    reopen(&api);
    insist(&b, &mail).expect("250 2.0.0 already kept");
    a.send(&mail).expect("250 2.0.0 Ok: queued as");
    assert_eq!(a.log_lines(&[ALONE]), b.log_lines(&[ALONE]));
    assert_eq!(a.log_lines(&[ALONE]), [""; 0]);
}

#[test]
fn tls_works_with_a_trusted_certificate_only() {
    let (api, authority, stranger) =
        (exhausted_api(), Authority::generate(), Authority::generate());
    let (identity, port) = (authority.issue(&["127.0.0.1"]), free_port().to_string());
    let options = [
        ["--tls-port", &port],
        ["--tls-cert-file", identity.certificate.to_str().unwrap()],
        ["--tls-key-file", identity.private_key.to_str().unwrap()],
        ["--tls-auth-clients", "no"],
        ["--requirepass", PASSWORD[1]],
    ];
    let _redis = Redis::with_options(options.as_flattened());
    let start = |scheme: &str, host: &str, trusted: &Authority| {
        let url = format!("{scheme}://:{}@{host}:{port}", PASSWORD[0]);
        let relay = Relay::configure(&api.url, &config(&url, "relay", HOLD));
        relay.env("SSL_CERT_FILE", &trusted.certificate).start()
    };
    let [a, b] = [(); 2].map(|()| start("rediss", "127.0.0.1", &authority));
    assert_receipts_are_shared(&a, &b);
    assert_is_alone(&start("rediss", "127.0.0.1", &stranger), "certificate");
    assert_is_alone(&start("rediss", "localhost", &authority), "not valid for name");
    assert_is_alone(&start("redis", "127.0.0.1", &authority), "rediss://");
}

#[test]
fn every_key_expires_and_nothing_of_a_message_reaches_redis() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let mut monitor = Process::start(command("redis-cli").args(["-u", &redis.url(), "MONITOR"]));
    monitor.wait_until("it is watching", |process| process.stdout().find("OK"));
    api.set(json!({"refused_recipients": ["private-refused@example.org"]}));
    let [a, b] = relays(&api, &redis, &format!("{HOLD}{}", user("private-user", "private-word")));
    let send = |relay: &Relay, mail: &Mail| {
        let mut smtp = relay.smtp();
        smtp.login("private-user", "private-word").expect("235");
        smtp.send(mail)
    };
    let mail = |to| {
        let mail = Mail::new("private subject").from("private-from@example.com").to(&[to]);
        mail.body("private text")
    };
    let mails = [
        mail("private-to@example.org"),
        mail("private-refused@example.org"),
        mail("private-to@example.org").header("X-Bird-Idempotency-Key", "private-key"),
        mail("private-to@example.org").header("Message-ID", "<private@example.com>"),
    ];
    let assert_all_expire = || {
        let script = "local lives = {}
            for _, key in ipairs(redis.call('KEYS', '*')) do
              table.insert(lives, redis.call('TTL', key))
            end
            return lives";
        let lives = redis.cli(&["EVAL", script, "0"]);
        let lives: Vec<i64> = lives.lines().map(|life| life.parse().unwrap()).collect();
        assert!(lives.len() >= 6 && lives.iter().all(|s| (0..=7 * 86400).contains(s)), "{lives:?}");
    };
    mails.iter().for_each(|mail| drop(send(&a, mail).expect("452")));
    assert_all_expire();
    reopen(&api);
    wait_for_receipts(&redis, "pending", 0);
    for (mail, (relay, code)) in
        mails.iter().zip([(&b, "250"), (&b, "554"), (&b, "250"), (&a, "250")])
    {
        send(relay, mail).expect(code);
    }
    assert_all_expire();
    let seen = monitor.stdout();
    assert!(seen.contains("recipient-refused"));
    for secret in ["private", "example", "bk_us1"] {
        assert!(!seen.contains(secret), "{secret}");
    }
}

#[test]
fn check_names_a_redis_that_can_be_read_but_not_used_and_harms_no_ledger() {
    let (api, redis) = (Sandbox::start("--quota 7 --window 600"), Redis::start());
    let [mut relay] = relays(&api, &redis, &format!("lease = '10m'\n{HOLD}"));
    relay.send(&Mail::new("first")).expect("250");
    assert!(relay.terminate().success());
    let ledger = || redis.cli(&["HGETALL", "bird-relay:ledger"]);
    let before = ledger();
    assert!(!relay.run(&["check"]).stdout.contains(ALONE));
    assert_eq!(ledger(), before);
    let faults = [
        ("CONFIG SET maxmemory 1", "maxmemory", "CONFIG SET maxmemory 0"),
        ("CONFIG SET min-replicas-to-write 1", "replicas", "CONFIG SET min-replicas-to-write 0"),
        ("HSET bird-relay:ledger value [1]", "this release can read", "DEL bird-relay:ledger"),
    ];
    for (cause, reason, cure) in faults {
        redis.cli(&Vec::from_iter(cause.split(' ')));
        let report = relay.run(&["check"]).stdout;
        assert!(report.contains(ALONE) && report.contains(reason), "{report}");
        redis.cli(&Vec::from_iter(cure.split(' ')));
    }
}

#[test]
fn check_fails_a_user_who_lacks_any_right_that_a_relay_uses() {
    let (api, redis) = (Sandbox::start(""), Redis::start());
    let url = format!("redis://limited:s3cret@{}", redis.address);
    let relay = Relay::configure(&api.url, &config(&url, "a", "")).stopped();
    let check_with = |rules: &str| {
        let user = format!("ACL SETUSER limited reset on >s3cret +@all {rules}");
        assert_eq!(redis.cli(&Vec::from_iter(user.split_whitespace())), "OK\n");
        relay.run(&["check"])
    };
    assert!(check_with("~*").stdout.contains("Redis answers"));
    let mut denials = vec!["~* -evalsha".to_owned(), "~* -script|load".to_owned()];
    for file in std::fs::read_dir(support::repository("src/cluster")).unwrap() {
        let source = std::fs::read_to_string(file.unwrap().path()).unwrap();
        let calls = source.split("redis.call('").skip(1);
        denials.extend(calls.map(|call| format!("~* -{}", call.split('\'').next().unwrap())));
    }
    let kinds = ["ledger", "lease", "line", "relays", "receipt", "date", "reply"];
    for denied in kinds {
        let allowed = kinds.iter().chain(&["check"]).filter(|kind| **kind != denied);
        denials.push(allowed.map(|kind| format!("~bird-relay:{kind}* ")).collect());
    }
    denials.sort();
    denials.dedup();
    assert!(denials.len() > 20);
    for rules in denials {
        let report = check_with(&rules);
        assert!(!report.status.success() && report.stdout.contains(ALONE), "{rules}");
    }
}

#[test]
fn a_relay_that_may_not_run_the_receipts_script_does_not_join() {
    let (api, redis) = (exhausted_api(), Redis::start());
    redis.cli(&["ACL", "SETUSER", "default", "-pexpireat"]);
    let relay = Relay::start(&api, &config(&redis.url(), "a", HOLD));
    assert_is_alone(&relay, "can't run this command");
    assert_eq!(relay.log_lines(&[JOINED]), [""; 0]);
}

#[test]
fn a_lease_too_short_to_keep_is_a_mistake() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let relay = Relay::configure(&api.url, &config(&redis.url(), "a", "lease = '20ms'")).stopped();
    let complaint = relay.run(&["serve"]).failure().stderr;
    assert!(complaint.contains("cluster.lease: must be from 2s"), "{complaint}");
}

#[test]
fn the_url_can_be_in_a_file() {
    let (api, redis) = (Sandbox::start(""), Redis::start());
    let relay = Relay::configure(&api.url, "[cluster]\nredis_url_file = 'url'");
    let relay = relay.file("url", redis.url() + "\r\n").start();
    relay.wait_for_log(&["joined the cluster"]);
}
