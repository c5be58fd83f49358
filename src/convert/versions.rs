//! Applies the rules to each recipient, and gathers those who get the message in the same form.

use std::collections::HashSet;

use super::changes::Changes;
use super::content::{Content, Tag};
use super::header::{Header, is_listed};
use super::line::quoted;
use super::original::{self, HeaderEdits, Original};
use super::recipients::forbidden;
use super::rejection::Rejection;
use super::rules::Rules;
use super::sender::{self, Choice, Claims};
use super::unlabelled::Unlabelled;
use super::{address, forwarded_headers};
use crate::mail::{Field, Mailbox, Priority, Recipient, ReportWish, Role, Route};
use crate::rules::{Category, Fate, MAX_TAGS, RuleSet, Ruling, Rulings, SendOptions, SignedMail};

/// Each version is a whole copy of the message, in memory and in the spool.
const MAX_VERSIONS: usize = 8;

/// The message as some of its recipients get it through one Bird account.
#[derive(Clone, Debug)]
pub struct Version {
    pub route: Route,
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
#[derive(Clone, PartialEq)]
struct Treatment {
    route: Route,
    sender: Choice,
    /// For an SMTP host: the envelope's sender, and whether the From header stays as it is.
    mail_from: String,
    keeps_from: bool,
    send: SendOptions,
    removed_headers: Vec<String>,
    priority: Priority,
}

/// What the rules decide about a message.
pub struct Plan {
    treatments: Vec<(Treatment, Vec<Recipient>)>,
    pub rulings: Rulings,
    /// A signature is stripped only if that is allowed for every recipient at Bird.
    pub signed: SignedMail,
}

pub fn plan(
    message: &Message,
    rules: &Rules,
    is_unconvertible: bool,
    changes: &mut Changes,
) -> Result<Plan, Rejection> {
    let Message { header, unlabelled, claims, recipients, .. } = *message;
    let decoded = |name: &str| header.all(name).map(|raw| unlabelled.field(raw)).collect();
    let set = rules.set.for_content(is_unconvertible).for_header(decoded, &[]);
    // A copy or a stand-in goes the way that mail to its own address would.
    let route_to = |to: &str| rules.route(&claims.choose(&set.for_recipient(to), rules.mail).1);
    let mut treatments: Vec<(Treatment, Vec<Recipient>)> = Vec::new();
    // For Bird and for SMTP hosts: whether all their recipients may get it unsigned, if they have any.
    let mut may_strip: [Option<bool>; 2] = [None; 2];
    let mut place = |treatment: &Treatment, ruling: &Ruling, recipient: Recipient| {
        let route = match recipient.role {
            Role::Addressed => treatment.route.clone(),
            _ => route_to(&recipient.mailbox.email),
        };
        let strips = ruling.rules.last(|rule| rule.signed) == Some(SignedMail::Strip);
        *may_strip[usize::from(route.is_smtp())].get_or_insert(true) &= strips;
        let index = place_of(treatment.by(route), &mut treatments)?;
        treatments[index].1.push(recipient);
        Ok::<_, Rejection>(())
    };
    // For each ruling: the rules that cover its recipients, and its treatment.
    let mut rulings: Vec<(RuleSet, Treatment, Ruling)> = Vec::new();
    let mut served = HashSet::new();
    for recipient in recipients {
        let covering = set.for_recipient(&recipient.mailbox.email);
        let known = rulings.iter().position(|(known, ..)| known.is_same(&covering));
        let at = known.unwrap_or(rulings.len());
        if known.is_none() {
            let (choice, matched) = claims.choose(&covering, rules.mail);
            let sender = choice.ok_or_else(|| sender::no_sender(claims.from))?;
            sender::check_allowed_from(&sender.from.email, &matched)?;
            let treatment = Treatment::new(message, sender, rules, &matched, changes);
            rulings.push((covering, treatment, Ruling { rules: matched, recipients: Vec::new() }));
        }
        let (_, treatment, ruling) = &mut rulings[at];
        ruling.recipients.push(recipient.mailbox.email.clone());
        let recipient = redirected(recipient, &ruling.rules, changes)?;
        served.insert(recipient.mailbox.email.to_lowercase());
        place(treatment, ruling, recipient)?;
    }

    // A copy joins the version of the first recipient that its rule covers.
    for (_, treatment, ruling) in &rulings {
        let copies = ruling.rules.iter().flat_map(|rule| rule.bcc.iter()).map(|it| configured(it));
        for mailbox in copies.filter(|copy| served.insert(copy.email.to_lowercase())) {
            changes.note_for_all(format!("{} gets a blind copy", quoted(&mailbox.email)));
            let copy = added_by_a_rule(mailbox, Field::Bcc, Role::Copy);
            place(treatment, ruling, copy)?;
        }
    }
    if treatments.len() > 1 {
        let count = treatments.len();
        changes.note(format!(
            "the rules make {count} versions, each of which shows only its own recipients"
        ));
    }
    let strips = may_strip[0].or(may_strip[1]) == Some(true);
    let signed = if strips { SignedMail::Strip } else { SignedMail::Refuse };
    let rulings = Rulings(rulings.into_iter().map(|(.., ruling)| ruling).collect());
    Ok(Plan { treatments, rulings, signed })
}

impl Plan {
    pub fn goes_to_bird(&self) -> bool {
        self.treatments.iter().any(|(treatment, _)| !treatment.route.is_smtp())
    }

