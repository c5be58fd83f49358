//! What reports have in common: standard output, JSON, exit statuses and progress.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;

use crate::admin::format::{is_terminal_control, printable};

/// Work that ends sooner shows no progress.
const PROGRESS_DELAY: Duration = Duration::from_millis(700);

pub const EXIT_STATUSES: &str = "\
0  Done
1  An error, or `check` found one
2  The command line is wrong
3  There is no such mail
4  It cannot be done just now, or only in part
5  `status --check` found something that needs attention";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done = 0,
    NotFound = 3,
    NotNow = 4,
    Attention = 5,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// Standard output, which lets nothing through that a terminal would obey. Once its reader has
/// gone it takes everything quietly, so that the exit status still says how the work went.
pub struct Out {
    stdout: BufWriter<StdoutLock<'static>>,
    pub closed: bool,
}

impl Out {
    pub fn new() -> Self {
        Self { stdout: BufWriter::with_capacity(64 << 10, io::stdout().lock()), closed: false }
    }

    fn check_write(&mut self, written: io::Result<()>) -> anyhow::Result<()> {
        match written {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.closed = true,
            Err(error) => anyhow::bail!("cannot write to standard output: {error}"),
            Ok(()) => {}
        }
        Ok(())
    }

    /// Writes `bytes` unescaped, so not for a user's text on a terminal.
    pub fn raw(&mut self, bytes: impl AsRef<[u8]>) -> anyhow::Result<()> {
        let written = if self.closed { Ok(()) } else { self.stdout.write_all(bytes.as_ref()) };
        self.check_write(written)
    }

    pub fn line(&mut self, text: impl Display) -> anyhow::Result<()> {
        self.raw(printable(text.to_string().trim_end()) + "\n")
    }

    pub fn row(&mut self, label: &str, value: impl Display) -> anyhow::Result<()> {
        self.line(format_args!("{label:<12} {value}"))
    }

    /// Writes JSON with the terminal controls escaped that JSON itself leaves alone. They can occur
    /// only inside strings, so `\u` escapes keep it valid.
    pub fn json_text(&mut self, json: &str) -> anyhow::Result<()> {
        let mut rest = json;
        while let Some((at, c)) =
            rest.char_indices().find(|(_, c)| *c > '~' && is_terminal_control(*c))
        {
            self.raw(format!("{}\\u{:04x}", &rest[..at], u32::from(c)))?;
            rest = &rest[at + c.len_utf8()..];
        }
        self.raw(rest)
    }

    pub fn json(&mut self, value: &impl Serialize) -> anyhow::Result<()> {
        self.json_text(&(serde_json::to_string_pretty(value)? + "\n"))
    }

    pub fn flush(&mut self) -> anyhow::Result<()> {
        let flushed = self.stdout.flush();
        self.check_write(flushed)
    }

    pub fn end(mut self, exit: impl Into<ExitCode>) -> anyhow::Result<ExitCode> {
        self.flush().map(|()| exit.into())
    }
}

/// A line on standard error.
pub fn remark(text: impl Display) {
    let _ = io::stderr().write_all(remark_line(text).as_bytes());
}

pub fn remark_line(text: impl Display) -> String {
    format!("bird-relay: {}\n", printable(&text.to_string()))
}

/// A progress bar. Shows on standard error, if that is a terminal, and leaves nothing behind.
pub struct Progress {
    pub bar: ProgressBar,
    /// When the work began. `None` once the bar is shown.
    began: Option<Instant>,
}

impl Progress {
    pub fn new() -> Self {
        Self { bar: ProgressBar::hidden(), began: Some(Instant::now()) }
    }

    fn show_if_slow(&mut self, template: &str) {
        if self.began.take_if(|began| began.elapsed() >= PROGRESS_DELAY).is_some() {
            self.bar.set_style(ProgressStyle::with_template(template).expect("a fixed template"));
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
    }

    pub fn advance(&mut self, what: &'static str, by: u64, total: u64) {
        self.show_if_slow("{msg} {wide_bar} {human_pos} of {human_len}, {eta} left");
        // The total shrinks as mail is deleted or sent.
        self.bar.set_length(total.max(self.bar.length().unwrap_or(0)));
        self.bar.set_message(what);
        self.bar.inc(by);
    }

    /// For work that cannot say how far it is.
    pub fn during<T: Send>(&mut self, what: &'static str, work: impl FnOnce() -> T + Send) -> T {
        let (ending, ended) = std::sync::mpsc::channel::<()>();
        std::thread::scope(|scope| {
            let working = scope.spawn(move || {
                let result = work();
                drop(ending);
                result
            });
            loop {
                self.show_if_slow("{spinner} {msg}");
                self.bar.set_message(what);
                self.bar.tick();
                let waited = ended.recv_timeout(Duration::from_millis(100));
                if waited == Err(std::sync::mpsc::RecvTimeoutError::Disconnected) {
                    return working.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                }
            }
        })
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
