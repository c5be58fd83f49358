-- Times are milliseconds since 1970. src/history/record.rs explains each column.
CREATE TABLE recipients (
    row INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    position INTEGER NOT NULL,
    part INTEGER NOT NULL,
    status TEXT NOT NULL,
    changed INTEGER NOT NULL,
    ended INTEGER,
    recipient TEXT NOT NULL COLLATE NOCASE,
    original TEXT COLLATE NOCASE,
    mail_from TEXT NOT NULL COLLATE NOCASE,
    sender TEXT NOT NULL COLLATE NOCASE,
    original_sender TEXT COLLATE NOCASE,
    subject TEXT NOT NULL,
    message_id TEXT,
    upstream_id TEXT,
    upstream TEXT NOT NULL,
    upstream_kind TEXT NOT NULL,
    client TEXT,
    user TEXT,
    rules TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    reason TEXT,
    code TEXT,
    followed_since INTEGER,
    listed_as TEXT,
    bounce_due INTEGER,
    steps TEXT NOT NULL,
    rest BLOB NOT NULL
);

CREATE UNIQUE INDEX by_id ON recipients (id, position);
CREATE INDEX by_recipient ON recipients (recipient);
CREATE INDEX by_mail_from ON recipients (mail_from);

-- These leave out the rows that they would not help to find, since every entry costs a write.
CREATE INDEX by_original ON recipients (original) WHERE original IS NOT NULL;
CREATE INDEX by_sender ON recipients (sender) WHERE sender != mail_from;
CREATE INDEX by_original_sender ON recipients (original_sender) WHERE original_sender IS NOT NULL;
CREATE INDEX by_message_id ON recipients (message_id) WHERE message_id IS NOT NULL;
CREATE INDEX by_upstream_id ON recipients (upstream_id) WHERE upstream_id IS NOT NULL;
CREATE INDEX followed ON recipients (upstream, followed_since) WHERE followed_since IS NOT NULL;
CREATE INDEX owed ON recipients (bounce_due, id) WHERE bounce_due IS NOT NULL;

-- What the history knows of itself, as JSON.
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

PRAGMA user_version = 1;
