//! Puts a [`Status`] into words, the same for the terminal and the page.

use bytesize::ByteSize;

use super::brakes::{Deferring, Quarantined};
use super::format::{counted, span};
use super::status::{DroppedLines, Peer, Spool, Status};
use crate::rules::Runaway;

/// These four are the thresholds of config/alerts.yml.
const OLD_MAIL_SECONDS: u64 = 3600;
const FILLING_PERCENT: u64 = 80;
const FILLING_FLOORS: u64 = 4;
const RECENT_DROP_SECONDS: u64 = 3600;

/// As a shell must be given it.
fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-+:@".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Something that needs the operator. Commands in `advice` stand between backticks.
pub struct Concern {
    /// Mail is not moving.
    pub is_blocking: bool,
    pub what: String,
    pub advice: String,
}

impl Status {
    /// A command line that reaches this relay's spool.
    pub fn command(&self, words: &str) -> String {
        let sandbox = if self.sandbox { " --sandbox" } else { "" };
        let file = self.config_file.as_ref().map(|file| shell_word(&file.to_string_lossy()));
        let config = file.map(|file| format!(" --config {file}")).unwrap_or_default();
        let spool = self.spool_path.as_ref().map(|path| shell_word(&path.to_string_lossy()));
        let spool = spool.map(|path| format!("BIRD_RELAY_SPOOL__PATH={path} ")).unwrap_or_default();
        format!("`{spool}bird-relay {words}{sandbox}{config}`")
    }

    /// What the drain is doing, in a word. It is paused only if every upstream is.
    pub fn activity(&self) -> &'static str {
        let is_paused = self.upstreams.iter().all(|upstream| upstream.drain.paused);
        self.activity_of(is_paused, self.queue.pending)
    }

    pub fn concerns(&self) -> Vec<Concern> {
        let mut concerns = Vec::new();
        let mut add =
            |is_blocking, what, advice| concerns.push(Concern { is_blocking, what, advice });
        if !self.running {
            let advice = format!("Start its service, or run {}.", self.command("serve"));
            add(true, "The relay is not running, so nothing is taken or sent.".into(), advice);
        }
        self.pauses().into_iter().for_each(|(what, advice)| add(true, what, advice));
        let make_room = if self.spool.receipt_bytes > self.spool.max_bytes / 2 {
            "Most of it is receipts, which last up to 7 days. Raise spool.max_bytes and reload the relay."
        } else {
            "Free some space, delete mail, or raise the limit and reload the relay."
        };
        if let Some(reason) = &self.spool.full {
            add(true, format!("New mail is refused: {reason}."), make_room.into());
        } else if let Some(reason) = self.spool.filling() {
            add(false, format!("The spool is nearly full: {reason}."), make_room.into());
        }
        for principal in &self.spool.full_principals {
            let advice = format!(
                "Waiting, failed and quarantined mail all count; {} shows it. Delete some, or raise the limit \
                 and reload the relay.",
                self.command("queue list")
            );
            add(true, principal.describe(), advice);
        }
        let oldest = self.queue.oldest.as_ref();
        if let Some(oldest) = oldest.filter(|oldest| oldest.age_seconds > OLD_MAIL_SECONDS) {
            let show = self.command(&format!("queue show {}", oldest.id));
            let what = format!("The oldest mail has waited {}.", span(oldest.age_seconds));
            add(false, what, format!("{show} says what it waits for."));
        }
        let delays = self.upstreams.iter().flat_map(|upstream| self.delays(upstream));
        delays.for_each(|(what, advice)| add(false, what, advice));
        for Quarantined { rule, requests } in &self.quarantine {
            let by =
                rule.as_ref().map_or("the operator".into(), |it| format!("the limit of {it:?}"));
            let rule = rule.iter().map(|rule| format!(" --rule {}", shell_word(rule)));
            let filter = format!("--state quarantined{}", String::from_iter(rule));
            let advice = format!(
                "It stays until you decide. {} shows it; `queue release` and `queue delete` take \
                 the same filters.",
                self.command(&format!("queue list {filter}"))
            );
            add(false, format!("{} quarantined by {by}.", counted(*requests, "request")), advice);
        }
        for Deferring { rule, whose, messages, seconds_ago } in &self.deferring {
            let (messages, ago) = (counted(*messages, "message"), span(*seconds_ago));
            let what = format!(
                "The limit of {rule:?} has deferred {messages}, last of {whose}, {ago} ago."
            );
            let advice = "Their clients still have them. If a program is in a loop, stop it; else \
                          raise the limit and reload the relay.";
            add(false, what, advice.into());
        }
        for Runaway { from, to, submitter, messages } in &self.runaways {
            let messages = counted(*messages, "message");
            let what = format!("{from} ({submitter}) has sent {to} {messages} in the last hour.");
            let advice = "If a program is in a loop, stop it. A `[[rule]]` with a `limit` brakes \
                          such a sender and no other.";
            add(false, what, advice.into());
        }
        if let Some(fault) = &self.reload_fault {
            let advice = format!(
                "The old configuration is in use, and a restart may fail. Run {}, then reload.",
                self.command("check")
            );
            add(false, format!("The last reload failed: {}.", fault.replace('\n', "; ")), advice);
        }
        if !self.restart_for.is_empty() {
            let what = format!("A restart is needed for: {}.", self.restart_for.join(", "));
            let advice = "The rest of the file is in use. Restart the relay, or undo the change \
                          and reload the relay.";
            add(false, what, advice.into());
        }
        let of_folders = self.pickup.iter().flat_map(|folder| folder.concerns());
        of_folders.for_each(|(what, advice)| add(false, what, advice));
        self.history.concerns().for_each(|(what, advice)| add(false, what, advice));
        if let Some(what) = self.dropped_lines.recent() {
            let advice = "Mail is not affected. See to whatever reads the relay's output, or to \
                          the disk that it goes to.";
            add(false, what, advice.into());
        }
        if let Some(fault) = self.cluster.as_ref().and_then(|cluster| cluster.fault.as_ref()) {
            let advice = "This relay goes on with its own ledger and receipts, and rejoins by \
                          itself. New mail under `hold` waits up to 45 s for that; later, a client \
                          that fails over may cause a duplicate.";
            add(false, format!("Redis is unavailable: {fault}."), advice.into());
        }
        for peer in self.cluster.iter().flat_map(|cluster| &cluster.absent) {
            let (backlog, seen) = (counted(peer.backlog, "request"), peer.presence());
            let what = format!("The relay {} is gone with {backlog} waiting ({seen}).", peer.name);
            add(false, what, "Only that relay can send this mail. Start it again.".into());
        }
        for (state, count, what) in [
            ("failed", self.queue.failed, "failed"),
            ("parked", self.queue.parked, "parked, which Bird may already have"),
        ] {
            let list = self.command(&format!("queue list --state {state}"));
            if count > 0 {
                let what = format!("{} {what}.", counted(count, "request"));
                add(false, what, format!("{list} shows why. Then retry or delete."));
            }
        }
        concerns
    }
}

