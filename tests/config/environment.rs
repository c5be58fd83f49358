//! Keys from the environment, and secrets from files.

use crate::support::{BINARY, Finished, Mail, Relay, Sandbox, command, http, run, user};

fn check(variables: &[(&str, &str)]) -> Finished {
    let file = "[limits]\nmax_errors = 5\n[[listener]]\naddress = '127.0.0.1:0'";
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("relay.toml"), file).unwrap();
    let mut check = command(BINARY);
    check.args(["check", "--sandbox", "--config", "relay.toml"]).current_dir(&folder);
    run(check.env("BIRD_RELAY_HTTP__ADDRESS", "127.0.0.1:0").envs(variables.iter().copied()))
}

#[test]
fn variables_win_over_the_file_and_keep_the_rest_of_it() {
    let api = Sandbox::start("");
    let toml =
        "[mail]\naliases.'Ops@Example.org' = ['al@example.org']\n[send]\ntrack_opens = false";
    let relay = Relay::configure(&api.url, toml)
        .env("BIRD_RELAY_SEND__TRACK_OPENS", "True")
        .env("BIRD_RELAY_SEND__CATEGORY", "")
        .env("BIRD_RELAY_LIMITS__MAX_MESSAGE_SIZE", "5000")
        .env("BIRD_RELAY_LISTENER__0__HOSTNAME", "from.env")
        .env("BIRD_RELAY_LISTENER__0__TRUSTED_NETWORKS", r#"["127.0.0.1", "10.0.0.0/8"]"#)
        .env("BIRD_RELAY_RULE", r#"[{ name = "copy", bcc = "archive@example.org" }]"#)
        .env("BIRD_RELAY_PORT", "tcp://10.0.0.1:2525")
        .start();
    relay.smtp().command("EHLO a").containing("from.env").containing("SIZE 5000");
    relay.send(&Mail::new("a").to(&["ops@example.org"])).expect("250");
    let message = &api.wait_for(1)[0];
    assert_eq!(message.recipients(), ["al@example.org", "archive@example.org"]);
    assert_eq!(message.request["track_opens"], true);
    relay.run(&["reload"]).success();
    relay.smtp().command("HELO a").containing("from.env");
}

#[test]
fn a_relay_needs_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let mut serve = command(BINARY);
    serve.args(["serve", "--sandbox"]).current_dir(&folder).envs([
        ("BIRD_RELAY_LISTENER__0__ADDRESS", "127.0.0.1:0"),
        ("BIRD_RELAY_HTTP__ADDRESS", "127.0.0.1:0"),
        ("BIRD_RELAY_SPOOL__PATH", "elsewhere"),
        ("BIRD_RELAY_LOG__FORMAT", "json"),
    ]);
    let mut relay = crate::support::Process::start(&mut serve);
    relay.wait_until("it is ready", |it| it.stderr().contains("\"ready\"").then_some(()));
    assert!(folder.path().join("elsewhere/sandbox").exists());
}

#[test]
fn a_mistake_names_its_variable_and_not_its_value() {
    for (name, value, cause) in [
        ("API__BATSH", "hunter2", "api.batsh: unknown key"),
        ("API__BATCH", "hunter2", "api.batch: expected true or false"),
        ("API__CONCURRENCY", "0", "api.concurrency: must be"),
        ("HTTP__TOKEN", "2718281828", "http.token: expected text; put quotes"),
        ("HTTP__TOKEN", "${hunter2}", "http.token: variables are not expanded"),
        ("LISTENER__0__TRUSTED_NETWORKS", "hunter2", "listener.trusted_networks: expected a list"),
        ("LISTENER__2__ADDRESS", "127.0.0.1:1", "the entries of a list count from 0"),
        ("CLUSTER__PREFIX", "hunter2", "cluster: missing key `redis_url`"),
        ("API____BATCH", "hunter2", "this names no key"),
    ] {
        let name = format!("BIRD_RELAY_{name}");
        let report = check(&[(&name, value)]).failure().stdout;
        assert!(report.contains(&format!("{name}: {cause}")), "{report}");
        assert!(!report.contains("hunter2") && !report.contains("2718281828"), "{report}");
    }
    let report = check(&[("BIRD_RELAY_API_BATCH", "true")]).success().stdout;
    assert!(report.contains("as in BIRD_RELAY_API__BATCH"), "{report}");
}

#[test]
fn every_table_can_be_given_whole() {
    let complaint = crate::load("unheard_of = 1").unwrap_err();
    for table in complaint.split('`').skip(1).step_by(2) {
        let name = format!("BIRD_RELAY_{}", table.to_uppercase());
        let report = check(&[(&name, "7"), ("BIRD_RELAY_HTTP__ADDRESS", "")]).failure().stdout;
        assert!(report.contains(&format!("{name}: {table}: expected")), "{report}");
    }
}

#[test]
fn the_token_and_a_hash_can_be_in_files_that_a_reload_reads_again() {
    let api = Sandbox::start("");
    let toml = "[http]\ntoken_file = 'token'\n\
                [[user]]\nname = 'shop'\npassword_hash_file = 'hash'";
    let hash = user("shop", "pw").split('"').nth(3).unwrap().to_owned();
    let relay = Relay::configure(&api.url, toml)
        .file("token", "\u{feff}first\r\n")
        .file("hash", hash + "\n")
        .start();
    let status = |token| http().get(relay.url("/")).bearer_auth(token).send().unwrap().status();
    assert_eq!([status("first"), status("second")], [200, 401]);
    relay.smtp().login("shop", "pw").expect("235");

    for (token, cause) in [("", "is empty"), ("two words", "no spaces")] {
        std::fs::write(relay.dir().join("token"), token).unwrap();
        let refusal = relay.run(&["reload"]).failure().stderr;
        assert!(refusal.contains("http.token_file") && refusal.contains(cause), "{refusal}");
    }
    std::fs::write(relay.dir().join("token"), "second").unwrap();
    relay.run(&["reload"]).success();
    assert_eq!([status("first"), status("second")], [401, 200]);
    assert!(crate::load("[http]\ntoken = 'a'\ntoken_file = 'b'").unwrap_err().contains("not both"));
}
