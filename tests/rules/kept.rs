//! Takes a message as far as the spool would keep it, with no relay, for tests that need many.

use bird_relay::clock::Moment;
use bird_relay::config::Config;
use bird_relay::convert::{Converted, Rejection, convert};
use bird_relay::mail::{Envelope, Origin};
use bird_relay::queue::{Group, Manifest, QueueId, Request};
use bird_relay::spool::frame::{self, Kind};
use bird_relay::upstream::{self, Item, bird};
use serde_json::Value;

use crate::support::Mail;

pub fn config(toml: &str) -> Config {
    toml::from_str(toml).unwrap()
}

pub fn origin(client: &str) -> Origin {
    Origin { client: Some(client.parse().unwrap()), ..Origin::default() }
}

pub fn converted(config: &Config, origin: &Origin, mail: &Mail) -> Result<Converted, Rejection> {
    let envelope = Envelope::new(mail.from.clone(), mail.to.clone());
    convert(&envelope, &mail.bytes(), &config.rules_for_kept(origin))
}

/// The message's requests.
pub fn items(config: &Config, origin: &Origin, mail: &Mail) -> Result<Vec<Item>, Rejection> {
    let message =
        upstream::prepare(converted(config, origin, mail)?, mail.from.clone(), origin.clone());
    let (mut recipients, mut groups, mut frames) = (Vec::new(), Vec::new(), Vec::new());
    for (new, payload) in message.payloads.into_iter().zip(0..) {
        for group in (new.group)(new.recipients) {
            let upstream = new.upstream.clone();
            groups.push(Group {
                upstream,
                payload,
                recipients: group.len() as u8,
                priority: new.priority,
            });
            recipients.extend(group);
        }
        frames.push(new.frame.0.concat());
    }
    let id = QueueId::default();
    let manifest = Manifest { id, summary: message.summary, recipients, groups };
    let item = |request: Request| {
        let payload = frame::contents(Kind::PAYLOAD, &frames[usize::from(request.payload)]);
        Item { request, manifest: manifest.clone(), payload: payload.unwrap().to_vec().into() }
    };
    Ok(manifest.first_requests(Moment(0)).into_iter().map(item).collect())
}

/// What Bird would get.
pub fn request(item: &Item) -> Value {
    serde_json::from_slice(&bird::request_bytes(item)).unwrap()
}
