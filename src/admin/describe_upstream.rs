//! Puts the state of each upstream into words, the same for the terminal and the page.

use super::forecast::ASSUMED_BATCHES;
use super::format::{counted, figure, span};
use super::status::Status;
use super::upstreams::{Pause, Policy, Upstream};

/// What is wrong, and what to do about it.
type Complaint = (String, String);

impl Status {
    pub fn activity_of(&self, is_paused: bool, pending: u64) -> &'static str {
        match (is_paused, self.running, pending) {
            (true, ..) => "paused",
            (_, false, _) => "stopped",
            (.., 0) => "idle",
            _ => "running",
        }
    }

    /// A `queue` command for this upstream alone.
    pub fn command_for(&self, upstream: &Upstream, words: &str) -> String {
        match self.sole_upstream() {
            Some(_) => self.command(words),
            None => self.command(&format!("{words} --upstream {}", upstream.name)),
        }
    }

    /// Such as ` for eu`, where there are several.
    fn whose(&self, upstream: &Upstream) -> String {
        self.sole_upstream().map_or(format!(" for {}", upstream.name), |_| String::new())
    }

    pub fn is_all_paused_by_operator(&self) -> bool {
        self.upstreams.iter().all(|upstream| upstream.drain.cause == Some(Pause::Operator))
    }

    pub(super) fn pauses(&self) -> Vec<Complaint> {
        if self.is_all_paused_by_operator() {
            let advice = format!("Mail is kept. {} lets it go.", self.command("queue resume"));
            return vec![("The drain is paused by the operator.".into(), advice)];
        }
        self.upstreams.iter().filter_map(|upstream| self.pause(upstream)).collect()
    }

    fn pause(&self, upstream: &Upstream) -> Option<Complaint> {
        let (drain, route) = (&upstream.drain, upstream.route());
        let (cause, reason) = (drain.cause?, drain.reason.as_ref()?.trim_end_matches('.'));
        let since = drain.paused_for_seconds.map(|s| format!(" for {}", span(s)));
        let (since, title) = (since.unwrap_or_default(), route.title());
        let next = match drain.next_try_in_seconds {
            Some(seconds @ 1..) => format!("The next try is in {}", span(seconds)),
            _ if upstream.pending == 0 => "The next message will be the next try".into(),
            _ => "It is trying now".into(),
        };
        let the_drain = format!("The drain{}", self.whose(upstream));
        let command = |words| self.command_for(upstream, words);
        let flush = command("queue flush");
        let suspects = match route.is_smtp() {
            true => "the host's url, its certificate and the login",
            false => {
                "the API key, its scope, the wallet and the region; a new key in its file is used at once"
            }
        };
        Some(match cause {
            Pause::Operator => (
                format!("{the_drain} is paused by the operator."),
                format!("Mail is kept. {} lets it go.", command("queue resume")),
            ),
            Pause::Account => (
                format!("{the_drain} has been paused{since}: {reason}."),
                format!("Mail is kept. Check {suspects}. {next}; {flush} tries at once."),
            ),
            Pause::Outage => (
                format!("{the_drain} has been paused{since}, as {title} is unavailable: {reason}."),
                format!("Mail is kept. {next}; {flush} tries at once."),
            ),
            Pause::Throttled => {
                (format!("{the_drain} is paused: {reason}."), format!("Mail is kept. {next}."))
            }
            Pause::Removed => (
                format!(
                    "{} for {title} cannot leave: {reason}.",
                    counted(upstream.pending, "request")
                ),
                format!(
                    "That mail goes to no other upstream. Configure one of this name and kind, and \
                     reload the relay; {} shows the mail.",
                    command("queue list")
                ),
            ),
        })
    }

    /// What holds up some of its mail.
    pub(super) fn delays(&self, upstream: &Upstream) -> Vec<Complaint> {
        let Upstream { postponed, drain, batching, .. } = upstream;
        let (route, whose, mut found) = (upstream.route(), self.whose(upstream), Vec::new());
        let flush = self.command_for(upstream, "queue flush");
        // For an SMTP host to defer some mail is nothing unusual.
        if *postponed > 0 && !route.is_smtp() {
            let (title, requests) = (route.title(), counted(*postponed, "request"));
            let advice = format!(
                "Other mail goes on. {} shows why: a cap, or a pool or tag to correct. {flush} \
                 tries at once.",
                self.command_for(upstream, "queue list")
            );
            found.push((format!("{title} will not take {requests} for now."), advice));
        }
        let life = self.spool.expire_after_seconds;
        if let Some(needed) = drain.drained_in_seconds.filter(|needed| *needed > life) {
            let (needed, life) = (span(needed), span(life));
            let what =
                format!("The backlog{whose} needs about {needed}, but mail expires after {life}.");
            let key = if route.is_default() { "`api.batch`" } else { "its `batch`" };
            let batches = if batching.enabled { String::new() } else { format!("turn on {key}, ") };
            let advice = format!(
                "What expires is kept as failed. To avoid that, {batches}raise \
                 `spool.expire_after`, or ask Bird for a larger quota."
            );
            found.push((what, advice));
        }
        if let Some(reason) = &batching.unavailable {
            let advice = format!(
                "Mail goes singly. The relay tries a batch again within the hour, or after {flush}."
            );
            found.push((format!("Batches are unavailable{whose}: {reason}."), advice));
        }
        found
    }

    /// When its backlog will be gone.
    pub fn outlook(&self, upstream: &Upstream) -> String {
        let wait = match (self.running, upstream.drain.paused) {
            (_, true) => " after the drain resumes",
            (false, _) => " after the relay starts",
            _ => "",
        };
        match upstream.drain.drained_in_seconds {
            _ if upstream.pending == 0 => "nothing is waiting".into(),
            _ if upstream.drain.cause == Some(Pause::Removed) => {
                "when it is configured again".into()
            }
            _ if upstream.route().is_smtp() => "when the host takes it".into(),
            _ if upstream.pending == upstream.postponed => "when Bird takes it".into(),
            Some(seconds) if wait.is_empty() => format!("in about {}", span(seconds)),
            Some(seconds) => format!("about {}{wait}", span(seconds)),
            None => "unknown until Bird names its limit".into(),
        }
    }

    pub fn batching_advice(&self) -> Vec<String> {
        let advice = |upstream: &Upstream| {
            let batched = span(upstream.batching.would_drain_in_seconds?);
            let single = span(upstream.drain.drained_in_seconds?);
            let basis = match upstream.batching.limit_assumed {
                true => format!(", if your plan allows {ASSUMED_BATCHES} batches a window"),
                false => String::new(),
            };
            let table = match upstream.route().is_default() {
                true => "under `[api]`".into(),
                false => format!("for the upstream {}", upstream.name),
            };
            Some(format!(
                "With `batch = true` {table}, this backlog would take about {batched} instead of \
                 {single}{basis}."
            ))
        };
        self.upstreams.iter().filter_map(advice).collect()
    }
}

impl Policy {
    /// As in `100 per 1m`.
    pub fn allowance(&self) -> Option<String> {
        let window = self.window_seconds.map(|s| format!(" per {}", span(s)));
        Some(figure(self.limit?) + &window.unwrap_or_default())
    }

    pub fn standing(&self) -> String {
        let reading = self.remaining.map_or("no reading in this window".into(), |left| {
            format!(
                "{} left, resets in {}",
                figure(left),
                span(self.resets_in_seconds.unwrap_or(0))
            )
        });
        reading + &self.allowance().map(|limit| format!(" (limit {limit})")).unwrap_or_default()
    }
}
