//! Priorities hold across relays.

use crate::*;

#[test]
fn urgent_mail_at_one_relay_passes_the_bulk_mail_of_another_which_still_moves() {
    let (api, redis) = (Sandbox::start("--quota 0 --window 4"), Redis::start());
    let rules = "[[rule]]\nwhen.header.Subject = 'urgent*'\npriority = 'urgent'\n\
        [[rule]]\nwhen.header.Subject = 'bulk*'\npriority = 'bulk'\n";
    let [a, b] = relays(&api, &redis, &format!("{QUEUE}{rules}"));
    let subjects = load(&[(&a, "bulk", 40), (&b, "urgent", 60)]);
    api.set(json!({"quota": 20}));
    let messages = api.wait_for(subjects.len());
    assert_eq!(api.subjects(), subjects);
    let is_urgent = Vec::from_iter(messages.iter().map(|it| it.subject().starts_with("urgent")));
    // In equal turns, all the bulk mail would have gone by then.
    let bulk_before = is_urgent.iter().rposition(|it| *it).unwrap() + 1 - 60;
    assert!((3..=20).contains(&bulk_before), "{is_urgent:?}");
}

#[test]
fn a_peers_bulk_mail_does_not_keep_other_mail_from_being_admitted() {
    let (api, redis) = (Sandbox::start("--quota 5 --window 600"), Redis::start());
    let [a, b] = relays(&api, &redis, HOLD);
    for subject in numbered("bulk", 20) {
        assert!(
            [250, 452].contains(&a.send(&Mail::new(&subject).header("Precedence", "bulk")).code)
        );
    }
    let sent = api.messages().len();
    assert!(sent <= 2, "bulk mail has spent the window early");
    for subject in numbered("normal", 5 - sent) {
        b.send(&Mail::new(&subject)).expect("250");
    }
    assert_eq!((api.wait_for(5).len(), api.counters().status(429)), (5, 0));
}
