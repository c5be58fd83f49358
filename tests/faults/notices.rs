//! Mail that fails after its 250 is kept for a time, and somebody is told.

use crate::support::Message;
use crate::*;

const POSTMASTER: &str = "ops@example.com";

fn config(spool: &str, notices: &str) -> String {
    format!(
        "{QUEUEING}[spool]\n{spool}\n\
         [notices]\nfrom = 'relay@example.com'\npostmaster = '{POSTMASTER}'\n{notices}"
    )
}

fn doomed(subject: &str) -> Mail {
    Mail::new(subject).from("App@unverified.example.com")
}

fn notices(api: &Sandbox) -> Vec<Message> {
    api.messages().into_iter().filter(|message| message.sender() == "relay@example.com").collect()
}

/// Who got a notice, sorted, once no more can be on its way.
fn told(mut relay: Relay, api: &Sandbox) -> Vec<String> {
    relay.settle(api);
    let mut told: Vec<_> = notices(api).iter().map(|notice| notice.recipients().concat()).collect();
    assert_eq!(told.len(), relay.log_lines(&["notice queued"]).len());
    told.sort();
    told
}

#[test]
fn the_postmaster_and_the_sender_get_a_plain_notice_without_the_body() {
    let api = Sandbox::start("");
    let relay = Relay::start(&api, &config("", "sender = true\ninterval = '1s'"));
    let mail = doomed("=?utf-8?q?<b>Hi</b>=0D=0AReason:_forged?=").body("A secret.");
    let id = relay.send(&mail).expect("250").queue_id();
    for notice in api.wait_for(2) {
        assert_eq!((notice.subject(), notice.html()), ("1 message could not be sent", ""));
        assert_eq!(notice.header("Auto-Submitted"), Some("auto-generated"));
        let text = notice.text();
        for piece in [&id, "alice@example.org", "<b>Hi</b>", "E04006"] {
            assert!(text.contains(piece), "{text}");
        }
        assert!(!text.contains("secret") && !text.contains("\nReason: forged"), "{text}");
    }
    assert_eq!(told(relay, &api), ["App@unverified.example.com", POSTMASTER]);
}

#[test]
fn a_sender_is_told_only_if_that_is_configured_and_never_a_null_one() {
    for (sender, mail_from) in [(false, "app@example.com"), (true, "")] {
        let api = Sandbox::start("");
        let relay = Relay::start(&api, &config("", &format!("sender = {sender}\ninterval = '1s'")));
        let mut mail = doomed("failed");
        mail.from = mail_from.into();
        relay.send(&mail).expect("250");
        api.wait_for(1);
        assert_eq!(told(relay, &api), [POSTMASTER]);
    }
}

#[test]
fn nobody_is_told_of_a_notice_that_fails_nor_of_a_554() {
    let api = Sandbox::start("");
    api.set(json!({"refused_recipients": [POSTMASTER]}));
    let toml = config("", "sender = false\ninterval = '0s'");
    let mut relay = Relay::start(&api, &toml);
    relay.send(&doomed("failed")).expect("250");
    eventually("the notice to fail too", || listed(&relay, "failed").len() == 2);
    assert!(relay.terminate().success());
    reopen(&api);
    relay.reconfigure(&toml.replace("verdict_wait = '0s'", "verdict_wait = '60s'"));
    relay.restart();
    relay.send(&doomed("refused in the dialogue")).expect("554");
    // Several rounds of chores.
    std::thread::sleep(support::ms(2000));
    assert_eq!(relay.settle(&api), [""; 0]);
    assert_eq!(relay.log_lines(&["notice queued"]).len(), 1);
}

#[test]
fn a_thousand_failures_make_a_digest_even_across_a_crash() {
    let api = Sandbox::start("");
    let mut relay = Relay::start(&api, QUEUEING);
    std::thread::scope(|scope| {
        for client in 0..10 {
            let mut smtp = relay.smtp();
            scope.spawn(move || {
                for n in 0..100 {
                    let from = format!("app{client}-{}@unverified.example.com", n % 5);
                    smtp.send(&Mail::new("failed").from(&from)).expect("250");
                }
            });
        }
    });
    eventually("all to fail", || listed(&relay, "failed").len() == 1000);
    assert!(relay.terminate().success());
    relay.reconfigure(&config("", "sender = true"));
    relay.restart();
    let digest = api.wait_for_subject("1000 messages could not be sent");
    assert_eq!(digest.recipients(), [POSTMASTER]);
    assert!(digest.text().contains("And 950 more.") && digest.text().len() < 20_000);
    assert!(digest.text().contains("Only the first 20 senders"));
    relay.reconfigure(&config("", "sender = true\ninterval = '0s'"));
    relay.restart();
    api.wait_for(21);
    std::thread::sleep(support::ms(1000));
    assert_eq!(told(relay, &api).len(), 21);
}

#[test]
fn mail_expires_is_told_of_and_can_be_retried() {
    let api = closed_api();
    let mut relay = Relay::start(&api, &format!("{QUEUEING}[spool]\nexpire_after = '2s'"));
    let id = relay.send(&Mail::new("expired")).expect("250").queue_id();
    relay.wait_for_log(&["failed: expired", &id]);
    assert!(relay.terminate().success());
    reopen(&api);
    relay.reconfigure(&config("", "interval = '1s'"));
    relay.restart();
    let notice = api.wait_for(1).remove(0);
    assert!(notice.text().contains("not sent within 2s"), "{}", notice.text());
    relay.run(&["queue", "retry", &id]).success();
    assert_eq!(relay.settle(&api), ["1 message could not be sent", "expired"]);
}

#[test]
fn failed_mail_is_discarded_after_its_time_but_not_before_its_notice() {
    let unnoticed = format!("{QUEUEING}[spool]\nkeep_failed = '1s'");
    for (toml, count) in [(unnoticed, 0), (config("keep_failed = '1s'", ""), 1)] {
        let api = Sandbox::start("");
        let relay = Relay::start(&api, &toml);
        let id = relay.send(&doomed("failed")).expect("250").queue_id();
        relay.wait_for_log(&["discarded", &id]);
        eventually("the spool to empty", || segments(&relay.spool()).is_empty());
        assert!(relay.run(&["queue", "show", &id]).success().stdout.contains("E04006"));
        assert_eq!(told(relay, &api).len(), count);
    }
}
