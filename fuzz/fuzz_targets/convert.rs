//! Conversion: any bytes are refused for good, or go to the envelope's recipients alone, with no
//! line break in a header.
#![no_main]

use bird_relay::config::Config;
use bird_relay::convert::{SignedMail, convert};
use bird_relay::mail::Envelope;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut config = Config::default();
    if data.len() % 2 == 1 {
        config.mail.signed = SignedMail::Strip;
        config.listener[0].charset = Some("shift_jis".into());
    }
    let rcpt_to = vec!["a@example.org".to_owned(), "b@example.org".to_owned()];
    let envelope = Envelope::new("app@example.com".into(), rcpt_to);
    match convert(&envelope, data, &config.rules(config.listener.first(), None)) {
        Err(rejection) => assert!((500..600).contains(&rejection.code)),
        Ok(converted) => {
            let [version] = &converted.versions[..] else { panic!("no rule divides it") };
            let mut reached: Vec<_> =
                version.recipients.iter().map(|r| r.mailbox.email.to_lowercase()).collect();
            reached.sort();
            assert_eq!(reached, envelope.rcpt_to);
            let subject = &converted.content.subject;
            assert!((1..=998).contains(&subject.chars().count()));
            assert!(version.headers.len() <= 25);
            let values = version.headers.iter().flat_map(|(name, value)| [name, value]);
            assert!(values.chain([subject]).all(|text| !text.contains(['\r', '\n'])));
        }
    }
});
