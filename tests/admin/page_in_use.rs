//! The page under a reader's hands, in Chromium. `use_page.py` has the steps and their checks.

use crate::support::{command, repository, run};
use crate::*;

#[track_caller]
fn use_page(relay: &Relay, scenario: &str) {
    let mut python = command(repository("target/test-venv/bin/python"));
    python.arg(repository("tests/admin/use_page.py"));
    run(python.args([scenario, &relay.url(""), &relay.address().port().to_string()])).success();
}

fn relay_with_mail() -> Relay {
    let relay = Relay::configure("", NO_VERDICT).flag("--sandbox").start();
    let subject =
        "Your invoice for the month of December, with a very long subject that does not fit";
    let to = "accounts-payable.department@a-customer-with-a-long-name.example.org";
    submit(&relay, Mail::new(subject).from(UNVERIFIED).to(&[to]));
    let text = "שלום, עולם!\r\nConfirm at <https://example.org/confirm?a=1&b=2>. Not javascript://x/alert(1)\r\n";
    submit(&relay, Mail::new("Welcome").body(text));
    eventually("both to be done", || {
        let page = relay.get("/").1;
        page.contains("1 message") && page.contains("E04006")
    });
    ask(&relay, "queue pause --sandbox");
    (0..10).for_each(|_| drop(submit(&relay, Mail::new(subject).to(&[to]))));
    relay
}

#[test]
fn a_helpdesk_finds_mail_on_a_phone_and_on_a_desk() {
    use_page(&relay_with_mail(), "finding");
}

#[test]
fn a_refresh_keeps_scrolling_focus_and_a_selection() {
    use_page(&relay_with_mail(), "refreshing");
}

#[test]
fn new_mail_does_not_move_the_inbox_under_its_reader() {
    let relay = Relay::configure("", "").flag("--sandbox").flag("--quota=1000").start();
    use_page(&relay, "arriving");
}

#[test]
fn plain_text_has_links_and_its_own_direction() {
    use_page(&relay_with_mail(), "reading");
}
