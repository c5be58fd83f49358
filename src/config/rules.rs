//! Gathers the rules for one client: first those that other keys are short for, then the
//! `[[rule]]` tables, which therefore win.

use std::net::IpAddr;

use super::listener::{Listener, User};
use super::root::Config;
use crate::convert::{Rules, SenderRule};
use crate::mail::Origin;
use crate::rules::{List, Rule, When};

impl Config {
    /// The rules for mail from `user` on `listener`, whose client's address is not known.
    pub fn rules(&self, listener: Option<&Listener>, user: Option<&User>) -> Rules<'_> {
        self.rules_for_client(listener, user, None)
    }

    pub fn rules_for_client(
        &self,
        listener: Option<&Listener>,
        user: Option<&User>,
        client: Option<IpAddr>,
    ) -> Rules<'_> {
        let name = user.map(|user| user.name.clone());
        self.gather(
            listener,
            user,
            &Origin { user: name, client, listener: listener.map(|it| it.address) },
        )
    }

    /// The rules for mail that was kept earlier, whose listener or user may be gone by now.
    pub fn rules_for_kept(&self, origin: &Origin) -> Rules<'_> {
        let listener = self.listener.iter().find(|it| Some(it.address) == origin.listener);
        let user = self.user.iter().find(|it| Some(&it.name) == origin.user.as_ref());
        self.gather(listener, user, origin)
    }

    fn gather(
        &self,
        listener: Option<&Listener>,
        user: Option<&User>,
        origin: &Origin,
    ) -> Rules<'_> {
        let global =
            Rule { send: self.send.clone(), signed: Some(self.mail.signed), ..Rule::default() };
        // Of these the first that matches wins, and of rules the last.
        let senders = self.mail.sender_rule.iter().rev().map(of_sender_rule);
        let short_forms = [global].into_iter().chain(senders);
        let short_forms = short_forms.chain(listener.map(of_listener)).chain(user.map(of_user));
        let charset = listener.and_then(|listener| listener.charset.as_ref());
        Rules {
            mail: &self.mail,
            routes: self.routes().collect(),
            charset: charset.and_then(|label| crate::convert::Charset::named(label)),
            set: self.rule.for_origin(origin).after(short_forms),
        }
    }
}

fn of_sender_rule(SenderRule { pattern, from }: &SenderRule) -> Rule {
    let when = When { from: Some(List(vec![pattern.clone()])), ..When::default() };
    Rule { when, from: Some(from.clone()), ..Rule::default() }
}

fn of_listener(listener: &Listener) -> Rule {
    Rule {
        send: listener.send.clone(),
        on_exhausted: Some(listener.on_exhausted),
        ..Rule::default()
    }
}

fn of_user(user: &User) -> Rule {
    Rule {
        allowed_from: Some(List(user.allowed_from.clone())).filter(|list| !list.is_empty()),
        send: user.send.clone(),
        on_exhausted: user.on_exhausted,
        ..Rule::default()
    }
}
