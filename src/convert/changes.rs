//! Lists what conversion has changed or dropped, for the log and for `bird-relay convert`.

/// Changes that are listed for one message, so that its log line stays short.
const MAX_CHANGES: usize = 50;

/// Each change, with whether it holds at an SMTP host too.
#[derive(Clone, Default)]
pub struct Changes(Vec<(String, bool)>);

impl Changes {
    /// Adds a change that is made for Bird.
    pub fn note(&mut self, change: impl Into<String>) {
        self.add(change.into(), false);
    }

    /// Adds a change that is not Bird's doing.
    pub fn note_for_all(&mut self, change: impl Into<String>) {
        self.add(change.into(), true);
    }

    /// Does nothing if it is listed already or the list is full.
    fn add(&mut self, change: String, is_for_all: bool) {
        if self.0.len() == MAX_CHANGES {
            self.0.push(("further changes are not listed".into(), true));
        } else if self.0.len() < MAX_CHANGES && self.0.iter().all(|(known, _)| *known != change) {
            self.0.push((change, is_for_all));
        }
    }

    /// Those that hold for a message, given whether any of it `goes_to_bird`.
    pub fn into_list(self, goes_to_bird: bool) -> Vec<String> {
        let held = self.0.into_iter().filter(|(_, is_for_all)| goes_to_bird || *is_for_all);
        held.map(|(change, _)| change).collect()
    }
}
