//! Clients that go on through crashes and remember what they were told, and the audit of what the
//! upstreams got against that.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::support::{Mail, Message, Smtp, Taken};
use crate::{sized, text_of};

/// Bird refuses this recipient until the end, so failed mail lies among the sent in each segment.
pub const STUCK: &str = "stuck@example.org";

/// Mail for these goes to a second account and to an SMTP host.
pub const EU: &str = "eva@eu.example";
pub const OFFICE: &str = "olaf@office.example";

struct Letter {
    mail: Mail,
    size: usize,
    /// Told 250, or 452 and "kept".
    acknowledged: bool,
    /// Submissions that got no reply. Each may have left a copy that its client cannot know of.
    unanswered: usize,
}

#[derive(Default)]
pub struct Traffic {
    letters: Mutex<Vec<Letter>>,
    /// Letters whose clients will send them again.
    retries: Mutex<Vec<usize>>,
}

#[derive(Debug, Default)]
pub struct Audit {
    pub acknowledged: usize,
    pub unanswered: usize,
    /// Sent again by a client that had no reply, and so delivered again.
    pub repeated_by_clients: usize,
    /// Messages that the SMTP host took, and how many of those were logged duplicates.
    pub by_smtp: usize,
    pub repeated_by_smtp: usize,
}

fn subject(number: usize) -> String {
    format!("letter {number}")
}

impl Traffic {
    fn next_letter(&self) -> (usize, Mail) {
        let retry = fastrand::bool().then(|| self.retries.lock().pop()).flatten();
        let mut letters = self.letters.lock();
        let number = retry.unwrap_or(letters.len());
        if retry.is_none() {
            let size = [200, 200, 200, 200, 4_000, 4_000, 20_000, 100_000][fastrand::usize(..8)];
            let mut mail = sized(&subject(number), size);
            match number % 25 {
                0 => mail = sized(&subject(number), size).to(&[STUCK]),
                // Blind recipients, who get a request each.
                1 => mail = mail.envelope_to(&["a@example.org", "b@example.org", "c@example.org"]),
                2..7 => mail = mail.to(&[EU]),
                7..12 => mail = mail.to(&[OFFICE]),
                12..15 => mail = mail.to(&["a@example.org", EU, OFFICE]),
                _ => {}
            }
            letters.push(Letter { mail, size, acknowledged: false, unanswered: 0 });
        }
        (number, letters[number].mail.clone())
    }

    /// One client, until the relay goes or `stop` is set.
    pub fn send(&self, address: SocketAddr, stop: &AtomicBool) {
        let Ok(mut smtp) = Smtp::try_open(address) else { return };
        while !stop.load(SeqCst) {
            let (number, mail) = self.next_letter();
            let reply = smtp.try_send(&mail);
            let letter = &mut self.letters.lock()[number];
            match &reply {
                Ok(reply) if reply.code == 250 => {
                    letter.acknowledged = true;
                    continue;
                }
                Ok(reply) if reply.text.contains("; kept as") => letter.acknowledged = true,
                Ok(reply) if reply.code == 554 && mail.to == [STUCK] => continue,
                Ok(reply) => assert!(reply.text.ends_with("not kept"), "{reply:?}"),
                Err(_) => letter.unanswered += 1,
            }
            // Some clients retry, and some never do.
            self.retries.lock().extend((number % 3 > 0).then_some(number));
            if reply.is_err() {
                return;
            }
        }
    }

    pub fn acknowledged(&self) -> usize {
        self.letters.lock().iter().filter(|letter| letter.acknowledged).count()
    }

    /// Once the spool is empty: `sent` is all that each account got, `taken` all that the host got, and
    /// `warnings` the log's lines about possible duplicates.
    pub fn audit(
        &self,
        sent: &[Vec<Message>; 2],
        taken: &[Taken],
        warnings: &str,
        audit: &mut Audit,
    ) {
        let letters = self.letters.lock();
        let mut copies = HashMap::<(usize, &str), HashSet<String>>::new();
        for message in taken {
            let (name, id) = (message.subject(), message.queue_id());
            let number: usize = name["letter ".len()..].parse().unwrap();
            assert!(message.message() == letters[number].mail.bytes(), "{name} ({id}) has changed");
            assert_eq!(message.recipients, [OFFICE]);
            let is_repeat = !copies.entry((number, OFFICE)).or_default().insert(id.clone());
            assert!(
                !is_repeat || warnings.contains(&id),
                "{name} ({id}) was sent twice with no word"
            );
            audit.by_smtp += 1;
            audit.repeated_by_smtp += usize::from(is_repeat);
        }
        let to_eu = sent[1].iter().map(|message| (message, true));
        for (message, is_eu) in sent[0].iter().map(|message| (message, false)).chain(to_eu) {
            let (name, id) = (message.subject(), message.queue_id());
            let number: usize = name["letter ".len()..].parse().unwrap();
            let text = text_of(name, letters[number].size);
            assert!(message.text().lines().eq(text.lines()), "{name} ({id}) has changed");
            for to in message.recipients() {
                assert!(letters[number].mail.to.iter().any(|own| own == to), "{name} went to {to}");
                let first = copies.entry((number, to)).or_default().insert(id.into());
                assert!(to != OFFICE && (to == EU) == is_eu, "{name} went the wrong way to {to}");
                assert!(first, "{name} ({id}) was sent twice");
            }
        }
        for (number, Letter { mail, acknowledged, unanswered, .. }) in letters.iter().enumerate() {
            let least = usize::from(*acknowledged);
            let ids = |to: &String| copies.get(&(number, to.as_str())).cloned().unwrap_or_default();
            for ids in mail.to.iter().map(ids) {
                assert!(ids.len() >= least, "letter {number} was lost");
                assert!(ids.len() <= least + unanswered, "letter {number} was doubled: {ids:?}");
            }
            audit.acknowledged += least;
            audit.unanswered += unanswered;
            audit.repeated_by_clients += usize::from(ids(&mail.to[0]).len() > 1);
        }
    }
}
