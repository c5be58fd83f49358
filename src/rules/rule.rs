//! One rule, as the file spells it.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::ops::Deref;
use std::time::Duration;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, IntoDeserializer, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::network::Network;
use super::options::{OnExhausted, SendOptions, SignedMail};
use super::pattern::{fits, matches};
use crate::mail::{Origin, Priority, address};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// Its place among the `[[rule]]` tables, from 1. It is 0 if another key is short for this rule.
    #[serde(skip)]
    pub number: usize,
    pub name: Option<String>,
    pub when: When,
    pub priority: Option<Priority>,
    pub limit: Option<Limit>,
    pub allowed_from: Option<List>,
    /// A `*` before its `@` stands for the local part of the sender that it replaces.
    pub from: Option<String>,
    pub allowed_to: Option<List>,
    /// Replaces the recipients that this rule's `allowed_to` leaves out: all, if it has none.
    pub redirect_to: Option<String>,
    pub bcc: List,
    pub remove_headers: List,
    pub send: SendOptions,
    pub on_exhausted: Option<OnExhausted>,
    pub signed: Option<SignedMail>,
    pub upstream: Option<String>,
}

/// Each key that is given must hold, by any one of its patterns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct When {
    pub user: Option<List>,
    pub listener: Option<List>,
    pub client: Option<List<Network>>,
    pub from: Option<List>,
    pub header: BTreeMap<String, List>,
    pub to: Option<List>,
    /// Whether it is sound mail that Bird cannot carry.
    pub unconvertible: Option<bool>,
}

/// A burst of `messages` passes, and in the long run that many in each `every`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limit {
    pub per: Per,
    pub messages: NonZeroU32,
    #[serde(with = "humantime_serde")]
    pub every: Duration,
    pub over: Over,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Per {
    Client,
    User,
    From,
    Recipient,
}

/// What becomes of mail that is over a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Over {
    /// 250, kept and not sent.
    Quarantine,
    /// 451, and nothing kept.
    Defer,
}

impl Over {
    pub fn name(self) -> &'static str {
        match self {
            Self::Quarantine => "quarantine",
            Self::Defer => "defer",
        }
    }
}

impl Rule {
    /// Whether it stands for a key such as `user.allowed_from`, and so has no name to show.
    pub fn is_short_form(&self) -> bool {
        self.number == 0
    }

    /// Its `name`, else its number, as in `rule 2`.
    pub fn label(&self) -> String {
        self.name.clone().unwrap_or_else(|| format!("rule {}", self.number))
    }

    pub fn has_action(&self) -> bool {
        let (number, name, when) = (self.number, self.name.clone(), self.when.clone());
        *self != Self { number, name, when, ..Self::default() }
    }

    /// Whether mail may go to this address as it is.
    pub(super) fn allows_recipient(&self, to: &str) -> bool {
        let Some(allowed) = &self.allowed_to else { return self.redirect_to.is_none() };
        // Such an address may end up at any domain, so `*@corp.example` does not vouch for it.
        let is_routed = address::names_a_route(to);
        let is_trusted = |pattern: &str| !is_routed || pattern == "*" || !pattern.contains('*');
        allowed.iter().any(|pattern| is_trusted(pattern) && matches(pattern, to))
    }
}

/// As a sentence names it.
impl Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.name {
            Some(name) => write!(out, "the rule \"{name}\""),
            None => out.write_str(&self.label()),
        }
    }
}

/// Whether a key is absent, or has an entry that passes the test.
pub(super) fn holds<T>(key: &Option<List<T>>, test: impl FnMut(&T) -> bool) -> bool {
    key.as_ref().is_none_or(|list| list.iter().any(test))
}

/// A header's name, and the patterns of which one must fit it. All in lower case.
pub type HeaderMatch = (String, Vec<String>);

impl When {
    pub(super) fn header_matches(&self) -> impl Iterator<Item = HeaderMatch> {
        let lower = |text: &String| text.to_lowercase();
        self.header.iter().map(move |(name, list)| (lower(name), list.iter().map(lower).collect()))
    }

    /// Only the pattern `""` matches a client with no login.
    pub fn matches_user(&self, user: Option<&str>) -> bool {
        holds(&self.user, |pattern| user.map_or(pattern.is_empty(), |user| fits(pattern, user)))
    }

    pub fn matches_listener(&self, listener: Option<SocketAddr>) -> bool {
        holds(&self.listener, |pattern| {
            listener.is_some_and(|at| pattern.parse() == Ok(at) || fits(pattern, &at.to_string()))
        })
    }

    pub fn matches_origin(&self, Origin { user, client, listener }: &Origin) -> bool {
        let has_client =
            |Network(net): &_| client.is_some_and(|it| net.contains(&it.to_canonical()));
        self.matches_user(user.as_deref())
            && self.matches_listener(*listener)
            && holds(&self.client, has_client)
    }
}

/// A list, of which a single entry may be written without brackets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct List<T = String>(pub Vec<T>);

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        value.deserialize_any(OneOrMany(PhantomData))
    }
}

/// Unlike an untagged enum, this keeps the place and the cause of a mistake in an entry.
struct OneOrMany<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMany<T> {
    type Value = List<T>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("text in quotes, or a list of such")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<List<T>, E> {
        T::deserialize(text.into_deserializer()).map(|one| List(vec![one]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, entries: A) -> Result<List<T>, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(entries)).map(List)
    }
}
