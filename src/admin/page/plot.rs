//! Draws the trend as SVG.

use maud::{Markup, html};

use super::markup::untrusted;
use crate::admin::format::{figure, span};
use crate::admin::status::Status;
use crate::admin::trend::{HOUR, SLOT_SECONDS, Slot, Trend};
use crate::admin::upstreams::tightest_policies;

/// A relay that has just started shows minutes, not an hour that is mostly blank.
const SPANS: [u64; 4] = [300, 900, 1800, HOUR];
const TICKS: u64 = 5;
/// The plotting area within the drawing.
const LEFT: f64 = 58.0;
const RIGHT: f64 = 520.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 130.0;

struct Axes {
    /// Seconds of uptime at the right edge.
    end: u64,
    span: u64,
    top: u64,
}

impl Axes {
    fn x(&self, uptime: u64) -> f64 {
        RIGHT
            - (RIGHT - LEFT) * self.end.saturating_sub(uptime).min(self.span) as f64
                / self.span as f64
    }

    fn y(&self, value: u64) -> f64 {
        BOTTOM - (BOTTOM - TOP) * value as f64 / self.top as f64
    }

    /// A path with a step for each slot that has a value, and the same closed along the base.
    fn steps(&self, trend: &Trend, value: impl Fn(&Slot) -> Option<u64>) -> (String, String) {
        let mut points = trend.slots.iter().filter_map(|slot| Some((slot.start, value(slot)?)));
        let Some((start, mut level)) = points.next() else { return Default::default() };
        let mut line = format!("M{:.1} {:.1}", self.x(start), self.y(level));
        for (at, value) in points {
            if std::mem::replace(&mut level, value) != value {
                line += &format!("H{:.1}V{:.1}", self.x(at), self.y(value));
            }
        }
        line += &format!("H{RIGHT}");
        let area = format!("{line}V{BOTTOM}H{:.1}Z", self.x(start));
        (line, area)
    }
}

/// The least even number of one or two leading digits that is `peak` or more.
fn round_up(peak: u64) -> u64 {
    let unit = 2 * 10_u64.pow(peak.max(10).ilog10() - 1);
    peak.max(1).div_ceil(unit).saturating_mul(unit)
}

pub fn plots(trend: &Trend, status: &Status) -> Markup {
    let backlog = |slot: &Slot| Some(slot.backlog);
    let was_paused = trend.slots.iter().any(|slot| slot.paused);
    let pauses = html! { @if was_paused { span.key.pause { "paused" } } };
    html! {
        div.plots {
            @for name in tightest_policies(&status.quota).into_keys().rev() {
                @let used = |slot: &Slot| slot.quota.get(name).map(|quota| quota.used);
                @let limit = |slot: &Slot| slot.quota.get(name).map(|quota| quota.limit);
                figure.card.quota {
                    figcaption { h2 { span { "Quota: " (untrusted(name)) } small { span.key { "used" } span.key.limit { "limit" } } } }
                    (plot(trend, "Quota used", used, limit))
                }
            }
            figure.card.backlog {
                figcaption { h2 { "Backlog" small { span.key { "requests" } (pauses) } } }
                (plot(trend, "Backlog", backlog, |_| None))
            }
        }
    }
}

fn plot(
    trend: &Trend,
    what: &str,
    value: impl Fn(&Slot) -> Option<u64>,
    limit: impl Fn(&Slot) -> Option<u64>,
) -> Markup {
    let end = trend.slots.back().map_or(0, |last| last.start + SLOT_SECONDS);
    let peak = trend.slots.iter().filter_map(&value).max().unwrap_or(0);
    let axes = Axes {
        end,
        span: SPANS.into_iter().find(|span| end <= *span).unwrap_or(HOUR),
        top: round_up(trend.slots.iter().filter_map(&limit).fold(peak, u64::max)),
    };
    let (line, area) = axes.steps(trend, value);
    let pauses = axes.steps(trend, |slot| Some(if slot.paused { axes.top } else { 0 })).1;
    let summary = format!("{what} in the last {}: at most {}", span(axes.span), figure(peak));
    html! {
        svg viewBox="0 0 536 152" role="img" aria-label=(summary) {
            path.pause d=(pauses) {}
            @for level in [0, axes.top / 2, axes.top] {
                path.grid d={ "M" (LEFT) " " (axes.y(level)) "H" (RIGHT) } {}
                text x=(LEFT - 8.0) y=(axes.y(level) + 4.0) text-anchor="end" { (figure(level)) }
            }
            @for tick in 0..=TICKS {
                text x=(RIGHT - (RIGHT - LEFT) * tick as f64 / TICKS as f64) y=(BOTTOM + 18.0) text-anchor="middle" {
                    @if tick == 0 { "now" } @else { "−" (span(axes.span * tick / TICKS)) }
                }
            }
            path.area d=(area) {}
            path.line d=(line) {}
            path.limit d=(axes.steps(trend, limit).0) {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_axis_ends_just_above_the_peak() {
        let peaks = [0, 5, 10, 30, 101, 1000, 999_999, u64::MAX];
        assert_eq!(peaks.map(round_up), [2, 6, 10, 30, 120, 1000, 1_000_000, u64::MAX]);
    }

    #[test]
    fn a_step_lies_at_its_time_and_height() {
        let slot = |start, backlog| Slot { start, backlog, ..Slot::default() };
        let trend = Trend { slots: [slot(0, 0), slot(100, 0), slot(150, 10)].into() };
        let (line, _) = Axes { end: 300, span: 300, top: 10 }.steps(&trend, |s| Some(s.backlog));
        assert_eq!(line, "M58.0 130.0H289.0V10.0H520");
    }
}