impl DroppedLines {
    fn recent(&self) -> Option<String> {
        let ago = self.latest_seconds_ago.filter(|ago| *ago < RECENT_DROP_SECONDS)?;
        let streams = [(self.stderr, "the log"), (self.stdout, "standard output")].into_iter();
        let losses: Vec<_> = streams
            .filter(|(lines, _)| *lines > 0)
            .map(|(lines, stream)| format!("{} of {stream}", counted(lines, "line")))
            .collect();
        Some(format!(
            "The relay has dropped {}, the latest {} ago.",
            losses.join(" and "),
            span(ago)
        ))
    }
}

impl Spool {
    /// What counts towards `max_bytes`.
    pub fn counted_bytes(&self) -> u64 {
        self.bytes + self.receipt_bytes
    }

    /// The limit that is near.
    fn filling(&self) -> Option<String> {
        let loads = [
            ("bytes", self.counted_bytes(), self.max_bytes),
            ("messages", self.messages, self.max_messages),
        ];
        for (key, load, max) in loads {
            let (hundredfold, max) = (u128::from(load) * 100, u128::from(max));
            if hundredfold > max * u128::from(FILLING_PERCENT) {
                return Some(format!("{}% of spool.max_{key}", hundredfold / max.max(1)));
            }
        }
        let [free, floor] = [self.free_bytes, self.min_free_bytes].map(ByteSize);
        (self.free_bytes < self.min_free_bytes.saturating_mul(FILLING_FLOORS))
            .then(|| format!("{free} free on disk, and spool.min_free is {floor}"))
    }

    pub fn usage(&self) -> String {
        let [bytes, max, free] =
            [self.counted_bytes(), self.max_bytes, self.free_bytes].map(ByteSize);
        let contents = super::principals::contents(self.messages, self.receipts);
        format!("{contents}, {bytes} of {max}; {free} free on disk")
    }
}

impl Peer {
    pub fn presence(&self) -> String {
        match self.is_self {
            true => "this relay".into(),
            false => format!("seen {} ago", span(self.seen_seconds_ago)),
        }
    }
}
