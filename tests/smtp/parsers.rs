//! The command parser, the DATA decoder and the session, without sockets.

use bird_relay::smtp::{Command, Decoder, Event, Offer, Reply, Session, SessionPolicy, StartTls};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn every_form_of_a_path_gives_its_address() {
    for (argument, address) in [
        (&b":<a@b.example>"[..], "a@b.example"),
        (b" : < a@b.example >", "a@b.example"),
        (b":a@b.example AUTH=<> SIZE=1", "a@b.example"),
        (b":<a@b.example>BODY=7BIT RET=HDRS", "a@b.example"),
        (b": J\xf6rg M. <a@b.example> smtputf8", "a@b.example"),
        (b":\"Doe, <J>\" <a@b.example>", "a@b.example"),
        (b":<Jo Doe <a@b.example>>", "a@b.example"),
        (b":<<a@b.example>>", "a@b.example"),
        (b":<@one.example,@two.example:a@b.example>", "a@b.example"),
        (br#":<"a \"> b"@b.example>"#, r#""a \"> b"@b.example"#),
        (br#": "a b"@b.example SIZE=1"#, r#""a b"@b.example"#),
        (b":<root>", "root"),
        (b":<>", ""),
        (b":", ""),
    ] {
        let line = [b"MAIL FROM", argument, b"\r\n"].concat();
        let parsed = Command::parse(&line);
        assert!(
            matches!(parsed, Ok(Command::Mail { from, .. }) if from == address),
            "{}",
            line.escape_ascii()
        );
    }
}

#[test]
fn a_path_that_is_unclear_is_refused() {
    let long = format!("RCPT TO:<{}@b.example>", "a".repeat(600));
    for (line, refusal) in [
        (&b"MAIL"[..], "501 5.5.4"),
        (b"MAIL TO:<a@b.example>", "501 5.5.4"),
        (b"MAIL FROM:<a@b.example", "501 5.1.7"),
        (b"MAIL FROM:<> SIZE=-1", "501 5.5.4"),
        (b"MAIL FROM:<> BODY=BINARYMIME", "501 5.5.4"),
        (b"MAIL FROM:<> REQUIRETLS", "555 5.5.4"),
        (b"RCPT TO:<a@b.example> <c@d.example>", "555 5.5.4"),
        (b"RCPT TO:a@b.example, c@d.example", "555 5.5.4"),
        (b"RCPT TO:<<a@b.example> <c@d.example>>", "501 5.1.3"),
        (b"RCPT TO:a@b.example, Cy <c@d.example>", "501 5.1.3"),
        (b"RCPT TO:<a\r@b.example>", "501 5.1.3"),
        (b"RCPT TO:<j\xf6rg@b.example>", "501 5.1.3"),
        (long.as_bytes(), "501 5.1.3"),
    ] {
        let reply = Command::parse(line).err().map(|reply| reply.to_string()).unwrap_or_default();
        assert!(reply.starts_with(refusal), "{} got {reply:?}", line.escape_ascii());
    }
}

/// The message, and how many bytes were taken if it ended.
fn decode<'a>(
    pieces: impl IntoIterator<Item = &'a [u8]>,
    lenient: bool,
) -> (Vec<u8>, Option<usize>) {
    let (mut decoder, mut message, mut taken) = (Decoder::new(lenient), Vec::new(), 0);
    for mut piece in pieces {
        taken += piece.len();
        if decoder.decode(&mut piece, &mut message) {
            return (message, Some(taken - piece.len()));
        }
    }
    (message, None)
}

#[test]
fn after_a_bare_lf_only_a_doubled_dot_is_taken_for_stuffing() {
    let (message, _) = decode([&b"a\n..smtplib\n.curl\n.\nb\r\n.\r\n"[..]], false);
    assert_eq!(message, b"a\n.smtplib\n.curl\n.\nb\r\n");
}

struct Lenient(Vec<u8>);

impl SessionPolicy for Lenient {
    fn refresh(&mut self) {}

    fn offer(&self) -> Offer<'_> {
        Offer {
            hostname: "relay",
            start_tls: StartTls::Unavailable,
            passwords_allowed: true,
            has_logins: true,
            logged_in: false,
            bare_lf_ends_data: false,
            max_message_size: 60,
            max_recipients: 2,
            max_errors: 10,
        }
    }

    fn sender(&mut self, _size: u64) -> Result<(), Reply> {
        Ok(())
    }

    fn recipient(&mut self, _mail_from: &str, _address: &str) -> Result<usize, Reply> {
        Ok(1)
    }

    fn message(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

/// All replies, with what the session handed over in between.
fn converse<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> String {
    let (mut session, mut policy) = (Session::default(), Lenient(Vec::new()));
    'input: for mut piece in pieces {
        while !piece.is_empty() {
            let event = match session.advance(&mut piece, &mut policy) {
                None => continue,
                Some(Event::Message(envelope)) => format!("{envelope:?} {:?}", policy.0),
                Some(Event::Login(login)) => format!("{:?} {:?}", login.name, login.password),
                Some(Event::TooLarge) => "too large".into(),
                Some(Event::StartTls | Event::Close(_)) => break 'input,
            };
            policy.0.clear();
            session.output.extend(event.bytes());
        }
    }
    String::from_utf8(session.output).unwrap()
}

fn tricky_data() -> impl Strategy<Value = Vec<u8>> {
    let piece = prop::sample::select(&["\r\n", "\r\n", "\r", "\n", ".", ".", "a"][..]);
    prop::collection::vec(piece, 0..24).prop_map(|pieces| pieces.concat().into_bytes())
}

fn dialogue() -> impl Strategy<Value = Vec<u8>> {
    const WORDS: &[&str] = &[
        "MAIL FROM:<a@b>\r\nRCPT TO:<c@d>\r\nDATA\r\n",
        "MAIL FROM: a@b SIZE=9\n",
        "RCPT TO:<e@f>\r\n",
        "\r\n.\r\n",
        "AUTH LOGIN\r\n",
        "YXBw\r\n",
        "RSET\r\n",
    ];
    let piece = prop_oneof![
        12 => prop::sample::select(WORDS).prop_map(|word| word.as_bytes().to_vec()),
        4 => tricky_data(),
        2 => prop::collection::vec(any::<u8>(), 0..8),
        1 => (4090..4100usize).prop_map(|length| vec![b'x'; length]),
    ];
    prop::collection::vec(piece, 0..12).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5321),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn data_ends_at_the_first_crlf_dot_crlf_and_nowhere_else(wire in tricky_data()) {
        let framed = [b"\r\n", &wire[..]].concat();
        let end = memchr::memmem::find(&framed, b"\r\n.\r\n").map(|at| at + 3);
        prop_assert_eq!(decode([&wire[..]], false).1, end);
    }

    #[test]
    fn what_a_client_stuffs_comes_back_unchanged(text in tricky_data()) {
        let text = String::from_utf8(text).unwrap() + "\r\n";
        let wire = format!("\n{text}").replace("\n.", "\n..")[1..].to_owned() + ".\r\n";
        prop_assert_eq!(decode([wire.as_bytes()], false), (text.into_bytes(), Some(wire.len())));
    }

    #[test]
    fn splitting_data_at_any_byte_changes_nothing(wire in tricky_data(), lenient: bool) {
        let whole = decode([&wire[..]], lenient);
        prop_assert_eq!(&decode(wire.chunks(1), lenient), &whole);
        for at in 0..wire.len() {
            prop_assert_eq!(&decode([&wire[..at], &wire[at..]], lenient), &whole);
        }
    }

    #[test]
    fn splitting_a_dialogue_at_any_byte_changes_nothing(wire in dialogue()) {
        let whole = converse([&wire[..]]);
        prop_assert_eq!(&converse(wire.chunks(1)), &whole);
        // Within a run of filler, one place is like the next.
        for at in (0..wire.len()).filter(|&at| !wire[at..].starts_with(&[b'x'; 16])) {
            prop_assert_eq!(&converse([&wire[..at], &wire[at..]]), &whole);
        }
    }
}
