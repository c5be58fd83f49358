//! Prometheus metrics, read from the relay at each scrape. No label holds anything from a message,
//! a client or a peer, so the number of series is bounded.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

use super::control::ControlService;
use super::counts::{Counts, FAILURE_KINDS};
use super::status::Status;
use super::upstreams::{Pause, Policy, Upstream, tightest_policies};
use crate::mail::Route;
use crate::process::Counters;
use crate::rules::Over;

/// Present from the start, as `increase` cannot see a series' first step.
const VERDICTS: [&str; 7] =
    ["accepted", "absorbed", "held", "deferred", "spool_full", "refused", "rejected"];
const PAUSES: [(&str, Pause); 4] = [
    ("operator", Pause::Operator),
    ("account", Pause::Account),
    ("outage", Pause::Outage),
    ("throttled", Pause::Throttled),
];

struct Metrics(Registry);

impl Metrics {
    /// A name that ends in `_total` is a counter's.
    fn labelled<'a, const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        series: impl IntoIterator<Item = ([&'a str; N], u64)>,
    ) -> prometheus::Result<()> {
        let (options, series) = (Opts::new(name, help).namespace("bird_relay"), series.into_iter());
        if name.ends_with("_total") {
            let family = CounterVec::new(options, &labels)?;
            series.for_each(|(of, n)| family.with_label_values(&of).inc_by(n as f64));
            self.0.register(Box::new(family))
        } else {
            let family = GaugeVec::new(options, &labels)?;
            series.for_each(|(of, n)| family.with_label_values(&of).set(n as f64));
            self.0.register(Box::new(family))
        }
    }

    fn family<'a>(
        &self,
        name: &str,
        help: &str,
        label: &str,
        series: impl IntoIterator<Item = (&'a str, u64)>,
    ) -> prometheus::Result<()> {
        self.labelled(name, help, [label], series.into_iter().map(|(of, n)| ([of], n)))
    }

    /// Left out if `value` is `None`.
    fn one(&self, name: &str, help: &str, value: impl Into<Option<u64>>) -> prometheus::Result<()> {
        self.labelled(name, help, [], value.into().map(|value| ([], value)))
    }
}

pub fn render(control: &ControlService, counters: &Counters) -> anyhow::Result<String> {
    let (status, metrics) = (control.status()?, Metrics(Registry::new()));
    let counts = control.counts.lock().clone();
    let mut verdicts = BTreeMap::from(VERDICTS.map(|verdict| (verdict, 0)));
    verdicts.extend(&counts.verdicts);
    metrics.family(
        "submissions_total",
        "Messages offered over SMTP or as files.",
        "verdict",
        verdicts,
    )?;
    let endpoints = [("send", counts.sends), ("batch", counts.batches)];
    metrics.family("api_calls_total", "Sends and batches made to Bird.", "endpoint", endpoints)?;
    metrics.family("build_info", "Always 1.", "version", [(status.version.as_str(), 1)])?;
    let load = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
    let sent_to_bird =
        counts.sent.iter().filter(|(route, _)| !route.is_smtp()).map(|(_, n)| n).sum();
    for (name, help, value) in [
        ("sent_total", "Requests that Bird accepted, singly or in a batch.", sent_to_bird),
        (
            "failed_total",
            "Requests that failed, expired or were parked.",
            counts.failed.values().sum(),
        ),
        ("api_throttled_total", "Calls answered with 429.", counts.throttled),
        ("api_ambiguous_total", "Calls with no clear answer.", counts.ambiguous),
        ("smtp_sessions", "Open SMTP connections.", load(&counters.open_sessions)),
        ("smtp_connections_total", "SMTP connections.", load(&counters.connections)),
        ("smtp_refused_total", "Connections turned away.", load(&counters.refused_connections)),
        ("smtp_failed_logins_total", "Logins that failed.", load(&counters.failed_logins)),
        ("reload_failed", "1 if the last reload failed.", status.reload_fault.is_some().into()),
    ] {
        metrics.one(name, help, value)?;
    }
    let dropped =
        [("stderr", status.dropped_lines.stderr), ("stdout", status.dropped_lines.stdout)];
    metrics.family("dropped_lines_total", "Lines that could not be printed.", "stream", dropped)?;
    metrics.one("uptime_seconds", "Time since the start.", status.uptime_seconds)?;
    rules(&metrics, control, &status)?;
    queue(&metrics, &status)?;
    deliveries(&metrics, &status, &counts)?;
    pickup(&metrics, &status)?;
    quota(&metrics, &status)?;
    upstreams(&metrics, &status.upstreams, &counts)?;
    cluster(&metrics, &status)?;
    Ok(TextEncoder::new().encode_to_string(&metrics.0.gather())?)
}

