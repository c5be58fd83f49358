//! A lane's side of admission: whether the quota has room, and where new requests wait.

use super::lane::Lane;
use super::line::Queued;
use super::waiting::Withheld;
use crate::clock::Moment;
use crate::mail::Priority;
use crate::queue::{Flow, Request, RequestId};
use crate::quota::{Endpoint, Pace};

/// An admitted message takes along the backlog of its flow and of higher priorities, if that is no
/// longer than this. There is room for more only while no limit is known, which may end at any moment.
const LONGEST_OVERTAKE: u64 = 4096;

impl Lane {
    /// How many more requests of `flow` would have their turn within what is left of the window.
    pub fn room_for(&self, flow: Flow, now: Moment) -> u64 {
        let Self { waiting, peers, quota, .. } = self;
        // Mail that is admitted already will leave first, whichever flow it is of.
        let first = waiting.admitted.len() as u64 + waiting.reserved + peers.admitted;
        let turns = u64::from(waiting.backlog.waiting(flow)) + 1;
        let at_peers: u64 = peers.backlogs.iter().map(|it| it.ahead(flow.priority(), turns)).sum();
        let ahead = first + waiting.backlog.ahead(flow, first) + at_peers;
        quota.ledger.budget(Endpoint::Send, now).saturating_sub(ahead)
    }

    /// Lines up a new message's requests of one flow, given the `room` that there was for it. With a
    /// time to `withhold` them until, they wait for [`Self::release`]. Gives whether it is next to leave.
    pub fn add(
        &mut self,
        requests: &[&Request],
        room: u64,
        withhold: Option<Moment>,
        now: Moment,
    ) -> bool {
        let (waiting, flow) = (&mut self.waiting, requests[0].flow);
        let older =
            u64::from(waiting.backlog.waiting(flow)) + waiting.backlog.above(flow.priority());
        // Bulk mail keeps to the even pace, so that it never spends a window early.
        let is_paced = flow.priority() == Priority::Bulk;
        // A message is admitted as one unit. If it is more requests than fit, the rest take their turn.
        let at_once = match room {
            _ if room == 0 || older >= LONGEST_OVERTAKE || is_paced => 0,
            _ if requests.len() as u64 <= room => requests.len(),
            _ => 1,
        };
        let is_next = match is_paced {
            true => waiting.backlog.is_empty() && self.quota.ledger.allows_backlog(now),
            false => older == 0,
        };
        let is_next = is_next && self.next_call <= now;
        if at_once > 0 {
            waiting.backlog.hand_over(flow, &mut waiting.admitted);
        }
        for (index, request) in requests.iter().enumerate() {
            let (message, queued) = (request.message, Queued::from(*request));
            let pace = if index < at_once { Pace::AtOnce } else { Pace::Spread };
            match withhold {
                Some(until) => waiting.withhold(Withheld { message, queued, until, pace }),
                None => waiting.line(pace).push(queued),
            }
        }
        is_next && room > 0 && withhold.is_none()
    }

    /// Ends the withholding of a request. `rest` is what is left of it to line up, if anything is.
    pub fn release(&mut self, id: RequestId, rest: Option<RequestId>) {
        if let Some((withheld, id)) = self.waiting.take_withheld(id).zip(rest) {
            self.waiting.line(withheld.pace).push(Queued { id, ..withheld.queued });
        }
    }

    /// Releases the requests whose time is up. Gives the number of their messages.
    pub fn release_overdue(&mut self, now: Moment) -> usize {
        let overdue = self.waiting.withheld.values().filter(|withheld| withheld.until <= now);
        let ids = Vec::from_iter(overdue.map(|withheld| withheld.queued.id));
        ids.iter().for_each(|id| self.release(*id, Some(*id)));
        ids.chunk_by(|one, other| one.serial() == other.serial()).count()
    }
}
