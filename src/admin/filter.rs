//! Which mail a command is about.

use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::{
    NonEmptyStringValueParser, PossibleValue, PossibleValuesParser, TypedValueParser,
};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::entry::{Entry, State};
use crate::history::Search;
use crate::mail::bare_message_id;
use crate::queue::{Clue, QueueId};
use crate::rules::{Network, pattern};

const NULL_SENDER: &str = "<>";

/// Every condition that is given must hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(deny_unknown_fields)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Only mail in this state; separate several with commas
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = StateFilter::parser())]
    pub state: Vec<StateFilter>,
    /// Only mail with this From or envelope sender: an address, a domain, a pattern with *, or <> for bounces
    #[arg(long, visible_alias = "sender", value_name = "ADDRESS")]
    pub from: Option<Pattern>,
    /// Only requests with this recipient, whoever else is in them: an address, a domain, or a pattern with *
    #[arg(long, visible_alias = "recipient", value_name = "ADDRESS")]
    pub to: Option<Pattern>,
    /// Only mail that came with this login
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Only mail from this IP address, or network such as 10.9.0.0/16
    #[arg(long, value_name = "ADDRESS", value_parser = network)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<IpNet>,
    /// Only mail that the rule of this name matched; for a rule with a limit, mail that it quarantined
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// Only requests for the upstream of this name; the account in [api] is `bird`
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upstream: Option<String>,
    /// Only mail that came longer ago than this, such as 90s, 15m, 2h or 1d
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    pub older_than: Option<Duration>,
    /// Only mail that came more recently than this
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    pub newer_than: Option<Duration>,
    #[arg(skip)]
    pub id: Option<QueueId>,
    /// A Message-ID, or Bird's id.
    #[arg(skip)]
    pub known_as: Option<String>,
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    Network::try_from(text.to_owned()).map(|network| network.0)
}

/// A value of `--state`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StateFilter {
    All,
    Only(State),
}

impl StateFilter {
    fn parser() -> impl TypedValueParser<Value = Self> {
        let all = PossibleValue::new("all").help("Any of these: the queue and its history");
        let states = State::value_variants().iter().filter_map(State::to_possible_value);
        PossibleValuesParser::new(states.chain([all]))
            .map(|name| State::from_str(&name, true).map_or(Self::All, Self::Only))
    }
}

impl Filter {
    /// Whether `--state` names a state of the history, if `finished`, or else one of the queue.
    pub fn names_state(&self, finished: bool) -> bool {
        self.state.iter().any(|wanted| match wanted {
            StateFilter::All => true,
            StateFilter::Only(state) => state.is_finished() == finished,
        })
    }

    /// The conditions that need no envelope, and so no disk.
    pub(super) fn admits(&self, id: QueueId, state: State, wall: u64) -> bool {
        let age = Duration::from_millis(wall.saturating_sub(id.accepted()));
        let fits =
            |wanted: &StateFilter| [StateFilter::All, StateFilter::Only(state)].contains(wanted);
        (self.state.is_empty() || self.state.iter().any(fits))
            && self.older_than.is_none_or(|least| age >= least)
            && self.newer_than.is_none_or(|most| age < most)
    }

    fn whole_address(&self) -> Option<&Pattern> {
        self.to.as_ref().filter(|to| !to.0.contains('*'))
    }

    /// One that every matching request in the queue has. [`Self::matches`] still decides.
    pub(super) fn clue(&self) -> Option<Clue> {
        let of_address = self.whole_address().map(|to| Clue::of_address_key(&pattern::key(&to.0)));
        self.known_as.as_deref().map(Clue::of_message_id).or(of_address)
    }

    /// Narrows the history's rows down by an index, where one can. [`Self::matches`] still decides.
    pub(super) fn search(&self) -> Search {
        match (self.id, &self.known_as, self.whole_address()) {
            (Some(id), ..) => Search::QueueId(id),
            (_, Some(name), _) => Search::Name(bare_message_id(name).into()),
            (.., Some(address)) => Search::Address(address.0.clone()),
            _ => Search::All,
        }
    }

    /// Whether it has conditions for [`Self::matches`].
    pub(super) fn needs_envelope(&self) -> bool {
        let Self { state, older_than, newer_than, id, .. } = self.clone();
        *self != Self { state, older_than, newer_than, id, ..Self::default() }
    }

    /// The other conditions.
    pub(super) fn matches(&self, entry: &Entry) -> bool {
        let sent_by = |from: &Pattern| {
            (from.0 == NULL_SENDER && entry.mail_from.as_deref() == Some(""))
                || entry.mail_from.iter().chain([&entry.from]).any(|address| from.matches(address))
        };
        let known_as = |name: &String| {
            entry
                .message_id
                .iter()
                .chain(&entry.bird_id)
                .any(|id| bare_message_id(id) == bare_message_id(name))
        };
        // A limit may match all mail, and `delete --rule` must spare what was within it.
        let ruled_by = |rule: &String| match entry.limits.contains(rule) {
            true => entry.quarantined_by.as_ref() == Some(rule),
            false => entry.rules.contains(rule),
        };
        self.from.as_ref().is_none_or(sent_by)
            && self.to.as_ref().is_none_or(|to| {
                entry.recipients.iter().chain(&entry.redirected).any(|r| to.matches(r))
            })
            && self.user.as_ref().is_none_or(|user| entry.user.as_ref() == Some(user))
            && self
                .client
                .is_none_or(|network| entry.client.is_some_and(|it| network.contains(&it)))
            && self.upstream.as_ref().is_none_or(|name| entry.upstream == *name)
            && self.rule.as_ref().is_none_or(ruled_by)
            && self.known_as.as_ref().is_none_or(known_as)
    }
}

/// Matches whole addresses, so that deleting bob@'s mail spares jimbob@'s.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pattern(String);

impl FromStr for Pattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim() == NULL_SENDER {
            return Ok(Self(NULL_SENDER.into()));
        }
        // As copied from a header: `Shop <shop@example.com>`.
        let named = text.trim().strip_suffix('>').and_then(|text| text.split_once('<'));
        let text = named.map_or(text, |(_, address)| address);
        let text = text.trim().trim_matches(['<', '>']).to_lowercase();
        if !text.contains('"') && text.contains([' ', ',', '<', '>']) {
            return Err("expected one address, domain or pattern");
        }
        let (local, domain) = match text.rsplit_once('@') {
            Some((local, domain)) if !domain.is_empty() => (local, domain),
            None if text.contains('*') => return Ok(Self(text)),
            None if text.contains('.') => ("", text.as_str()),
            _ => return Err("expected ann@example.com, example.com, or a pattern such as 'ann@*'"),
        };
        Ok(Self(format!("{}@{domain}", if local.is_empty() { "*" } else { local })))
    }
}

impl Pattern {
    fn matches(&self, address: &str) -> bool {
        !address.is_empty() && pattern::matches(&self.0, address)
    }
}
