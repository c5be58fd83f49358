//! Batches are all or nothing, on a policy of their own.

use crate::*;

#[test]
fn a_batch_costs_one_unit_of_its_own_policy_and_answers_in_order() {
    let api = Sandbox::start("--quota 1 --batch-quota 1");
    let mails: Vec<_> = (0..100).map(|n| mail(json!({"subject": n.to_string()}))).collect();
    let answer = batch(&api, &mails);
    assert_eq!(answer.status, 202);
    assert_eq!(answer.header("ratelimit-policy"), Some("\"email_batch\";q=1;w=60"));
    let kept = api.messages();
    assert_eq!(kept.len(), 100);
    for (n, kept) in kept.iter().enumerate() {
        let item = json!({"id": kept.id, "status": "accepted", "category": "transactional"});
        assert_eq!(answer.body["data"][n], item);
        assert!(kept.batch && kept.request == mails[n]);
    }
    assert_eq!(batch(&api, &mails).status, 429);
    assert_eq!(send(&api, &hello()).status, 202);
}

#[test]
fn one_bad_item_refuses_all_and_is_named_only_on_request() {
    let api = Sandbox::start("");
    let mut mails = vec![hello(); 20];
    mails[17] = mail(json!({"to": [{"email": "nobody"}]}));
    assert_eq!(batch(&api, &mails).params(), ["to[0].email"]);
    api.set(json!({"batch_index": true}));
    assert_eq!(batch(&api, &mails).params(), ["messages[17].to[0].email"]);
    let unverified = [hello(), mail(json!({"from": "a@unverified.example.com"}))];
    assert_eq!(batch(&api, &unverified).body["error"]["param"], "messages[1].from.email");
    assert_eq!(api.counters().messages, 0);
}

#[test]
fn a_batch_has_1_to_100_items() {
    let api = Sandbox::start("");
    assert_eq!(batch(&api, &[]).params(), ["messages"]);
    assert_eq!(batch(&api, &vec![hello(); 101]).params(), ["messages"]);
}

#[test]
fn the_endpoint_can_be_taken_away() {
    let api = Sandbox::start("");
    api.set(json!({"batch_unavailable": true}));
    assert_eq!(batch(&api, &[hello()]).status, 404);
    assert_eq!(send(&api, &hello()).status, 202);
}
