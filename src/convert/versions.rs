//! Applies the rules to each recipient, and gathers those who get the message in the same form.

use std::collections::HashSet;

use super::changes::Changes;
use super::content::{Content, Tag};
use super::header::{Header, is_listed};
use super::line::quoted;
use super::recipients::forbidden;
use super::rejection::Rejection;
use super::rules::Rules;
use super::sender::{self, Choice, Claims};
use super::unlabelled::Unlabelled;
use super::{address, forwarded_headers};
use crate::mail::{Field, Mailbox, Priority, Recipient, Role};
use crate::rules::{Category, Fate, MAX_TAGS, RuleSet, Ruling, Rulings, SendOptions};

/// Each version is a whole copy of the message, in memory and in the spool.
const MAX_VERSIONS: usize = 8;

/// The message as some of its recipients get it.
#[derive(Clone, Debug)]
pub struct Version {
    pub recipients: Vec<Recipient>,
    /// At most 25, the important ones first.
    pub headers: Vec<(String, String)>,
    pub priority: Priority,
    from: Mailbox,
    reply_to: Vec<Mailbox>,
    send: SendOptions,
}

impl Version {
    /// Sets the fields in which versions differ.
    pub fn apply_to(&self, content: &mut Content) {
        let send = self.send.clone();
        content.from = self.from.clone().into();
        content.reply_to = self.reply_to.iter().cloned().map(Into::into).collect();
        content.category = send.category.unwrap_or_default();
        content.track_opens = send.track_opens.unwrap_or(false);
        content.track_clicks = send.track_clicks.unwrap_or(false);
        content.tags = send.tags.into_iter().map(|(name, value)| Tag { name, value }).collect();
        content.ip_pool_id = send.ip_pool_id;
    }
}

/// What has been read of a message so far.
pub struct Message<'a> {
    pub header: &'a Header<'a>,
    pub unlabelled: Unlabelled,
    pub author: Option<&'a Mailbox>,
    pub claims: Claims<'a>,
    pub recipients: &'a [Recipient],
}

/// All that the rules decide about a version. Recipients for whom it is equal travel together.
#[derive(PartialEq)]
struct Treatment {
    sender: Choice,
    send: SendOptions,
    removed_headers: Vec<String>,
    priority: Priority,
}

pub fn divide(
    message: &Message,
    rules: &Rules,
    changes: &mut Changes,
) -> Result<(Vec<Version>, Rulings), Rejection> {
    let Message { header, unlabelled, claims, recipients, .. } = *message;
    let set = rules
        .set
        .for_header(|name| header.all(name).map(|raw| unlabelled.field(raw)).collect(), &[]);
    let is_marked_bulk = is_marked_bulk(header);
    let mut treatments: Vec<(Treatment, Vec<Recipient>)> = Vec::new();
    // For each ruling: the rules that cover its recipients, and the index of its treatment.
    let mut rulings: Vec<(RuleSet, usize, Ruling)> = Vec::new();
    for recipient in recipients {
        let covering = set.for_recipient(&recipient.mailbox.email);
        let known = rulings.iter().position(|(known, ..)| known.is_same(&covering));
        let at = known.unwrap_or(rulings.len());
        if known.is_none() {
            let (choice, matched) = claims.choose(&covering, rules.mail);
            let sender = choice.ok_or_else(|| sender::no_sender(claims.from))?;
            sender::check_allowed_from(&sender.from.email, &matched)?;
            let treatment = Treatment::new(sender, &matched, is_marked_bulk, changes);
            let index = place_of(treatment, &mut treatments)?;
            rulings.push((covering, index, Ruling { rules: matched, recipients: Vec::new() }));
        }
        let (_, index, ruling) = &mut rulings[at];
        ruling.recipients.push(recipient.mailbox.email.clone());
        treatments[*index].1.push(redirected(recipient, &ruling.rules, changes)?);
    }

    // A copy joins the version of the first recipient that its rule covers.
    let all = treatments.iter().flat_map(|(_, recipients)| recipients);
    let addressed = all.filter(|recipient| !recipient.is_stand_in());
    let mut served: HashSet<_> = addressed.map(|it| it.mailbox.email.to_lowercase()).collect();
    for (_, index, ruling) in &rulings {
        let copies = ruling.rules.iter().flat_map(|rule| rule.bcc.iter()).map(|it| configured(it));
        for mailbox in copies.filter(|copy| served.insert(copy.email.to_lowercase())) {
            changes.note(format!("{} gets a blind copy", quoted(&mailbox.email)));
            let copy = Recipient { role: Role::Copy, ..Recipient::new(mailbox, Field::Bcc) };
            treatments[*index].1.push(copy);
        }
    }
    if treatments.len() > 1 {
        let count = treatments.len();
        changes.note(format!(
            "the rules make {count} versions, each of which shows only its own recipients"
        ));
    }
    let versions =
        treatments.into_iter().map(|(it, recipients)| it.version(message, recipients, changes));
    Ok((versions.collect(), Rulings(rulings.into_iter().map(|(.., ruling)| ruling).collect())))
}

