//! `bird-relay queue list`: prints each page as it comes, so its columns have fixed widths.

use std::process::ExitCode;

use console::{Alignment, Term, pad_str, truncate_str};
use rustix::fs::FileType;

use super::Session;
use crate::admin::control::Question;
use crate::admin::entry::Entry;
use crate::admin::filter::Filter;
use crate::admin::words::{counted, printable, span};
use crate::cli::output::{Exit, Out};

/// The id, the state and the age, with the gaps between all columns.
const FIXED_COLUMNS: usize = 26 + 9 + 7 + 5 * 2;

pub fn run(mut session: Session, filter: Filter) -> anyhow::Result<ExitCode> {
    let finished = filter.state.iter().filter(|state| state.is_finished()).count();
    let sources = [
        (finished > 0).then_some(Question::History as fn(_, _) -> _),
        (finished == 0 || finished < filter.state.len()).then_some(Question::List),
    ];
    // A bar would scribble over a pager.
    let stdout = rustix::fs::fstat(std::io::stdout()).map(|it| FileType::from_raw_mode(it.st_mode));
    let doing = (stdout != Ok(FileType::Fifo)).then_some("listing");
    let (table, json, mut listed) = (Table::new(), session.json, 0);
    for question in sources.into_iter().flatten() {
        let print = |out: &mut Out, entries: Vec<Entry>| {
            for entry in entries {
                if json {
                    out.raw(if listed == 0 { "[\n" } else { ",\n" })?;
                    out.json_text(&serde_json::to_string(&entry)?)?;
                } else {
                    table.print(out, &entry, listed == 0)?;
                }
                listed += 1;
            }
            out.flush()
        };
        session.walk(doing, |cursor| question(filter.clone(), cursor), print)?;
    }
    let mut out = session.out;
    match (json, listed) {
        (true, 0) => out.raw("[]\n"),
        (true, _) => out.raw("\n]\n"),
        (false, 0) if filter == Filter::default() => out.line("The queue is empty."),
        (false, 0) => out.line("Nothing matches."),
        (false, _) => out.line(format_args!("-- {}", counted(listed, "request"))),
    }?;
    out.end(Exit::Done)
}

struct Table {
    /// For an address and for the subject. Only a terminal's lines are cut to fit.
    widths: Option<(usize, usize)>,
    now: jiff::Timestamp,
}

impl Table {
    fn new() -> Self {
        let widths = Term::stdout().size_checked().map(|(_, columns)| {
            let room = usize::from(columns).saturating_sub(FIXED_COLUMNS);
            let address = (room / 3).clamp(14, 32);
            (address, room.saturating_sub(2 * address))
        });
        Self { widths, now: jiff::Timestamp::now() }
    }

    fn address(&self, address: &str, more: &str) -> String {
        let address = printable(address).replace('\t', " ");
        let (address, width) = match self.widths {
            Some((width, _)) => (truncate_str(&address, width - more.len(), "…"), width),
            None => (address.as_str().into(), 24),
        };
        pad_str(&format!("{address}{more}"), width, Alignment::Left, None).into_owned()
    }

    fn row(&self, [id, state, age, from, to, more, subject]: [&str; 7]) -> String {
        let subject = printable(subject).replace('\t', " ");
        let subject = match self.widths {
            Some((_, 0..7)) => "".into(),
            Some((_, width)) => truncate_str(&subject, width, "…"),
            None => subject.as_str().into(),
        };
        let (from, to) = (self.address(from, ""), self.address(to, more));
        format!("{id:26}  {state:9}  {age:>7}  {from}  {to}  {subject}")
    }

    fn print(&self, out: &mut Out, entry: &Entry, first: bool) -> anyhow::Result<()> {
        if first {
            out.line(self.row(["ID", "STATE", "AGE", "FROM", "TO", "", "SUBJECT"]))?;
        }
        let age = span((self.now.as_second() - entry.accepted.as_second()).max(0).unsigned_abs());
        let ((to, more), state) = (entry.addressee(), entry.state.name());
        out.line(self.row([&entry.id, &state, &age, &entry.from, to, &more, &entry.subject]))?;
        entry.error.iter().try_for_each(|error| out.line(format_args!("    {error}")))
    }
}
