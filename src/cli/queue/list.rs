//! `bird-relay queue list`: prints each page as it comes, so its columns have fixed widths.

use std::process::ExitCode;

use console::{Alignment, Term, pad_str, truncate_str};
use rustix::fs::FileType;

use super::session::Session;
use crate::admin::control::ControlRequest;
use crate::admin::entry::Entry;
use crate::admin::filter::Filter;
use crate::admin::format::{counted, printable, span};
use crate::cli::output::{Exit, Out, remark};

const GAP: usize = 2;
/// The id, the state and the age.
const FIXED_COLUMNS: usize = 26 + 11 + 7 + 3 * GAP;
/// The least width of an address's column.
const ADDRESS: usize = 24;

pub fn run(mut session: Session, filter: Filter) -> anyhow::Result<ExitCode> {
    let sources = [
        filter.names_state(true).then_some(ControlRequest::History as fn(_, _) -> _),
        (filter.state.is_empty() || filter.names_state(false)).then_some(ControlRequest::List),
    ];
    // A bar would scribble over a pager.
    let stdout = rustix::fs::fstat(std::io::stdout()).map(|it| FileType::from_raw_mode(it.st_mode));
    let doing = (stdout != Ok(FileType::Fifo)).then_some("listing");
    let (table, json, mut listed) = (Table::new(), session.json, 0);
    for request in sources.into_iter().flatten() {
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
        session.walk(doing, |cursor| request(filter.clone(), cursor), print)?;
    }
    if filter == Filter::default() {
        for folder in session.status(&ControlRequest::Status)?.pickup {
            if let files @ 1.. = folder.waiting + folder.failed {
                remark(format_args!("not listed: {} in {}", counted(files, "file"), folder.path));
            }
        }
    }
    let mut out = session.out;
    match (json, listed) {
        (true, 0) => out.raw("[]\n"),
        (true, _) => out.raw("\n]\n"),
        (false, 0) if filter == Filter::default() => out.line("The queue is empty."),
        (false, 0) if filter.state.is_empty() => {
            out.line("Nothing in the queue matches. Add --state all for mail that has gone.")
        }
        (false, 0) => out.line("Nothing matches."),
        (false, _) => out.line(format_args!("-- {}", counted(listed, "request"))),
    }?;
    out.end(Exit::Done)
}

#[derive(Clone, Copy)]
enum Layout {
    /// Not a terminal, so nothing is cut.
    Whole,
    /// Cut to these widths.
    Columns { address: usize, subject: usize },
    /// Too narrow for addresses that can be told apart, so they get a line of their own.
    TwoLines { subject: usize },
}

struct Table {
    layout: Layout,
    now: jiff::Timestamp,
}

impl Table {
    fn new() -> Self {
        let room = |(_, columns)| usize::from(columns).saturating_sub(FIXED_COLUMNS);
        let layout = match Term::stdout().size_checked().map(room) {
            None => Layout::Whole,
            Some(room) if room < 3 * (ADDRESS + GAP) => Layout::TwoLines { subject: room.max(12) },
            Some(room) => {
                let address = (room.div_ceil(3) - GAP).min(36);
                Layout::Columns { address, subject: room - 2 * (address + GAP) }
            }
        };
        Self { layout, now: jiff::Timestamp::now() }
    }

    fn row(&self, [id, state, age, from, to, more, subject]: [&str; 7]) -> String {
        let column = |address: &str, more: &str, width: usize, most: usize| {
            let address = cut(address, most - more.len()) + more;
            format!("{}  ", pad_str(&address, width, Alignment::Left, None))
        };
        let both = |width, most| column(from, "", width, most) + &column(to, more, width, most);
        let rest = match self.layout {
            Layout::Whole => both(ADDRESS, usize::MAX) + &cut(subject, usize::MAX),
            Layout::Columns { address, subject: most } => {
                both(address, address) + &cut(subject, most)
            }
            Layout::TwoLines { subject: most } => cut(subject, most),
        };
        format!("{id:26}  {state:11}  {age:>7}  {rest}")
    }

    fn print(&self, out: &mut Out, entry: &Entry, first: bool) -> anyhow::Result<()> {
        if first {
            out.line(self.row(["ID", "STATE", "AGE", "FROM", "TO", "", "SUBJECT"]))?;
        }
        let age = span((self.now.as_second() - entry.accepted.as_second()).max(0).unsigned_abs());
        let ((to, more), state) = (entry.addressee(), entry.state.name());
        out.line(self.row([&entry.id, &state, &age, &entry.from, to, &more, &entry.subject]))?;
        if let Layout::TwoLines { .. } = self.layout {
            out.line(format_args!("    {} -> {to}{more}", entry.from))?;
        }
        entry.error.iter().try_for_each(|error| out.line(format_args!("    {error}")))
    }
}

/// As it will be shown, in at most `width` columns.
fn cut(text: &str, width: usize) -> String {
    truncate_str(&printable(text).replace('\t', " "), width, "…").into_owned()
}
