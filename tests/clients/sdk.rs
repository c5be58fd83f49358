//! Bird's SDK, which is generated from Bird's own schema, judges the sandbox and the relay.

use serde_json::Value;

use crate::support::{KEY, run_with_input};
use crate::*;

fn python(script: &str) -> Command {
    let python = repository("target/test-venv/bin/python");
    assert!(python.exists(), "Bird's SDK is not installed: use tests/run");
    let mut command = command(python);
    command.arg(repository("tests/clients").join(script));
    command
}

#[test]
fn the_sdks_client_works_against_the_sandbox() {
    let api = Sandbox::start("");
    run(python("sdk_client.py").args([&api.url, KEY])).success();
    let subjects =
        ["after a lost reply", "after the wait", "batch 0", "batch 1", "mixed", "single"];
    assert_eq!(api.subjects(), subjects);
}

fn judge(requests: &[Value]) -> Finished {
    run_with_input(&mut python("sdk_model.py"), json!(requests).to_string())
}

#[test]
fn the_sdks_model_accepts_what_the_relay_makes_of_every_capture() {
    let api = Sandbox::start("");
    let config = "[api]\nverdict_wait = '60s'\n\
        [send]\ntags = { app = 'tests' }\nip_pool_id = 'ipp_shared'\n\
        [mail]\nsigned = 'strip'\ndefault_domain = 'example.com'\ndefault_from = 'relay@example.com'";
    let mut relay = Relay::start(&api, config);
    let files = std::fs::read_dir(repository("tests/mail")).unwrap().map(|f| f.unwrap().path());
    let captures: Vec<_> = files.filter(|f| f.extension().is_some_and(|e| e == "eml")).collect();
    assert!(captures.len() >= 56);
    let mut ids = Vec::new();
    for capture in &captures {
        let envelope = std::fs::read(capture.with_extension("json")).unwrap();
        let envelope: Value = serde_json::from_slice(&envelope).unwrap();
        let to: Vec<String> = serde_json::from_value(envelope["rcpt_to"].clone()).unwrap();
        let (from, data) =
            (envelope["mail_from"].as_str().unwrap(), std::fs::read(capture).unwrap());
        let reply = relay.smtp().try_send_bytes(from, &to, &data).unwrap();
        assert_eq!(reply.code, 250, "{}: {}", capture.display(), reply.text);
        ids.push(reply.queue_id());
    }
    support::eventually("every capture to arrive", || {
        let messages = api.messages();
        ids.iter().all(|id| messages.iter().any(|message| message.queue_id() == id))
    });
    relay.settle(&api);
    assert_eq!(api.counters().status(202), api.counters().sends);

    let requests: Vec<_> = api.messages().into_iter().map(|message| message.request).collect();
    assert_eq!(judge(&requests).success().stdout.trim(), format!("{} valid", requests.len()));
}

#[test]
fn the_judge_can_say_no() {
    let valid = json!({"from": "app@example.com", "to": ["alice@example.org"], "subject": "Hi"});
    judge(std::slice::from_ref(&valid)).success();
    for (field, value) in [
        ("to", json!([])),
        ("track_opens", json!("yes")),
        ("reply", json!("unknown field")),
        ("attachments", json!([{"filename": "a", "content": "aGk=", "content_id": "a@b"}])),
    ] {
        let mut request = valid.clone();
        request[field] = value;
        assert!(judge(&[request]).failure().stderr.contains(field));
    }
}