/// Adds the treatment if it is new.
fn place_of(
    treatment: Treatment,
    all: &mut Vec<(Treatment, Vec<Recipient>)>,
) -> Result<usize, Rejection> {
    if let Some(index) = all.iter().position(|(known, _)| *known == treatment) {
        return Ok(index);
    }
    if all.len() == MAX_VERSIONS {
        let reason = format!(
            "the rules would make over {MAX_VERSIONS} versions of this message; send it to fewer \
             recipients at a time"
        );
        return Err(Rejection { code: 554, status: "5.5.3", reason });
    }
    all.push((treatment, Vec::new()));
    Ok(all.len() - 1)
}

impl Treatment {
    fn new(sender: Choice, rules: &RuleSet, is_marked_bulk: bool, changes: &mut Changes) -> Self {
        let (send, left_out) = rules.send_options();
        for name in left_out {
            changes.note(format!("the tag {name} is left out: Bird takes {MAX_TAGS}"));
        }
        let is_bulk = is_marked_bulk || send.category == Some(Category::Marketing);
        let by_marks = if is_bulk { Priority::Bulk } else { Priority::Normal };
        let priority = rules.last(|rule| rule.priority).unwrap_or(by_marks);
        Self { sender, send, removed_headers: rules.removed_headers(), priority }
    }

    fn version(
        self,
        message: &Message,
        recipients: Vec<Recipient>,
        changes: &mut Changes,
    ) -> Version {
        let Self { sender, send, removed_headers: removed, priority } = self;
        let Message { header, unlabelled, author, recipients: all, .. } = *message;
        let (from, reply_to) = sender::mailboxes(sender, author, header, unlabelled, changes);
        let category = send.category.unwrap_or_default();
        let headers =
            forwarded_headers::select(header, unlabelled, category, all, &removed, changes);
        Version { recipients, headers, priority, from, reply_to, send }
    }
}

fn is_marked_bulk(header: &Header) -> bool {
    header.token("Precedence").is_some_and(|value| is_listed(&value, "bulk list junk"))
        || ["List-Id", "List-Unsubscribe"].iter().any(|name| header.token(name).is_some())
}

/// The recipient, or the one that stands in for it.
fn redirected(
    recipient: &Recipient,
    rules: &RuleSet,
    changes: &mut Changes,
) -> Result<Recipient, Rejection> {
    let email = &recipient.mailbox.email;
    let given = recipient.original.as_ref().unwrap_or(email);
    match rules.fate(email) {
        Fate::Allowed => Ok(recipient.clone()),
        Fate::Forbidden(rule) => Err(forbidden(given, rule)),
        Fate::Redirected { to, .. } => {
            changes.note(format!(
                "the recipient {} is redirected to {}",
                quoted(email),
                quoted(to)
            ));
            let (original, role) = (Some(given.clone()), Role::StandIn(email.clone()));
            Ok(Recipient { mailbox: configured(to), field: Field::To, original, role })
        }
    }
}

/// An address from a rule, as it is sent.
fn configured(address: &str) -> Mailbox {
    Mailbox { email: address::usable(address).unwrap_or_else(|| address.into()), name: None }
}
