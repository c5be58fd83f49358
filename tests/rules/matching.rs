//! Which mail each key of `when` matches.

use crate::support::user;
use crate::*;

#[test]
fn each_key_matches_what_it_names_and_all_must_hold() {
    let cases = [
        ("", true),
        ("user = 'shop'", true),
        ("user = ['crm', 's*']", true),
        ("user = 'Shop'", false),
        ("user = ''", false),
        ("listener = '127.0.0.1:2526'", true),
        ("listener = '*:2526'", true),
        ("listener = '*:2525'", false),
        ("client = '10.9.0.0/16'", true),
        ("client = ['::1', '10.9.0.7']", true),
        ("client = '::ffff:10.9.0.0/112'", true),
        ("client = '10.9.0.70'", false),
        ("from = 'APP@*'", true),
        ("from = 'new@corp.example'", false),
        ("from = 'bounces@example.com'", false),
        ("header.subject = 'GR\u{dc}N*'", true),
        ("header.Subject = 'gr\u{fc}n'", false),
        ("header.X-Tag = 'second'", true),
        ("header.X-Tag = '*', header.X-Absent = '*'", false),
        ("to = 'ann@corp.example'", true),
        ("to = 'team@corp.example'", false),
        ("to = 'bob@customer.example'", false),
        ("user = 'shop', client = '10.9.0.7', from = '*', to = '*@corp.example'", true),
        ("user = 'shop', client = '10.8.0.7'", false),
        ("user = []", false),
    ];
    let rules = cases
        .map(|(when, _)| format!("[[rule]]\nwhen = {{ {when} }}\nfrom = 'new@corp.example'\n"));
    let toml = format!(
        "mail.aliases.'team@corp.example' = ['{ANN}']\n[[listener]]\naddress = '127.0.0.1:2525'\n\
         [[listener]]\naddress = '127.0.0.1:2526'\n{}{}",
        user("shop", "secret"),
        rules.concat()
    );
    let mail = Mail::new("=?iso-8859-1?q?gr=FCne?=\r\n Welle")
        .from("bounces@example.com")
        .header("From", "App <app@example.com>")
        .header("X-Tag", "first\r\nX-Tag: second")
        .to(&[BOB])
        .envelope_to(&["team@corp.example"]);
    let flags = ["--user", "shop", "--listener", "2526", "--client", "10.9.0.7"];
    let report = converted(&toml, &mail, &flags);
    let matched = Vec::from_iter(report["rules"].as_array().unwrap().iter().map(|it| &it["name"]));
    for ((when, expected), number) in cases.into_iter().zip(1..) {
        assert_eq!(matched.contains(&&json!(format!("rule {number}"))), expected, "{when}");
    }
}

#[test]
fn a_session_is_known_by_its_verified_login_and_its_address() {
    let (_api, relay) = start(&format!(
        "auth = 'any'\n{}[[rule]]\nwhen = {{ user = '', client = '10.9.0.0/16' }}\nallowed_to = []",
        user("shop", "secret")
    ));
    let mail = Mail::new("order");
    client_at(&relay, "10.8.0.7").send(&mail).expect("250");
    client_at(&relay, "10.9.0.7").send(&mail).expect("550");
    for (name, reply) in [("shop", "250"), ("made-up", "550")] {
        let mut client = client_at(&relay, "10.9.0.7");
        client.login(name, "secret").expect("235");
        client.send(&mail).expect(reply);
    }
}
