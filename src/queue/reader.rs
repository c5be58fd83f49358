//! Reads what is committed of the queue. Needs no lock, and so may be a moment behind.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::finished::Finished;
use super::id::RequestId;
use super::loaded::{Loaded, Message, Missing};
use super::manifest::Manifest;
use super::receipt::{Receipt, ReceiptKey};
use super::request::Request;
use super::rows::{Meta, Row, decode};
use crate::spool::frame::{self, HEADER_LEN, Kind};
use crate::spool::{Place, Result, Spool, Unreadable};

/// One hint stays within a stretch of this size, since Linux may ignore the rest of a longer one.
const STRETCH: u64 = 128 << 10;
/// Between manifests that are further apart, the bodies are not worth reading.
const CLOSE: u64 = 16 << 10;

#[derive(Clone)]
pub struct Reader(pub Arc<Spool>);

impl Reader {
    fn get<T: DeserializeOwned>(&self, row: Row) -> Result<Option<T>> {
        self.0.get(&row.key())?.as_deref().map(decode).transpose()
    }

    fn scan<T: DeserializeOwned>(&self, from: Row, to: Row, limit: usize) -> Result<Vec<T>> {
        self.0.scan(&from.key(), &to.key(), limit)?.iter().map(|(_, value)| decode(value)).collect()
    }

    pub(super) fn meta(&self) -> Result<Meta> {
        Ok(self.get(Row::Meta)?.unwrap_or_default())
    }

    pub fn request(&self, id: RequestId) -> Result<Option<Request>> {
        self.get(Row::Request(id))
    }

    /// Up to `limit` requests that are in the queue, in order of arrival.
    pub fn requests(&self, ids: Range<RequestId>, limit: usize) -> Result<Vec<Request>> {
        self.scan(Row::Request(ids.start), Row::Request(ids.end), limit)
    }

    /// All of those, read a `page` at a time.
    pub fn each_request(
        &self,
        mut ids: Range<RequestId>,
        page: usize,
    ) -> impl Iterator<Item = Result<Request>> {
        let next_page = move || match self.requests(ids.clone(), page) {
            Ok(requests) => {
                ids.start = requests.last()?.id().next();
                Some(requests.into_iter().map(Ok).collect())
            }
            Err(error) => Some(vec![Err(error)]),
        };
        std::iter::from_fn(next_page).flatten()
    }

    /// Up to `limit` rows about requests that have lately left the queue, in order of arrival.
    pub fn finished(&self, ids: Range<RequestId>, limit: usize) -> Result<Vec<Finished>> {
        self.scan(Row::Finished(ids.start), Row::Finished(ids.end), limit)
    }

    /// Up to `limit` receipts, in the order in which their copies came: the first, or those `after` one.
    pub fn receipts(
        &self,
        after: Option<&(ReceiptKey, Receipt)>,
        limit: usize,
    ) -> Result<Vec<(ReceiptKey, Receipt)>> {
        let (key, serial) = after.map(|(key, it)| (*key, it.id.serial())).unwrap_or_default();
        let just_after = [Row::Receipt(key, serial).key(), vec![0]].concat();
        let pairs = self.0.scan(&just_after, &Row::Receipt(key, u64::MAX).key(), limit)?;
        let key = |stored: &[u8]| ReceiptKey(stored.last_chunk().copied().unwrap_or_default());
        pairs.iter().map(|(stored, value)| Ok((key(stored), decode(value)?))).collect()
    }

    /// Asks the disk for the manifests of these `requests`, with one hint for those that lie close
    /// together. An old backlog has left the page cache, and a walk through it would otherwise wait
    /// for the disk at every message.
    pub fn expect_manifests(&self, requests: &[Request]) {
        let stretch = |it: Place| (it.segment, it.offset / STRETCH);
        let follows_closely = |one: &Request, next: &Request| {
            let gap = next.place.offset.checked_sub(one.place.offset);
            stretch(one.place) == stretch(next.place) && gap.is_some_and(|gap| gap <= CLOSE)
        };
        for run in requests.chunk_by(follows_closely) {
            let (first, last) = (run[0].place, run[run.len() - 1].place);
            let len = last.offset - first.offset + u64::from(last.manifest_len);
            self.0.store().read_ahead(first.segment, first.offset, len);
        }
    }

    pub fn manifest(&self, request: &Request) -> Result<Manifest, Unreadable> {
        manifest_in(&self.0.read(request.place, request.place.manifest_len.into())?, request)
    }

    /// The manifest, and the payload that the request carries.
    pub fn entry(&self, request: &Request) -> Result<(Manifest, Bytes), Unreadable> {
        let bytes = Bytes::from(self.0.read(request.place, request.place.len)?);
        let manifest = manifest_in(&bytes, request)?;
        let (mut rest, mut payload) = (&bytes[request.place.manifest_len as usize..], &[][..]);
        for _ in 0..=request.payload {
            payload = frame::contents(Kind::PAYLOAD, rest)
                .ok_or_else(|| damaged(request, "the content fails its checksum"))?;
            rest = &rest[HEADER_LEN + payload.len()..];
        }
        Ok((manifest, bytes.slice_ref(payload)))
    }

    /// Reads what a command is `missing`.
    pub fn load(&self, missing: &[Missing]) -> Result<Loaded> {
        let mut read = Loaded::default();
        for each in missing {
            match each {
                Missing::Message(serial) => {
                    _ = read.messages.insert(*serial, (self.message(*serial)?, 0))
                }
                Missing::Receipts(key, serials) => {
                    let copy = |serial: &u64| self.get(Row::Receipt(*key, *serial)).transpose();
                    let copies = serials.iter().filter_map(copy).collect::<Result<_>>()?;
                    read.receipts.insert(*key, (copies, 0));
                }
            }
        }
        Ok(read)
    }

    fn message(&self, serial: u64) -> Result<Message> {
        let requests = self.requests(RequestId::of_message(serial), usize::MAX)?;
        let manifest = requests.first().map(|first| self.manifest(first)).transpose();
        let is_unreadable_for_now = matches!(manifest, Err(Unreadable::ForNow(_)));
        let manifest = manifest.ok().flatten().map(Arc::new);
        let is_held = requests.iter().any(|request| request.held);
        let with_receipts = manifest.iter().filter(|it| is_held || it.summary.is_keyed());
        let receipt_keys = with_receipts.flat_map(|manifest| manifest.receipt_keys()).collect();
        let requests = requests.into_iter().map(|request| (request.part, request)).collect();
        Ok(Message { manifest, is_unreadable_for_now, requests, receipt_keys })
    }
}

fn damaged(request: &Request, why: &str) -> Unreadable {
    Unreadable::Damaged { segment: request.place.segment, why: why.into() }
}

fn manifest_in(entry: &[u8], request: &Request) -> Result<Manifest, Unreadable> {
    let manifest = frame::contents(Kind::MANIFEST, entry).and_then(Manifest::decode);
    (manifest.filter(|manifest| manifest.id == request.message))
        .ok_or_else(|| damaged(request, "the envelope fails its checksum"))
}
