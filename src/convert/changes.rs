//! Lists what conversion has changed or dropped, for the log and for `bird-relay convert`.

/// Changes that are listed for one message, so that its log line stays short.
const MAX_CHANGES: usize = 50;

#[derive(Default)]
pub struct Changes(pub Vec<String>);

impl Changes {
    /// Adds a change, unless it is listed already or the list is full.
    pub fn note(&mut self, change: impl Into<String>) {
        let change = change.into();
        if self.0.len() == MAX_CHANGES {
            self.0.push("further changes are not listed".into());
        } else if self.0.len() < MAX_CHANGES && !self.0.contains(&change) {
            self.0.push(change);
        }
    }
}
