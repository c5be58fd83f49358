//! Finds rows, a page at a time, so that no search holds the history for long.

use std::ops::Range;

use super::database::{Database, Result};
use super::record::Record;
use super::recorder::History;
use crate::mail::address;
use crate::queue::QueueId;
use crate::rules::pattern;

/// Rows that one page gives, and that it may read to find them.
const PAGE: usize = 1000;
const SCAN: i64 = 100_000;

/// Each can use an index, given the condition under which that has the row.
const BY_ADDRESS: [&str; 5] = [
    "recipient = ?1",
    "original = ?1",
    "mail_from = ?1",
    "sender = ?1 AND sender != mail_from",
    "original_sender = ?1",
];
const BY_OTHER_ID: [&str; 3] =
    ["message_id = ?1", "message_id = '<' || ?1 || '>'", "upstream_id = ?1"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Search {
    All,
    QueueId(QueueId),
    /// Of a recipient or a sender.
    Address(String),
    /// An address, a Message-ID or Bird's id. The first two look alike.
    Name(String),
    /// Of recipients' addresses, with `*`. In lower case, like the next.
    Pattern(String),
    /// Words of a subject. One alone may also be a recipient's domain, or an id of another shape.
    Words(Vec<String>),
}

/// When mail must have been under way, in milliseconds since 1970.
pub type Period = Range<u64>;

#[derive(Default)]
pub struct Found {
    pub records: Vec<Record>,
    /// The numbers of the rows that are still to be searched.
    pub rest: Option<Range<i64>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    OldestFirst,
    NewestFirst,
}

impl Search {
    /// For whatever a person has typed.
    pub fn typed(text: &str) -> Self {
        let text = text.trim();
        // As copied from a header: `Ann <ann@example.org>`, or a Message-ID.
        let bracketed = text.strip_suffix('>').and_then(|text| text.rsplit_once('<'));
        let name = bracketed
            .filter(|(before, it)| before.is_empty() || it.contains('@'))
            .map_or(text, |(_, it)| it);
        let name = name.strip_prefix("mailto:").unwrap_or(name);
        let is_one =
            !name.contains(char::is_whitespace) || name.starts_with('"') && name.contains("\"@");
        match name.rsplit_once('@') {
            _ if !is_one => Self::Words(text.split_whitespace().map(str::to_lowercase).collect()),
            Some(("", domain)) => Self::Pattern(address::key(&format!("*@{domain}"))),
            Some(_) if name.contains('*') => Self::Pattern(address::key(name)),
            Some(_) => Self::Name(name.into()),
            None if let Ok(id) = name.parse() => Self::QueueId(id),
            None if name.starts_with("em_") && name.len() > 20 => Self::Name(name.into()),
            None => Self::Words(vec![name.to_lowercase()]),
        }
    }

    /// The conditions that find its rows, and their value. `None` if no index can.
    fn by_index(&self) -> Option<(Vec<&'static str>, String)> {
        match self {
            Self::QueueId(id) => Some((vec!["id = ?1"], id.to_string())),
            // The indexes know the letter case of ASCII alone.
            Self::Address(name) if name.is_ascii() => Some((BY_ADDRESS.into(), name.clone())),
            Self::Name(name) if name.is_ascii() => {
                Some(([&BY_ADDRESS[..], &BY_OTHER_ID].concat(), name.clone()))
            }
            _ => None,
        }
    }

    /// A test for a row's recipient, original recipient, envelope sender, From, original From, subject,
    /// Message-ID and upstream's id. Queue ids are not among those, so a search for one passes any row.
    pub fn test(&self) -> impl Fn([&str; 8]) -> bool {
        let key = match self {
            Self::Address(name) | Self::Name(name) => address::key(name),
            Self::Words(words) if words.len() == 1 => address::key(&format!("@{}", words[0])),
            _ => String::new(),
        };
        move |texts| {
            let [recipient, original, .., subject, message_id, upstream_id] = texts;
            let message_id = message_id.trim_matches(['<', '>']);
            let has_address =
                || texts[..5].iter().any(|it| !it.is_empty() && address::key(it) == key);
            match self {
                Self::All | Self::QueueId(_) => true,
                Self::Address(_) => has_address(),
                Self::Name(name) => has_address() || message_id == name,
                Self::Pattern(it) => [recipient, original]
                    .iter()
                    .any(|to| !to.is_empty() && pattern::matches(it, to)),
                Self::Words(words) => {
                    let subject = subject.to_lowercase();
                    let is_named = |word: &String| {
                        let is_domain = |to: &str| {
                            to.rfind('@').is_some_and(|at| to[at..].eq_ignore_ascii_case(&key))
                        };
                        let mut names = [recipient, original, message_id]
                            .into_iter()
                            .chain(upstream_id.split([' ', '=']));
                        is_domain(recipient)
                            || is_domain(original)
                            || names.any(|it| it.eq_ignore_ascii_case(word))
                    };
                    words.iter().all(|word| subject.contains(word))
                        || matches!(&words[..], [word] if is_named(word))
                }
            }
        }
    }
}

impl History {
    /// The numbers of all the rows that there are now. A search begins with these.
    pub fn all_rows(&self) -> Result<Range<i64>> {
        self.with(|database| {
            let end =
                |sql| Ok::<_, super::Error>(database.number(sql, [])?.unwrap_or_default() as i64);
            Ok(end("SELECT min(row) FROM recipients")?..end("SELECT max(row) FROM recipients")? + 1)
        })
    }

    /// Up to `limit` of the `rows` that match, newest first.
    pub fn newest(
        &self,
        search: &Search,
        period: &Period,
        rows: Range<i64>,
        limit: usize,
    ) -> Result<Found> {
        self.with(|database| {
            let (numbers, rest) =
                find(database, search, period, rows, limit.min(PAGE), Order::NewestFirst)?;
            let records = numbers.iter().map(|row| database.records("row = ?", [row]));
            Ok(Found { records: records.collect::<Result<Vec<_>>>()?.concat(), rest })
        })
    }

    /// Every row of the next messages that have a match among `rows`, oldest first.
    pub fn oldest_messages(&self, search: &Search, rows: Range<i64>) -> Result<Found> {
        self.with(|database| {
            let (numbers, mut rest) =
                find(database, search, &(0..u64::MAX), rows, PAGE, Order::OldestFirst)?;
            let (mut records, mut given) = (Vec::<Record>::new(), std::collections::HashSet::new());
            for row in numbers {
                if !given.contains(&row) {
                    let message =
                        "id = (SELECT id FROM recipients WHERE row = ?) ORDER BY part, position";
                    let own = database.records(message, [row])?;
                    given.extend(own.iter().filter_map(|record| record.row));
                    records.extend(own);
                }
            }
            while let Some(rest) = rest.as_mut().filter(|rest| given.contains(&rest.start)) {
                rest.start += 1;
            }
            Ok(Found { records, rest })
        })
    }

    /// Deletes the next rows among `rows` that name `address`, and gives them.
    pub fn forget(&self, address: &str, rows: Range<i64>) -> Result<Found> {
        let found = self.newest(&Search::Address(address.into()), &(0..u64::MAX), rows, PAGE)?;
        self.changing(|database| {
            let delete = |it: &Record| {
                database.execute("DELETE FROM recipients WHERE row = ?", [it.row]).map(drop)
            };
            database.write(|_| found.records.iter().try_for_each(delete))?;
            // The write-ahead log would still hold them.
            database.checkpoint()
        })?;
        Ok(found)
    }
}

/// The numbers of up to `limit` matching rows, and the rows that are left to search.
fn find(
    database: &Database,
    search: &Search,
    period: &Period,
    rows: Range<i64>,
    limit: usize,
    order: Order,
) -> Result<(Vec<i64>, Option<Range<i64>>)> {
    let direction = if order == Order::NewestFirst { "DESC" } else { "ASC" };
    // The plus keeps SQLite from choosing the index of ids for that bound.
    let within =
        format!("row >= ?2 AND row < ?3 AND changed >= ?4 AND +id < ?5 ORDER BY row {direction}");
    // A ULID's time has 48 bits.
    let until = ulid::Ulid::from_parts(period.end.min((1 << 48) - 1), 0).to_string();
    let (mut found, mut searched) = (Vec::new(), rows.clone());
    if let Some((conditions, value)) = search.by_index() {
        for condition in conditions {
            let sql = format!("SELECT row FROM recipients WHERE {condition} AND {within} LIMIT ?6");
            found.extend(database.column::<i64>(
                &sql,
                (&value, rows.start, rows.end, period.start, &until, limit),
            )?);
        }
        found.sort_unstable_by_key(|row| if order == Order::NewestFirst { -row } else { *row });
        found.dedup();
        found.truncate(limit);
    } else {
        match order {
            Order::NewestFirst => searched.start = rows.start.max(rows.end - SCAN),
            Order::OldestFirst => searched.end = rows.end.min(rows.start + SCAN),
        }
        found = scan(
            database,
            &within,
            ("", searched.start, searched.end, period.start, &until),
            search,
            limit,
        )?;
    }
    let last = found.last().filter(|_| found.len() == limit);
    let rest = match order {
        Order::NewestFirst => rows.start..last.map_or(searched.start, |last| *last),
        Order::OldestFirst => last.map_or(searched.end, |last| last + 1)..rows.end,
    };
    Ok((found, Some(rest).filter(|rest| !rest.is_empty())))
}

/// The user's text never becomes SQL, nor a pattern of LIKE: the rows are tested here.
fn scan(
    database: &Database,
    within: &str,
    parameters: impl rusqlite::Params,
    search: &Search,
    limit: usize,
) -> Result<Vec<i64>> {
    let texts =
        "recipient, original, mail_from, sender, original_sender, subject, message_id, upstream_id";
    let sql = format!("SELECT {texts}, row FROM recipients NOT INDEXED WHERE {within}");
    let (mut statement, fits, mut found) =
        (database.connection.prepare_cached(&sql)?, search.test(), Vec::new());
    let mut rows = statement.query(parameters)?;
    while found.len() < limit
        && let Some(row) = rows.next()?
    {
        if fits(std::array::from_fn(|column| {
            row.get_ref_unwrap(column).as_str().unwrap_or_default()
        })) {
            found.push(row.get(8)?);
        }
    }
    Ok(found)
}
