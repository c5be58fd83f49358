//! Email addresses as the API reads them.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Address {
    pub email: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl Address {
    /// Reads `user@host` or `Name <user@host>`.
    pub(super) fn from_text(text: &str) -> Self {
        let Some((name, email)) = text.strip_suffix('>').and_then(|t| t.rsplit_once('<')) else {
            return Self { email: text.into(), name: None };
        };
        let name = name.trim().trim_matches('"');
        Self { email: email.into(), name: (!name.is_empty()).then(|| name.into()) }
    }

    pub(super) fn domain(&self) -> &str {
        self.email.rsplit_once('@').map_or("", |(_, domain)| domain)
    }

    /// RFC 5321 4.1.2 with the UTF-8 of RFC 6531, and a domain of at least two labels.
    pub(super) fn is_valid(&self) -> bool {
        let Some((local, domain)) = self.email.rsplit_once('@') else { return false };
        let word = |text: &str, signs: &str| {
            let allowed = |c: char| c.is_ascii_alphanumeric() || !c.is_ascii() || signs.contains(c);
            !text.is_empty() && text.chars().all(allowed)
        };
        let quoted = local.len() > 2 && local.starts_with('"') && local.ends_with('"');
        let label = |label: &str| word(label, "-") && label.trim_matches('-') == label;
        (5..=254).contains(&self.email.len())
            && !self.email.contains(char::is_control)
            && (quoted || local.split('.').all(|atom| word(atom, "!#$%&'*+-/=?^_`{|}~")))
            && (domain.contains('.') || domain.eq_ignore_ascii_case("localhost"))
            && domain.split('.').all(label)
    }

    /// Whether Bird refuses to send to this domain, as one that nobody receives at.
    pub(super) fn is_reserved(&self) -> bool {
        let domain = self.domain().to_ascii_lowercase();
        ["example.com", "example.net", "example.org", "example.edu", "test.com"]
            .contains(&domain.as_str())
            || matches!(
                domain.rsplit('.').next(),
                Some("test" | "example" | "invalid" | "localhost")
            )
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name} <{}>", self.email),
            None => f.write_str(&self.email),
        }
    }
}
