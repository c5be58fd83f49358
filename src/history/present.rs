//! For mail that had not ended when its row was written, the queue has the last word.

use super::record::{Record, Step};
use super::recorder::History;
use crate::engine::Halted;
use crate::mail::Status;
use crate::queue::{Listed, Request};

impl History {
    /// Gives each of the `records` the status that it has now. Nothing is stored.
    pub fn compare_with_queue(&self, records: &mut [Record]) -> Result<(), Halted> {
        let engine = &self.engine;
        for records in records.chunk_by_mut(|one, other| one.id == other.id) {
            if records.iter().all(|record| record.ended.is_some()) {
                continue;
            }
            // In this order, a request that ends meanwhile is seen twice rather than missed.
            let id = records[0].id;
            let requests = engine.or_halt(engine.reader.requests(id.requests(), usize::MAX))?;
            let endings = engine.or_halt(engine.reader.finished(id.requests(), usize::MAX))?;
            for record in records.iter_mut().filter(|record| record.ended.is_none()) {
                let position = record.position;
                let ended = endings.iter().filter(|it| it.outline.id == id);
                let mut ended =
                    ended.filter(|it| it.outline.recipients.iter().any(|(at, _)| *at == position));
                let mut queued = requests
                    .iter()
                    .filter(|it| it.message == id && it.indexes().any(|at| at == position));
                match (ended.next(), queued.next()) {
                    (Some(finished), _) => record.end(&finished.outline, &finished.ending),
                    (None, Some(request)) => show_queued(record, request),
                    (None, None) => {
                        let reason =
                            "it has left the queue, and the history missed how; the log has that";
                        (record.status, record.reason) = (Status::Unknown, Some(reason.into()));
                    }
                }
            }
        }
        Ok(())
    }
}

fn show_queued(record: &mut Record, request: &Request) {
    record.status = match Listed::of(request) {
        Listed::Waiting => Status::Waiting,
        Listed::Held => Status::Held,
        Listed::Sending => Status::Sending,
        Listed::Ambiguous => Status::Ambiguous,
        Listed::Failed => Status::Failed,
        Listed::Parked => Status::Parked,
        Listed::Quarantined => Status::Quarantined,
    };
    record.reason = Step::of_stopped(request, 0).map_or(request.error.clone(), |step| step.reason);
    record.code = request.failure().and_then(|failure| failure.cause.status_code()).map(Into::into);
    (record.part, record.attempts) = (request.part, request.attempts);
}
