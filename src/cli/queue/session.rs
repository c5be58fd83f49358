//! What a `queue` command works with: its way to the spool, and its output.

use serde::de::DeserializeOwned;

use crate::admin::control::ControlRequest;
use crate::admin::entry::Entry;
use crate::admin::filter::Filter;
use crate::admin::queue::{Cursor, Page};
use crate::admin::status::Status;
use crate::cli::control_client::ControlClient;
use crate::cli::global::Global;
use crate::cli::output::{Out, Progress, remark};
use crate::queue::QueueId;

pub struct Session<'a> {
    pub client: ControlClient,
    pub out: Out,
    pub json: bool,
    pub global: &'a Global,
}

impl Session<'_> {
    pub fn status(&mut self, request: &ControlRequest) -> anyhow::Result<Status> {
        self.client.status(request, self.global)
    }

    /// Gives each page to `each`, until the last or until nobody reads the output. `doing` labels
    /// the progress bar; without it there is none.
    pub fn walk<T: DeserializeOwned>(
        &mut self,
        doing: Option<&'static str>,
        request: impl Fn(Option<Cursor>) -> ControlRequest,
        mut each: impl FnMut(&mut Out, T) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (mut cursor, mut progress) = (None, Progress::new());
        loop {
            let Page { found, scanned, total, next, note } = self.client.ask(&request(cursor))?;
            note.into_iter().for_each(remark);
            progress.bar.suspend(|| each(&mut self.out, found))?;
            if let Some(doing) = doing {
                progress.advance(doing, scanned, total);
            }
            cursor = next;
            if cursor.is_none() || self.out.closed {
                return Ok(());
            }
        }
    }

    /// Every request that `filter` matches, in the queue or in its history.
    pub fn find(&mut self, filter: &Filter) -> anyhow::Result<Vec<Entry>> {
        // In this order, a request that is sent meanwhile is seen twice rather than missed.
        let mut found = std::collections::BTreeMap::new();
        for request in [ControlRequest::List, ControlRequest::History] {
            let keep = |_: &mut Out, entries: Vec<Entry>| {
                found.extend(entries.into_iter().map(|each| ((each.id.clone(), each.part), each)));
                Ok(())
            };
            match self.walk(Some("searching"), |cursor| request(filter.clone(), cursor), keep) {
                // What the queue holds must be shown even if the history is out of order.
                Err(error) if !found.is_empty() => remark(format_args!("{error:#}")),
                result => result?,
            }
        }
        Ok(found.into_values().collect())
    }

    /// Why no request of `id` is in the queue.
    pub fn explain_absence(&mut self, id: QueueId) -> anyhow::Result<String> {
        let entries = self.find(&Filter { id: Some(id), ..Filter::default() })?;
        Ok(match entries.last() {
            _ if entries.iter().any(|entry| !entry.state.is_finished()) => {
                format!("{id} does not match the filters")
            }
            Some(entry) => format!("{id} has left the queue: it was {}", entry.state.name()),
            None => format!("{id} is not in the queue"),
        })
    }
}
