//! Describes a mistake in the file, with its line and key. The parsers quote the value, which is
//! left out here: a secret may have been pasted under any key.

use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::environment::Variable;

/// The parsers' words for what they expected, and ours.
const REWORDINGS: [(&str, &str); 16] = [
    ("expected struct When", r#"expected a table, as in when = { user = "shop" }"#),
    ("expected struct Limit", LIMIT),
    ("expected struct Rate", r#"expected a table, as in rate = { messages = 30, every = "1m" }"#),
    ("expected a nonzero", "expected a whole number, at least 1 and without quotes"),
    ("expected a map", r#"expected names with their values, as in { name = "value" }"#),
    ("expected a duration", r#"expected a time in quotes, such as "30s", "15m" or "5d""#),
    ("expected parsable string", SIZE),
    ("expected an integer or string", SIZE),
    ("expected integer overflow", SIZE),
    ("invalid socket address syntax", ADDRESS),
    ("expected socket address", ADDRESS),
    ("expected a sequence", "expected a list, as in key = [\"...\"] or under a [[double]] heading"),
    ("expected a boolean", "expected true or false, without quotes"),
    ("wanted ", "expected a word in quotes"),
    ("expected struct", "expected a table, under a [single] heading"),
    ("expected u", "expected a whole number, not negative and without quotes"),
];
const SINGLE_TABLES: [&str; 9] =
    ["api", "spool", "http", "log", "limits", "send", "mail", "notices", "cluster"];
const LIMIT: &str = r#"expected a table, as in limit = { per = "client", messages = 500, every = "1h", over = "defer" }"#;
const SIZE: &str = r#"expected a size such as "20MB" or "1GiB""#;
const ADDRESS: &str = r#"expected an IP address and a port, such as "127.0.0.1:2525" or "[::]:25""#;

pub(super) struct Mistake {
    /// Such as `listener[1].trusted_networks[0]`.
    pub key: String,
    pub cause: String,
}

/// A file's name and text, and the variables that override it. Keys can be found in these.
pub(super) struct Source<'a> {
    pub path: Option<&'a Path>,
    pub text: &'a str,
    pub variables: &'a [Variable],
}

impl Source<'_> {
    /// Where `key` starts, else its nearest table, and whether it is `key` itself.
    fn find(&self, key: &str) -> (usize, bool) {
        let Ok(root) = DeTable::parse(self.text) else { return (0, false) };
        let root = DeValue::Table(root.into_inner());
        let (mut value, mut offset, mut rest) = (&root, 0, key);
        while !rest.is_empty() {
            let next = match value {
                DeValue::Array(items) => (rest.strip_prefix('[').and_then(|r| r.split_once(']')))
                    .and_then(|(index, after)| {
                        Some((items.get(index.parse::<usize>().ok()?)?, after))
                    }),
                // A key may have dots of its own, as an alias does.
                DeValue::Table(table) => (table.iter())
                    .filter_map(|(name, item)| Some((item, rest.strip_prefix(&**name.get_ref())?)))
                    .filter(|(_, after)| after.is_empty() || after.starts_with(['.', '[']))
                    .min_by_key(|(_, after)| after.len()),
                _ => None,
            };
            let Some((item, after)) = next else { return (offset, false) };
            (value, offset) = (item.get_ref(), item.span().start);
            rest = after.strip_prefix('.').unwrap_or(after);
        }
        (offset, true)
    }

    /// `FILE:LINE`.
    pub fn line(&self, offset: usize) -> String {
        let line = self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        format!("{}:{line}", self.path.unwrap_or(Path::new("")).display())
    }

    /// The variable that sets `key` or a table around it. For a table that the file lacks, one that
    /// sets something in it.
    fn variable(&self, key: &str) -> Option<&Variable> {
        let is_within = |inner: &str, outer: &str| {
            inner.strip_prefix(outer).is_some_and(|it| it.is_empty() || it.starts_with(['.', '[']))
        };
        let inside = || self.variables.iter().find(|it| is_within(&it.key, key));
        let around = self.variables.iter().rfind(|it| is_within(key, &it.key));
        around.or_else(|| inside().filter(|_| !self.find(key).1))
    }

    /// `FILE:LINE: KEY`, or `VARIABLE: KEY`.
    pub fn place(&self, key: &str) -> String {
        let plain = without_indexes(key);
        match (self.variable(key), self.path) {
            (Some(variable), _) => format!("{}: {plain}", variable.name),
            (None, Some(_)) => format!("{}: {plain}", self.line(self.find(key).0)),
            (None, None) => plain,
        }
    }

    pub fn syntax_error(&self, error: &toml::de::Error) -> String {
        let offset = error.span().map_or(0, |span| span.start);
        let start = self.text.get(..offset).and_then(|before| before.rfind('\n'));
        let (earlier, rest) = self.text.split_at(start.map_or(0, |at| at + 1));
        let is_key = |word: &&str| {
            !word.is_empty() && word.chars().all(|c| c.is_ascii_lowercase() || "_.".contains(c))
        };
        let line = rest.lines().next().unwrap_or_default();
        // Text that was copied from a web page has these, and looks right.
        let is_lookalike = |c: &char| !c.is_ascii() && !c.is_alphanumeric();
        let cause = match line.chars().take_while(|&c| c != '#').find(is_lookalike) {
            Some(c) => format!(
                "{}; the line has U+{:04X}, which may only look like a space or a quote",
                error.message(),
                u32::from(c)
            ),
            None if line.starts_with("```") => "this is a Markdown code fence; remove it".into(),
            None => error.message().to_owned(),
        };
        let assignment = line.split_once('=');
        let Some(key) = assignment.map(|(key, _)| key.trim()).filter(is_key) else {
            return format!("{}: {cause}", self.line(offset));
        };
        let heading = earlier.lines().rev().find_map(|line| line.trim_start().strip_prefix('['));
        let table = heading.and_then(|text| text.trim_start_matches('[').split(']').next());
        let table = table.filter(is_key).map(|name| format!("{name}.")).unwrap_or_default();
        format!("{}: {table}{key}: {cause}", self.line(offset))
    }

    /// An unknown or missing key, or a value of the wrong type.
    pub fn schema_error(&self, error: &serde_path_to_error::Error<toml::de::Error>) -> String {
        let (key, message) = (error.path().to_string(), error.inner().message());
        // serde puts what it found before this, and what it wanted after.
        let cause = match message.rsplit_once(", expected ") {
            // serde reads a list of tables as one table's values, in order.
            _ if key.strip_suffix("[0]").is_some_and(|name| SINGLE_TABLES.contains(&name)) => {
                "expected struct".into()
            }
            Some((_, keys)) if message.starts_with("unknown field") => {
                format!("unknown key; expected {keys}")
            }
            Some((_, "a string")) if self.variable(&key).is_some() => {
                r#"expected text; put quotes in the value, as in NAME='"1234"'"#.into()
            }
            Some((_, wanted)) => format!("expected {wanted}"),
            None => message.replace("missing field", "missing key"),
        };
        let plainer = REWORDINGS.iter().find(|(theirs, _)| cause.starts_with(theirs));
        format!("{}: {}", self.place(&key), plainer.map_or(&*cause, |(_, ours)| ours))
    }
}

/// A key without its indexes, which the line number makes needless.
fn without_indexes(key: &str) -> String {
    let mut pieces = key.split('[');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    plain.extend(pieces.map(|piece| piece.split_once(']').map_or(piece, |(_, after)| after)));
    plain.replace(char::is_control, "?")
}
