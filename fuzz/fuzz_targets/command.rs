//! The command parser and the dialogue around it: no panic, only well-formed replies, and the
//! same ones however the input is cut.
#![no_main]

use bird_relay::convert::{MailRules, resolve_recipient};
use bird_relay::smtp::{Event, Offer, Reply, Session, SessionPolicy, StartTls};

#[derive(Default)]
struct Open(Vec<u8>);

impl SessionPolicy for Open {
    fn refresh(&mut self) {}

    fn offer(&self) -> Offer<'_> {
        Offer {
            hostname: "relay",
            start_tls: StartTls::Offered,
            passwords_allowed: true,
            has_logins: true,
            logged_in: false,
            bare_lf_ends_data: false,
            max_message_size: 100,
            max_recipients: 3,
            max_errors: 20,
        }
    }

    fn sender(&mut self, _size: u64) -> Result<(), Reply> {
        Ok(())
    }

    fn recipient(&mut self, _mail_from: &str, address: &str) -> Result<usize, Reply> {
        assert!(!address.is_empty() && !address.contains(char::is_control));
        let resolved = resolve_recipient(address, &MailRules::default());
        resolved.map(|all| all.len()).map_err(|no| Reply::new(no.code, no.status, no.reason))
    }

    fn message(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

fn replies(input: &[u8], piece_size: usize) -> Vec<u8> {
    let (mut session, mut policy) = (Session::default(), Open::default());
    for mut piece in input.chunks(piece_size) {
        while !piece.is_empty() {
            let text = match session.advance(&mut piece, &mut policy) {
                None => continue,
                Some(Event::Message(envelope)) => format!("{envelope:?} {:?}", policy.0),
                Some(Event::Login(login)) => String::from_utf8_lossy(&login.name).into_owned(),
                Some(Event::TooLarge) => String::new(),
                Some(Event::StartTls | Event::Close(_)) => return session.output,
            };
            policy.0.clear();
            session.answer(&Reply::new(250, "2.0.0", text));
        }
    }
    session.output
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let output = replies(input, usize::MAX);
    assert_eq!(output, replies(input, 1 + input.len() % 7));
    for line in output.split_inclusive(|&byte| byte == b'\n') {
        let text = line.strip_suffix(b"\r\n").expect("a reply ends in CRLF");
        assert!(line.len() <= 512 && text.iter().all(|byte| (b' '..=b'~').contains(byte)));
        assert!(text[..3].iter().all(u8::is_ascii_digit) && b" -".contains(&text[3]));
    }
});
