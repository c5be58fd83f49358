//! What `check` has found, and what to do about it.

use std::fmt::Display;

use serde::Serialize;

pub const GIVE_ACCESS: &str = "Give the relay's user read access to the file and the folders above \
                           it, and run this as that user.";

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Warning,
    Error,
}

#[derive(Serialize)]
pub struct Finding {
    pub level: Level,
    pub subject: &'static str,
    pub message: String,
    /// Every complaint has one.
    pub advice: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub ok: bool,
    pub findings: Vec<Finding>,
    /// Absent if they could not be read.
    pub verified_domains: Option<Vec<String>>,
}

impl Report {
    fn add(
        &mut self,
        level: Level,
        subject: &'static str,
        message: String,
        advice: Option<String>,
    ) {
        self.findings.push(Finding { level, subject, message, advice });
    }

    pub fn ok(&mut self, subject: &'static str, message: impl Display) {
        self.add(Level::Ok, subject, message.to_string(), None);
    }

    pub fn warn(&mut self, subject: &'static str, message: impl Display, advice: impl Display) {
        self.add(Level::Warning, subject, format!("{message:#}"), Some(advice.to_string()));
    }

    pub fn fail(&mut self, subject: &'static str, message: impl Display, advice: impl Display) {
        self.add(Level::Error, subject, format!("{message:#}"), Some(advice.to_string()));
    }

    pub fn count(&self, level: Level) -> u64 {
        self.findings.iter().filter(|finding| finding.level == level).count() as u64
    }
}