    pub fn goes_by_smtp(&self) -> bool {
        self.treatments.iter().any(|(treatment, _)| treatment.route.is_smtp())
    }

    /// Those for Bird.
    pub fn versions(&self, message: &Message, changes: &mut Changes) -> Vec<Version> {
        let own = self.treatments.iter().filter(|(treatment, _)| !treatment.route.is_smtp());
        own.cloned().map(|(it, recipients)| it.version(message, recipients, changes)).collect()
    }

    /// Those for SMTP hosts, made of the whole message's `bytes`.
    pub fn originals(
        &self,
        message: &Message,
        bytes: &[u8],
        changes: &mut Changes,
    ) -> Vec<Original> {
        let own = self.treatments.iter().filter(|(treatment, _)| treatment.route.is_smtp());
        own.cloned().map(|(it, to)| it.original(message, bytes, to, changes)).collect()
    }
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
    fn new(
        message: &Message,
        sender: Choice,
        rules: &Rules,
        matched: &RuleSet,
        changes: &mut Changes,
    ) -> Self {
        let (send, left_out) = matched.send_options();
        for name in left_out {
            changes.note(format!("the tag {name} is left out: Bird takes {MAX_TAGS}"));
        }
        let is_bulk = is_marked_bulk(message.header) || send.category == Some(Category::Marketing);
        let by_marks = if is_bulk { Priority::Bulk } else { Priority::Normal };
        let has_smtp_hosts = rules.routes.iter().any(Route::is_smtp);
        Self {
            route: rules.route(matched),
            mail_from: original::envelope_sender(message.claims, &sender.from.email, matched),
            keeps_from: has_smtp_hosts && original::keeps_from(message.header, &sender, matched),
            sender,
            send,
            removed_headers: matched.removed_headers(),
            priority: matched.last(|rule| rule.priority).unwrap_or(by_marks),
        }
    }

    /// The same on this route, less what means nothing there and would only make more versions.
    fn by(&self, route: Route) -> Self {
        match route.is_smtp() {
            true => Self { route, send: SendOptions::default(), ..self.clone() },
            false => Self { route, mail_from: String::new(), keeps_from: false, ..self.clone() },
        }
    }

    fn original(
        self,
        message: &Message,
        bytes: &[u8],
        recipients: Vec<Recipient>,
        changes: &mut Changes,
    ) -> Original {
        let Self { route, sender, mail_from, priority, .. } = self;
        if address::key(&mail_from) != address::key(message.claims.mail_from) {
            changes.note_for_all(format!("the envelope's sender is {}", quoted(&mail_from)));
        }
        let edits = HeaderEdits {
            sender: (!self.keeps_from).then_some(&sender),
            removed: &self.removed_headers,
            recipients: message.recipients,
        };
        let bytes = original::edited(bytes, &edits, message.unlabelled, changes);
        Original { route, priority, recipients, mail_from, from: sender.from.email, bytes }
    }

    fn version(
        self,
        message: &Message,
        recipients: Vec<Recipient>,
        changes: &mut Changes,
    ) -> Version {
        let Self { route, sender, send, removed_headers: removed, priority, .. } = self;
        let Message { header, unlabelled, author, recipients: all, .. } = *message;
        let (from, reply_to) = sender::mailboxes(sender, author, header, unlabelled, changes);
        let category = send.category.unwrap_or_default();
        let headers =
            forwarded_headers::select(header, unlabelled, category, all, &removed, changes);
        Version { route, recipients, headers, priority, from, reply_to, send }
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
            changes.note_for_all(format!(
                "the recipient {} is redirected to {}",
                quoted(email),
                quoted(to)
            ));
            let stand_in = added_by_a_rule(configured(to), Field::To, Role::StandIn(email.clone()));
            Ok(Recipient { original: Some(given.clone()), ..stand_in })
        }
    }
}

/// The sender did not write to this address, so a failure there is not reported.
fn added_by_a_rule(mailbox: Mailbox, field: Field, role: Role) -> Recipient {
    Recipient { mailbox, field, original: None, role, report: ReportWish::NEVER }
}

/// An address from a rule, as it is sent.
fn configured(address: &str) -> Mailbox {
    Mailbox { email: address::usable(address).unwrap_or_else(|| address.into()), name: None }
}