/// Each rule with a limit has its series from the start.
fn rules(metrics: &Metrics, control: &ControlService, status: &Status) -> prometheus::Result<()> {
    let config = control.engine.config.load();
    let at_zero = |over: Over| {
        let rules =
            config.rule.iter().filter(|it| it.limit.is_some_and(|limit| limit.over == over));
        BTreeMap::from_iter(rules.map(|rule| (rule.label(), 0)))
    };
    let (mut deferred, mut quarantined) = (at_zero(Over::Defer), at_zero(Over::Quarantine));
    let deferrals = control.counts.lock().deferrals.clone();
    deferred.extend(deferrals.into_iter().map(|(rule, it)| (rule, it.messages)));
    let by_rule = status.quarantine.iter();
    quarantined.extend(by_rule.map(|it| (it.rule.clone().unwrap_or_default(), it.requests)));
    for (name, help, series) in [
        ("rule_deferred_total", "Messages deferred by a rule's limit.", deferred),
        ("quarantined_requests", "Requests in quarantine, by the rule that did it.", quarantined),
    ] {
        metrics.family(name, help, "rule", series.iter().map(|(rule, n)| (rule.as_str(), *n)))?;
    }
    Ok(())
}

fn queue(metrics: &Metrics, status: &Status) -> prometheus::Result<()> {
    let Status { queue, drain, spool, batching, .. } = status;
    metrics.family("queue_requests", "Requests in the spool.", "state", queue.by_state())?;
    let pauses = PAUSES.map(|(name, cause)| (name, u64::from(drain.cause == Some(cause))));
    metrics.family(
        "drain_paused",
        "1 for the reason that the drain is paused.",
        "cause",
        pauses,
    )?;
    let help = "Time that the quota needs for the backlog.";
    metrics.one("drain_estimate_seconds", help, drain.drained_in_seconds)?;
    let age = queue.oldest.as_ref().map_or(0, |oldest| oldest.age_seconds);
    let full_principals = spool.full_principals.len() as u64;
    let singly = batching.unavailable.is_some();
    [
        ("queue_oldest_age_seconds", "Age of the oldest request that is pending.", age),
        ("batches_unavailable", "1 if batches are on, and Bird refuses them.", singly.into()),
        ("spool_messages", "Messages in the spool.", spool.messages),
        ("spool_max_messages", "The setting spool.max_messages.", spool.max_messages),
        ("spool_bytes", "Size of the messages in the spool.", spool.bytes),
        (
            "spool_receipt_bytes",
            "What receipts count towards spool.max_bytes.",
            spool.receipt_bytes,
        ),
        ("spool_max_bytes", "The setting spool.max_bytes.", spool.max_bytes),
        ("spool_free_bytes", "Free space on the spool's volume.", spool.free_bytes),
        ("spool_min_free_bytes", "The setting spool.min_free.", spool.min_free_bytes),
        ("spool_full", "1 if new mail is refused for lack of room.", spool.full.is_some().into()),
        ("spool_full_principals", "Principals refused for a limit of their own.", full_principals),
    ]
    .into_iter()
    .try_for_each(|(name, help, value)| metrics.one(name, help, value))
}

fn deliveries(metrics: &Metrics, status: &Status, counts: &Counts) -> prometheus::Result<()> {
    let failures =
        FAILURE_KINDS.map(|kind| (kind, counts.delivery_failures.get(kind).copied().unwrap_or(0)));
    metrics.family(
        "delivery_failures_total",
        "Recipients whose mail has failed.",
        "kind",
        failures,
    )?;
    metrics.one(
        "recipients_sent_total",
        "Recipients that an upstream has taken.",
        counts.recipients_sent,
    )?;
    let history = &status.history;
    let has_fault = history.fault.is_some() || history.recent_loss().is_some();
    metrics.one(
        "history_fault",
        "1 if the history cannot be written, or was lost today.",
        u64::from(has_fault),
    )?;
    metrics.one("history_bytes", "Size of the history's files.", history.bytes)
}

