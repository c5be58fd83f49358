//! In a cluster, each account has its own ledger in Redis.

use crate::support::Redis;
use crate::*;

#[test]
fn two_relays_share_each_accounts_quota_apart_also_that_of_one_added_by_a_reload() {
    let [us, eu] = [4, 6].map(|quota| Sandbox::start(&format!("--quota {quota} --window 3600")));
    let (office, redis) = (Host::start(), Redis::start());
    let cluster = |name| {
        format!("[cluster]\nredis_url = {:?}\nname = '{name}'\ntimeout = '60s'\n", redis.url())
    };
    let all = |name| three_lanes(&eu, &office) + &cluster(name);
    let a = Relay::configure(&us.url, &all("a")).file("eu.key", EU_KEY).start();
    let mut b = Relay::configure(&us.url, &cluster("b")).file("eu.key", EU_KEY).start();
    [&a, &b].iter().for_each(|relay| drop(relay.wait_for_log(&["joined the cluster"])));
    reload(&mut b, &all("b"));
    let [ledger] = &redis.keys("*:upstream:eu:*:ledger")[..] else { panic!("not one ledger") };
    eventually("b to join it", || redis.cli(&["HGET", ledger, "value"]).contains("\"name\":\"b\""));

    let taken = |to| {
        let send = |n: &usize| [&a, &b][n % 2].send(&Mail::new("a").to(&[to])).code == 250;
        (0..10).filter(send).count()
    };
    assert_eq!([US, EU, OFFICE].map(taken), [4, 6, 10]);
    assert_eq!(
        [&us, &eu].map(|api| (api.counters().messages, api.counters().status(429))),
        [(4, 0), (6, 0)]
    );

    // The host has its part of this, which a retry at the other relay must not repeat.
    let mail = Mail::new("split").to(&[EU, OFFICE]);
    a.send(&mail).expect("452");
    office.wait_for(11);
    b.send(&mail).expect("451 4.4.0");
    assert_eq!(office.taken().len(), 11);
    assert_eq!(b.log_lines(&["Redis is unavailable"]), [""; 0]);
}
