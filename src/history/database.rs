//! The SQLite database: how it is opened, and how a [`Record`] is a row.

use std::cell::Cell;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use rusqlite::types::Type;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, Row, ToSql};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::record::Record;
use crate::engine::Halted;
use crate::mail::{Field, Mailbox, Origin, Recipient, ReportWish, Role, Route};
use crate::queue::{QueueId, Summary};
use crate::rules::HeaderMatch;

const VERSION: u32 = 1;
/// How long a write waits for another program's lock. It is tried again later in any case.
const LOCK_PATIENCE: Duration = Duration::from_millis(100);

/// `synchronous = NORMAL` may lose the last batches to a power cut, and the spool still has those.
/// `secure_delete` overwrites what is deleted.
const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA journal_size_limit = 4194304;
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another program has locked it")]
    Locked,
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("a later release has written it")]
    TooNew,
    #[error("{0}")]
    Other(String),
    #[error(transparent)]
    Halted(#[from] Halted),
}

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::{
            FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType, Utf8Error,
        };
        match (error.sqlite_error_code(), &error) {
            (Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked), _) => Self::Locked,
            (Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase), _)
            | (
                _,
                FromSqlConversionFailure(..)
                | IntegralValueOutOfRange(..)
                | InvalidColumnType(..)
                | Utf8Error(..),
            ) => Self::Damaged(error.to_string()),
            _ => Self::Other(error.to_string()),
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

/// What nobody searches by, in one column. As in the spool, it can gain a last field with a default.
#[derive(Serialize, Deserialize)]
struct Rest {
    field: Field,
    role: Role,
    original: Option<String>,
    report: ReportWish,
    listener: Option<SocketAddr>,
    is_notice: bool,
    is_unconvertible: bool,
    header_matches: Vec<HeaderMatch>,
    date: Option<i64>,
    unlisted: Option<u16>,
}

pub struct Database {
    pub connection: Connection,
    /// Counts the writes that change no row.
    upkeep: Cell<u64>,
}

impl Database {
    /// Also gives whether it was empty.
    pub fn open(path: &Path) -> Result<(Self, bool)> {
        let this = Self { connection: Connection::open(path)?, upkeep: Cell::new(0) };
        this.connection.busy_timeout(LOCK_PATIENCE)?;
        this.connection.set_prepared_statement_cache_capacity(32);
        let is_new = match this.number("PRAGMA user_version", [])? {
            Some(0) => true,
            Some(version) if version == u64::from(VERSION) => false,
            _ => return Err(Error::TooNew),
        };
        if is_new {
            // Lets free pages be given back. It can only be chosen before the first table.
            this.connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
        }
        this.connection.execute_batch(SETTINGS)?;
        if is_new {
            this.write(|this| Ok(this.connection.execute_batch(include_str!("schema.sql"))?))?;
        }
        Ok((this, is_new))
    }