fn pickup(metrics: &Metrics, Status { pickup, .. }: &Status) -> prometheus::Result<()> {
    let files = [
        ("waiting", pickup.iter().map(|folder| folder.waiting).sum()),
        ("failed", pickup.iter().map(|folder| folder.failed).sum()),
    ];
    metrics.family("pickup_files", "Files in the pickup folders.", "state", files)?;
    let stuck = pickup.iter().filter(|it| it.fault.is_some() || it.deferred.is_some()).count();
    metrics.one(
        "pickup_stuck_folders",
        "Pickup folders with mail that cannot be taken.",
        stuck as u64,
    )
}

fn quota(metrics: &Metrics, status: &Status) -> prometheus::Result<()> {
    let policies = tightest_policies(&status.quota);
    let figure = |name, help, read: fn(&Policy) -> Option<u64>| {
        let series = policies.iter().filter_map(|(name, policy)| Some((*name, read(policy)?)));
        metrics.family(name, help, "policy", series)
    };
    figure("quota_limit", "Units in a window.", |policy| policy.limit)?;
    figure("quota_window_seconds", "Length of a window.", |policy| policy.window_seconds)?;
    figure("quota_remaining", "Units left in this window.", |policy| policy.remaining)?;
    figure("quota_reset_seconds", "Time until the reset.", |policy| policy.resets_in_seconds)
}

fn upstreams(metrics: &Metrics, all: &[Upstream], counts: &Counts) -> prometheus::Result<()> {
    // A name that was given to the other kind may stand twice. The one that still has mail wins.
    let all = BTreeMap::from_iter(all.iter().map(|upstream| (upstream.name.as_str(), upstream)));
    let figure = |name, help, read: &dyn Fn(&Upstream) -> Option<u64>| {
        let series = all.iter().filter_map(|(name, upstream)| Some((*name, read(upstream)?)));
        metrics.family(name, help, "upstream", series)
    };
    let count = |of: &BTreeMap<Route, u64>, it: &Upstream| of.get(&it.route()).copied().or(Some(0));
    figure("upstream_sent_total", "Requests that it took.", &|it| count(&counts.sent, it))?;
    figure("upstream_failed_total", "Its requests that failed.", &|it| count(&counts.failed, it))?;
    figure("upstream_pending_requests", "Requests that wait for it.", &|it| Some(it.pending))?;
    figure("upstream_postponed_requests", "Those that it has deferred.", &|it| Some(it.postponed))?;
    let help = "Time that its quota needs for its backlog.";
    figure("upstream_drain_estimate_seconds", help, &|it| it.drain.drained_in_seconds)?;
    let pauses = all.iter().flat_map(|(name, upstream)| {
        let causes = PAUSES.into_iter().chain([("removed", Pause::Removed)]);
        causes.map(|(word, cause)| ([*name, word], u64::from(upstream.drain.cause == Some(cause))))
    });
    let help = "1 for the reason that its mail does not leave.";
    metrics.labelled("upstream_paused", help, ["upstream", "cause"], pauses)?;
    let of_policies = |name, help, read: fn(&Policy) -> Option<u64>| {
        let series = all.iter().flat_map(|(name, upstream)| {
            let policies = tightest_policies(&upstream.quota).into_iter();
            policies.filter_map(move |(policy, it)| Some(([*name, policy], read(it)?)))
        });
        metrics.labelled(name, help, ["upstream", "policy"], series)
    };
    of_policies("upstream_quota_limit", "Units in a window.", |policy| policy.limit)?;
    of_policies("upstream_quota_remaining", "Units left in this window.", |policy| policy.remaining)
}

fn cluster(metrics: &Metrics, status: &Status) -> prometheus::Result<()> {
    let Some(cluster) = &status.cluster else { return Ok(()) };
    let help = "0 while the relay is on its own ledger and receipts.";
    metrics.one("cluster_redis_up", help, u64::from(cluster.redis_up))?;
    let (relays, backlog) = (cluster.peers.len() as u64, cluster.peers.iter().map(|p| p.backlog));
    let help = "Relays that are gone with mail waiting.";
    metrics.one("cluster_absent_relays", help, cluster.absent.len() as u64)?;
    metrics.one("cluster_relays", "Relays that share the quota, this one too.", relays)?;
    metrics.one("cluster_backlog_requests", "Requests pending on all relays.", backlog.sum::<u64>())
}
