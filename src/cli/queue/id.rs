//! Reads a queue id as an operator types or pastes it.

use crate::queue::QueueId;

pub fn parse(text: &str) -> Result<QueueId, &'static str> {
    if text.eq_ignore_ascii_case("all") {
        return Err("`queue delete` and `queue retry` take --all for everything in the queue");
    }
    // The punctuation that follows an id in a reply or a log is easily copied with it.
    let id = text.trim().trim_end_matches([';', ',', '.']).parse();
    id.map_err(|_| "a queue id has 26 letters and digits; `queue show MESSAGE-ID` finds it")
}