    /// Runs `work` in a transaction that has the right to write from its start.
    pub fn write<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let transaction = rusqlite::Transaction::new_unchecked(
            &self.connection,
            rusqlite::TransactionBehavior::Immediate,
        )?;
        let value = work(self)?;
        transaction.commit()?;
        Ok(value)
    }

    /// The same, and on the disk when this returns.
    pub fn write_durably<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.connection.execute_batch("PRAGMA synchronous = FULL")?;
        let result = self.write(work);
        self.connection.execute_batch("PRAGMA synchronous = NORMAL")?;
        result
    }

    /// Gives the number of rows that changed.
    pub fn execute(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(parameters)?)
    }

    /// The first column of every row.
    pub fn column<T: rusqlite::types::FromSql>(
        &self,
        sql: &str,
        parameters: impl Params,
    ) -> Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        Ok(statement.query_map(parameters, |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
    }

    /// The first column of the first row.
    pub fn number(&self, sql: &str, parameters: impl Params) -> Result<Option<u64>> {
        let found = self.connection.prepare_cached(sql)?.query_row(parameters, |row| row.get(0));
        Ok(found.optional()?.flatten())
    }

    pub fn note<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let values = self.column::<String>("SELECT value FROM notes WHERE name = ?", [name])?;
        Ok(values.first().and_then(|value| serde_json::from_str(value).ok()))
    }

    pub fn set_note(&self, name: &str, value: &impl Serialize) -> Result {
        self.execute("REPLACE INTO notes VALUES (?, ?)", [name, &json(value)]).map(drop)
    }

    /// `condition` is what follows WHERE.
    pub fn records(&self, condition: &str, parameters: impl Params) -> Result<Vec<Record>> {
        let mut statement = self
            .connection
            .prepare_cached(&format!("SELECT * FROM recipients WHERE {condition}"))?;
        Ok(statement.query_map(parameters, read)?.collect::<rusqlite::Result<_>>()?)
    }

    pub fn record(&self, id: QueueId, position: u16) -> Result<Option<Record>> {
        Ok(self.records("id = ? AND position = ?", (id.to_string(), position))?.pop())
    }

    pub fn store(&self, record: &Record) -> Result {
        if record.row.is_some() { self.update(record) } else { self.insert(record) }
    }

    /// Sets only what a step can change, since each index of a column that is set costs a write.
    fn update(&self, record: &Record) -> Result {
        let sql = "UPDATE recipients SET part = ?, status = ?, changed = ?, ended = ?, sender = ?,
                       original_sender = ?, upstream_id = ?, attempts = ?, reason = ?, code = ?,
                       followed_since = ?, listed_as = ?, bounce_due = ?, steps = ?
                   WHERE row = ?";
        let values: [&dyn ToSql; 15] = [
            &record.part,
            &record.status.name(),
            &record.changed(),
            &record.ended,
            &record.summary.from,
            &record.summary.original_from,
            &record.upstream_id,
            &record.attempts,
            &record.reason,
            &record.code,
            &record.followed_since,
            &record.listed_as,
            &record.bounce_due,
            &json(&record.steps),
            &record.row,
        ];
        self.execute(sql, &values[..]).map(drop)
    }

    fn insert(&self, record: &Record) -> Result {
        let Record { summary, recipient, upstream, .. } = record;
        let rest = Rest {
            field: recipient.field,
            role: recipient.role.clone(),
            original: recipient.original.clone(),
            report: recipient.report.clone(),
            listener: summary.origin.listener,
            is_notice: summary.is_notice,
            is_unconvertible: summary.is_unconvertible,
            header_matches: summary.header_matches.clone(),
            date: record.date,
            unlisted: record.unlisted,
        };
        // In the order of the table's columns.
        let values: [&dyn ToSql; 28] = [
            &record.row,
            &record.id.to_string(),
            &record.position,
            &record.part,
            &record.status.name(),
            &record.changed(),
            &record.ended,
            &recipient.mailbox.email,
            &record.original(),
            &summary.mail_from,
            &summary.from,
            &summary.original_from,
            &summary.subject,
            &summary.message_id,
            &record.upstream_id,
            &upstream.name(),
            &upstream.kind(),
            &summary.origin.client.map(|client| client.to_string()),
            &summary.origin.user,
            &json(&summary.rules),
            &record.attempts,
            &record.reason,
            &record.code,
            &record.followed_since,
            &record.listed_as,
            &record.bounce_due,
            &json(&record.steps),
            &rmp_serde::to_vec(&rest).expect("memory takes any value"),
        ];
        let sql = "INSERT INTO recipients VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)";
        self.execute(sql, &values[..]).map(drop)
    }

    /// Goes up with everything that may change the file.
    pub fn writes(&self) -> u64 {
        self.connection.total_changes() + self.upkeep.get()
    }

    /// Gives up to `most` free pages back to the disk, and tells whether there are more.
    pub fn give_back_pages(&self, most: u32) -> Result<bool> {
        let free = self.number("PRAGMA freelist_count", [])?.unwrap_or_default();
        if free > 0 {
            self.upkeep.update(|count| count + 1);
            // It frees one page for each row that is asked of it.
            let mut vacuum =
                self.connection.prepare_cached(&format!("PRAGMA incremental_vacuum({most})"))?;
            let mut pages = vacuum.raw_query();
            while pages.next()?.is_some() {}
        }
        Ok(free > most.into())
    }

    /// Moves what is in the write-ahead log into the file, syncs that, and empties the log.
    pub fn checkpoint(&self) -> Result {
        self.upkeep.update(|count| count + 1);
        self.number("PRAGMA wal_checkpoint(TRUNCATE)", []).map(drop)
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("memory takes any value")
}

fn unreadable(error: impl std::error::Error + Send + Sync + 'static) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into())
}

/// Columns are taken by their place in schema.sql, since looking up a name costs more than the read.
fn read(row: &Row) -> rusqlite::Result<Record> {
    let text = |column| row.get::<_, String>(column);
    let rest: Rest = rmp_serde::from_slice(&row.get::<_, Vec<u8>>(27)?).map_err(unreadable)?;
    let Rest { field, role, original, report, listener, .. } = rest;
    let client = row.get::<_, Option<String>>(17)?.and_then(|client| client.parse().ok());
    Ok(Record {
        row: row.get(0)?,
        id: text(1)?.parse().map_err(unreadable)?,
        position: row.get(2)?,
        part: row.get(3)?,
        status: serde_json::from_value(text(4)?.into()).map_err(unreadable)?,
        ended: row.get(6)?,
        recipient: Recipient {
            mailbox: Mailbox { email: text(7)?, name: None },
            field,
            original,
            role,
            report,
        },
        summary: Summary {
            mail_from: text(9)?,
            from: text(10)?,
            original_from: row.get(11)?,
            subject: text(12)?,
            message_id: row.get(13)?,
            origin: Origin { user: row.get(18)?, client, listener },
            rules: serde_json::from_str(&text(19)?).map_err(unreadable)?,
            is_notice: rest.is_notice,
            is_unconvertible: rest.is_unconvertible,
            header_matches: rest.header_matches,
            ..Summary::default()
        },
        upstream_id: row.get(14)?,
        upstream: Route::of_kind(&text(16)?, &text(15)?),
        attempts: row.get(20)?,
        reason: row.get(21)?,
        code: row.get(22)?,
        followed_since: row.get(23)?,
        listed_as: row.get(24)?,
        bounce_due: row.get(25)?,
        steps: serde_json::from_str(&text(26)?).map_err(unreadable)?,
        date: rest.date,
        unlisted: rest.unlisted,
    })
}
