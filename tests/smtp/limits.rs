//! The limits on sizes, counts and times.

use crate::support::{Mail, Smtp, eventually, ms};
use crate::{begin_data, expect_hang_up, start};

#[test]
fn the_size_limit_is_advertised_and_exact() {
    let (api, relay) = start("[limits]\nmax_message_size = 1000");
    let mut smtp = relay.smtp();
    smtp.command("EHLO client").containing("SIZE 1000\n");
    smtp.command("MAIL FROM:<> SIZE=1001").expect("552 5.3.4").containing("1000");
    smtp.command("MAIL FROM:<> SIZE=99999999999999999999").expect("552 5.3.4");
    for (size, reply) in [(1001, "552 5.3.4"), (1000, "250")] {
        begin_data(&mut smtp);
        smtp.write(format!("Subject: {size}\r\n\r\n..{}\r\n.\r\n", "x".repeat(size - 20)));
        smtp.reply().expect(reply);
    }
    api.wait_for(1);
    assert_eq!(api.subjects(), ["1000"]);
}

#[test]
fn the_recipient_after_the_thousandth_is_deferred() {
    let (api, relay) = start("");
    let mut smtp = relay.smtp();
    let addresses: Vec<_> = (0..1050).map(|n| format!("r{n}@example.org")).collect();
    smtp.command("MAIL FROM:<app@example.com>").expect("250");
    for (index, address) in addresses.iter().enumerate() {
        let reply = if index < 1000 { "250" } else { "452 4.5.3" };
        smtp.command(&format!("RCPT TO:<{address}>")).expect(reply);
    }
    smtp.command("DATA").expect("354");
    smtp.command(&format!("To: {}\r\n\r\n.", addresses.join(",\r\n "))).expect("250");
    eventually("all recipients", || api.counters().recipients == 1000);
}

#[test]
fn an_alias_counts_as_its_members() {
    let (_api, relay) =
        start("limits.max_recipients = 3\nmail.aliases.team = ['a@example.org', 'b@example.org']");
    relay.smtp().transcript(
        "C: MAIL FROM:<app@example.com>
         S: 250
         C: RCPT TO:<team>
         S: 250
         C: RCPT TO:<c@example.org>
         S: 250
         C: RCPT TO:<d@example.org>
         S: 452 4.5.3",
    );
}

#[test]
fn too_many_errors_since_the_last_message_end_the_session() {
    let (_api, relay) = start("[limits]\nmax_errors = 3");
    let mut smtp = relay.smtp();
    smtp.transcript("C: a\nS: 500\nC: b\nS: 500");
    smtp.send(&Mail::new("between")).expect("250");
    smtp.transcript("C: a\nS: 500\nC: DATA\nS: 503\nC: c\nS: 500\nS: 421 4.7.0");
    expect_hang_up(&mut smtp);
}

#[test]
fn connections_are_limited_in_all_and_by_address() {
    for (key, refusal) in [("", "421 4.3.2"), ("_per_address", "421 4.7.0")] {
        let (_api, relay) = start(&format!("[limits]\nmax_connections{key} = 2"));
        let (_first, second) = (relay.smtp(), relay.smtp());
        let mut third = Smtp::connect(relay.address());
        third.reply().expect(refusal);
        expect_hang_up(&mut third);
        drop(second);
        eventually("a free place", || Smtp::try_open(relay.address()).is_ok());
    }
}

#[test]
fn an_idle_client_is_dismissed_wherever_it_stops() {
    let (_api, relay) = start("[limits]\nidle_timeout = '1s'");
    let in_data = "MAIL FROM:<a@example.com>\r\nRCPT TO:<b@example.org>\r\nDATA\r\ntext";
    let all = ["", "NOO", "AUTH LOGIN\r\n", in_data].map(|sent| {
        let mut smtp = Smtp::connect(relay.address());
        smtp.write(sent);
        smtp
    });
    for mut smtp in all {
        let last = std::iter::from_fn(|| smtp.try_reply().ok()).last().unwrap();
        last.expect("421 4.4.2 idle");
    }
}

#[test]
fn a_client_that_trickles_meets_the_total_limit() {
    let (_api, relay) = start("[limits]\ntotal_timeout = '2s'\nmax_message_size = 10");
    let in_data = "MAIL FROM:<a@example.com>\r\nRCPT TO:<b@example.org>\r\nDATA\r\n";
    for (opening, drop) in [("", "NOOP\r\n"), (in_data, "x"), ("", "MAIL FROM:<>\r\nRSET\r\n")] {
        let mut smtp = Smtp::connect(relay.address());
        smtp.write(opening);
        let mut socket = smtp.stream().try_clone().unwrap();
        let trickle = std::thread::spawn(move || {
            (0..2000).any(|_| {
                std::thread::sleep(ms(50));
                std::io::Write::write_all(&mut socket, drop.as_bytes()).is_err()
            })
        });
        let last = std::iter::from_fn(|| smtp.try_reply().ok()).last().unwrap();
        last.expect("421 4.4.2 too slow");
        assert!(trickle.join().unwrap());
    }
}
