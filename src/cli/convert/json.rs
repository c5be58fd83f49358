//! A converted message as JSON, with each request as its upstream would get it.

use std::io::{self, Write};

use crate::convert::Converted;
use crate::upstream::bird::wire::{self, Metadata};
use crate::upstream::smtp::Transaction;

/// Stands where the id of a spooled message would.
const NO_QUEUE_ID: &str = "00000000000000000000000000";

/// Writes one request at a time: a large message may make a thousand.
pub fn write_json(out: &mut impl Write, converted: &Converted) -> io::Result<()> {
    out.write_all(b"{\"requests\":[")?;
    // The spool numbers a request by the count of recipients in the requests before it.
    let (mut part, mut priorities, mut content) = (0, Vec::new(), converted.content.clone());
    let mut upstreams = Vec::new();
    for version in &converted.versions {
        version.apply_to(&mut content);
        let content = serde_json::to_vec(&content)?;
        let headers: Vec<_> = version.headers.iter().collect();
        for group in wire::group(version.recipients.clone()) {
            let metadata = Metadata { queue_id: NO_QUEUE_ID.into(), part };
            let group: Vec<_> = group.iter().collect();
            out.write_all(if part == 0 { b"" } else { b"," })?;
            out.write_all(&wire::request(&group, &headers, &metadata, &content))?;
            part += group.len() as u16;
            priorities.push(version.priority);
            upstreams.push(version.route.name());
        }
    }
    out.write_all(b"],\"smtp\":[")?;
    for (index, (original, transaction)) in Transaction::all_of(&converted.originals).enumerate() {
        let mut json = transaction.json(&original.route);
        json["priority"] = original.priority.name().into();
        write!(out, "{}{json}", if index == 0 { "" } else { "," })?;
    }
    writeln!(
        out,
        "],\"changes\":{},\"priorities\":{},\"upstreams\":{},\"rules\":{}}}",
        serde_json::to_string(&converted.changes)?,
        serde_json::to_string(&priorities)?,
        serde_json::to_string(&upstreams)?,
        serde_json::to_string(&converted.rulings.explain())?,
    )
}
