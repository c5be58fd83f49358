//! Random rules, aliases and envelopes: no request names an address that the rules close.
//!
//! What is allowed is worked out here from the parts of each address, with none of the relay's
//! matching.

use std::collections::BTreeSet;

use bird_relay::convert::{accept_recipient, resolve_recipient};
use bird_relay::upstream;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use proptest::{option, prop_oneof};

use crate::*;

const CASES: usize = 1500;
const LOCALS: &[&str] = &["ann", "bob", "qa", "bob%customer.example"];
const DOMAINS: &[&str] = &[
    "corp.example",
    "eu.corp.example",
    "evilcorp.example",
    "corp.example.evil.example",
    "customer.example",
];
const ALIASES: &[&str] = &["team", "all@corp.example", "root"];
const CLIENT: &str = "10.9.0.7";

#[derive(Clone, Debug)]
enum Pattern {
    Exact(&'static str, &'static str),
    Domain(&'static str),
    Below(&'static str),
}

impl Pattern {
    fn text(&self) -> String {
        match self {
            Self::Exact(local, domain) => format!("{}@{domain}", local.to_uppercase()),
            Self::Domain(domain) => format!("*@{domain}"),
            Self::Below(domain) => format!("*@*.{domain}"),
        }
    }

    fn fits(&self, address: &str) -> bool {
        let (local, domain) = address.rsplit_once('@').unwrap();
        match *self {
            Self::Exact(name, at) => (name, at) == (local, domain),
            Self::Domain(at) => at == domain,
            Self::Below(at) => domain.ends_with(&format!(".{at}")),
        }
    }
}

#[derive(Clone, Debug)]
struct Rule {
    /// A key of `when`, and whether the message meets it.
    when: (&'static str, bool),
    to: Option<Pattern>,
    allowed_to: Option<Vec<Pattern>>,
    redirect_to: Option<&'static str>,
    bcc: Option<&'static str>,
    other: &'static str,
}

impl Rule {
    fn toml(&self) -> String {
        let allowed =
            self.allowed_to.as_ref().map(|it| Vec::from_iter(it.iter().map(Pattern::text)));
        let keys = [
            self.to.as_ref().map(|to| format!("when.to = {:?}", to.text())),
            allowed.map(|patterns| format!("allowed_to = {patterns:?}")),
            self.redirect_to.map(|to| format!("redirect_to = {to:?}")),
            self.bcc.map(|to| format!("bcc = {to:?}")),
        ];
        let keys = Vec::from_iter(keys.into_iter().flatten()).join("\n");
        format!("[[rule]]\n{}\n{}\n{keys}\n", self.when.0, self.other)
    }

    fn covers(&self, address: &str) -> bool {
        self.when.1 && self.to.as_ref().is_none_or(|to| to.fits(address))
    }

    fn closes(&self, address: &str) -> bool {
        let allows = |pattern: &Pattern| {
            pattern.fits(address)
                && (!address.contains('%') || matches!(pattern, Pattern::Exact(..)))
        };
        self.covers(address)
            && match &self.allowed_to {
                Some(patterns) => !patterns.iter().any(allows),
                None => self.redirect_to.is_some(),
            }
    }
}

fn pattern() -> impl Strategy<Value = Pattern> {
    prop_oneof![
        (select(LOCALS), select(DOMAINS)).prop_map(|(local, at)| Pattern::Exact(local, at)),
        select(DOMAINS).prop_map(Pattern::Domain),
        select(DOMAINS).prop_map(Pattern::Below),
    ]
}

fn rules() -> impl Strategy<Value = Vec<Rule>> {
    let when = select(vec![
        ("", true),
        ("when.client = '10.9.0.0/16'", true),
        ("when.client = '10.8.0.0/16'", false),
        ("when.from = '*@EXAMPLE.com'", true),
        ("when.from = '*@example.net'", false),
        ("when.header.subject = 'rand*'", true),
        ("when.header.X-Absent = '*'", false),
    ]);
    let other = select(vec!["", "priority = 'urgent'", "from = '*@new.example'"]);
    let redirect_to = option::weighted(0.6, select(vec![QA, "qa@elsewhere.example"]));
    let bcc = option::weighted(0.3, select(vec![ARCHIVE, BOB]));
    let allowed_to = option::weighted(0.8, vec(pattern(), 0..5));
    let keys = (when, option::weighted(0.3, pattern()), allowed_to, redirect_to, bcc, other);
    let rule = keys.prop_map(|(when, to, allowed_to, redirect_to, bcc, other)| Rule {
        when,
        to,
        allowed_to,
        redirect_to,
        bcc,
        other,
    });
    vec(rule, 1..4)
}

/// An address in one of its spellings, an alias, or a name that the default domain completes.
fn address() -> impl Strategy<Value = String> {
    (select(LOCALS), select(DOMAINS), select(ALIASES), 0..8).prop_map(|(local, at, alias, form)| {
        match form {
            0 => format!("{local}@{at}").to_uppercase(),
            1 => format!("\"{local}\"@{at}."),
            2 => alias.to_uppercase(),
            3 => local.into(),
            _ => format!("{local}@{at}"),
        }
    })
}

fn lower(addresses: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let mut all = Vec::from_iter(addresses.into_iter().map(|it| it.as_ref().to_lowercase()));
    all.sort();
    all
}

fn recipients(request: &Value) -> Vec<String> {
    let lists = ["to", "cc", "bcc"].into_iter().filter_map(|field| request[field].as_array());
    lower(lists.flatten().map(|it| it["email"].as_str().unwrap()))
}

fn assert_open(rules: &[Rule], request: &Value, case: &str) {
    for address in recipients(request) {
        let names_it = |it: &Rule| it.when.1 && [it.redirect_to, it.bcc].contains(&Some(&address));
        let is_open = !rules.iter().any(|rule| rule.closes(&address));
        assert!(is_open || rules.iter().any(names_it), "{address} in {request}\n{case}");
    }
}

#[test]
fn no_address_outside_allowed_to_is_in_a_request_but_for_redirect_to_and_bcc() {
    let mail = (vec(address(), 1..6), vec(address(), 0..4), vec(address(), 0..3));
    let cases = (rules(), rules(), vec(vec(address(), 1..4), 3), select(DOMAINS), mail);
    let (mut runner, origin) = (TestRunner::deterministic(), kept::origin(CLIENT));
    let [mut refused, mut redirected, mut passed, mut retried, mut stopped] = [0; 5];
    for _ in 0..CASES {
        let (rules, later, members, domain, (envelope, to, cc)) =
            cases.new_tree(&mut runner).unwrap().current();
        let aliases = ALIASES.iter().zip(&members).map(|(name, to)| format!("{name:?} = {to:?}\n"));
        let aliases = String::from_iter(aliases);
        let toml = |rules: &[Rule]| {
            let rules = String::from_iter(rules.iter().map(Rule::toml));
            format!("mail.default_domain = {domain:?}\n[mail.aliases]\n{aliases}{rules}")
        };
        let config = kept::config(&toml(&rules));
        // As a client does, it goes on with the recipients that were taken at RCPT.
        let early = config.rule.for_origin(&origin);
        let mut envelope = borrowed(&envelope);
        envelope.retain(|to| accept_recipient(to, &config.mail, &early).is_ok());
        let shown = [borrowed(&to), envelope.iter().copied().step_by(2).collect()].concat();
        let mail =
            Mail::new("random").to(&shown).header("Cc", &cc.join(", ")).envelope_to(&envelope);
        let case = format!("{}{mail:?}", toml(&rules));

        let resolved = envelope.iter().flat_map(|to| resolve_recipient(to, &config.mail).unwrap());
        let intended = BTreeSet::from_iter(lower(resolved));
        let refuses =
            |it: &Rule| it.redirect_to.is_none() && intended.iter().any(|to| it.closes(to));
        let items = kept::items(&config, &origin, &mail);
        assert_eq!(items.is_err(), intended.is_empty() || rules.iter().any(refuses), "{case}");
        let Ok(items) = items else {
            refused += 1;
            continue;
        };

        let (mut sent, mut replaced) = (Vec::new(), Vec::new());
        let later_config =
            kept::config(&toml(&later).replace("[[rule]]", "[[rule]]\nname = 'new'"));
        for item in &items {
            let request = kept::request(item);
            assert_open(&rules, &request, &case);
            match request["headers"]["X-Original-To"].as_str() {
                Some(names) => {
                    assert_eq!(recipients(&request).len(), 1, "{case}");
                    replaced.extend(lower(names.split(", ")));
                }
                None => sent.extend(recipients(&request)),
            }
            if upstream::under_present_rules(item, &later_config).is_ok() {
                assert_open(&later, &request, &format!("{case}\nretried under\n{}", toml(&later)));
                retried += 1;
            } else {
                stopped += 1;
            }
            assert_eq!(upstream::under_present_rules(item, &config), Ok(None), "{case}");
        }
        // Nobody is lost or served twice, either.
        let (closed, mut open): (BTreeSet<_>, BTreeSet<_>) =
            intended.iter().cloned().partition(|to| rules.iter().any(|rule| rule.closes(to)));
        let matched = rules.iter().filter(|rule| intended.iter().any(|to| rule.covers(to)));
        open.extend(matched.filter_map(|rule| rule.bcc).map(String::from));
        assert_eq!((lower(sent), lower(replaced)), (lower(open), lower(&closed)), "{case}");
        if closed.is_empty() { passed += 1 } else { redirected += 1 }
    }
    let kinds = [refused, redirected, passed, retried, stopped];
    assert!(kinds.iter().all(|count| *count > CASES / 10), "too few of some kind: {kinds:?}");
}
