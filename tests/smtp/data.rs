//! Where DATA ends, and what is taken out of it.

use crate::support::Mail;
use crate::{begin_data, large_message, start};

#[test]
fn no_look_alike_ends_data() {
    let (api, relay) = start("");
    let mut smtp = relay.smtp();
    let endings = ["\n.\n", "\n.\r\n", "\r\n.\n", "\r.\r", "\r\n.\r\r\n"];
    for ending in endings {
        begin_data(&mut smtp);
        smtp.write(format!(
            "Subject: outer\r\n\r\ntext{ending}MAIL FROM:<a@example.com>\r\n\
             RCPT TO:<hidden@example.org>\r\nDATA\r\nSubject: inner\r\n\r\nmore\r\n.\r\n"
        ));
        smtp.transcript("S: 250\nC: VRFY in-step\nS: 252");
    }
    for message in api.wait_for(endings.len()) {
        assert_eq!((message.subject(), message.recipients()), ("outer", vec!["alice@example.org"]));
        assert!(message.text().contains("RCPT TO:<hidden@example.org>"));
    }
}

#[test]
fn a_bare_lf_ending_needs_the_opt_in_and_the_log_says_so() {
    let (api, relay) = start("[[listener]]\n[[listener]]\nallow_bare_lf_end = true");
    let mut strict = relay.smtp();
    begin_data(&mut strict);
    strict.write("Subject: strict\n\ntext\n.\n");
    drop(strict);
    relay.wait_for_log(&["allow_bare_lf_end"]);

    let mut lenient = crate::support::Smtp::open(relay.listeners[1]);
    begin_data(&mut lenient);
    lenient.write("Subject: lenient\n\ntext\n.\n");
    lenient.reply().expect("250");
    api.wait_for(1);
    assert_eq!(api.subjects(), ["lenient"]);
}

#[test]
fn stuffed_dots_are_removed_and_an_empty_message_goes_through() {
    let (api, relay) = start("");
    let mut smtp = relay.smtp();
    smtp.send(&Mail::new("dots").body(".\r\n..two\r\n.end\r\n")).expect("250");
    let text = api.wait_for_subject("dots").text().to_owned();
    assert_eq!(text.lines().collect::<Vec<_>>(), [".", "..two", ".end"]);
    begin_data(&mut smtp);
    smtp.command(".").expect("250");
    api.wait_for(2);
}

#[test]
fn a_message_that_is_cut_off_is_not_sent() {
    let (api, relay) = start("");
    let mut smtp = relay.smtp();
    begin_data(&mut smtp);
    smtp.write("Subject: cut\r\n\r\ntext\r\n.");
    smtp.stream().shutdown(std::net::Shutdown::Write).unwrap();
    crate::expect_hang_up(&mut smtp);
    relay.send(&Mail::new("whole")).expect("250");
    api.wait_for(1);
    assert_eq!(api.subjects(), ["whole"]);
}

#[test]
fn a_message_too_large_for_memory_arrives_whole() {
    let (api, relay) = start("");
    let mut smtp = relay.smtp();
    begin_data(&mut smtp);
    smtp.write(large_message(78 * 40_000));
    smtp.command(".").expect("250");
    assert!(api.wait_for(1)[0].attachment("data.bin") == Some(vec![0; 57 * 40_000]));
}

#[test]
fn after_a_bare_lf_dots_count_as_stuffed_until_a_single_one_shows_otherwise() {
    let (api, relay) = start("");
    let mut smtp = relay.smtp();
    for (subject, wire, lines) in [
        ("single first", "x\n.a\n..b\r\n..c", ["x", ".a", "..b", ".c"]),
        ("doubled", "x\n..a\n...b\r\n..c", ["x", ".a", "..b", ".c"]),
        ("doubled first", "x\n..a\n.b\n..c", ["x", ".a", ".b", "..c"]),
        ("single after CRLF", "x\r\n.a\n..b\n..c", ["x", "a", ".b", ".c"]),
    ] {
        begin_data(&mut smtp);
        smtp.write(format!("Subject: {subject}\r\n\r\n{wire}\r\n.\r\n"));
        smtp.reply().expect("250");
        assert_eq!(Vec::from_iter(api.wait_for_subject(subject).text().lines()), lines);
    }
}
