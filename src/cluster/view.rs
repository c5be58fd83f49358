//! The cluster as the operator sees it.

use crate::clock::Moment;
use crate::scheduler::PeerBacklog;

/// The cluster, as this relay last saw it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterView {
    /// Why Redis is not in use. Until it is again, the ledger and the receipts are local.
    pub fault: Option<String>,
    /// This relay too.
    pub peers: Vec<Peer>,
    /// Relays that are gone with mail waiting, by name. Each stays until it is back, or for a day.
    pub absent: Vec<AbsentPeer>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AbsentPeer {
    pub name: String,
    /// Requests that it had yet to send, which no other relay can.
    pub backlog: u64,
    pub seen: Moment,
    /// It was stopped in good order. Otherwise its lease ran out.
    pub left: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub name: String,
    pub is_self: bool,
    /// Requests that it has yet to send.
    pub backlog: u64,
    /// Those of them that are waiting for the quota, and for nothing else.
    pub waiting: PeerBacklog,
    /// Those that it has admitted, which go before any backlog.
    pub admitted: u64,
    pub seen: Moment,
}
