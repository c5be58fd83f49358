//! Standard output and standard error for a server, which must never wait for their readers.
//!
//! Text joins a queue, which a thread of its own writes out. What the queue has no room for, or the
//! stream refuses, is dropped and counted, and the count is reported once writing works again.
//! At the exit, [`flush`] waits for as long as the reader keeps reading.
//!
//! `tracing-appender` has such a queue, but at the exit it gives a slow reader only one second, and
//! complains of a stalled one on standard output, which may be the same pipe.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::fs::FileType;
use rustix::io::Errno;

/// Bytes that may wait for each stream: some 40,000 lines of the log.
const QUEUE_BYTES: usize = 8 << 20;
/// At the exit, a reader that takes nothing for this long is given up.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// At the exit, even a reader that keeps reading is given up after this long.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(20);
/// Between tries at a full pipe that the parent process made non-blocking.
const FULL_PIPE_PAUSE: Duration = Duration::from_millis(10);

pub static STDERR: LazyLock<Stream> = LazyLock::new(|| {
    Stream::new(io::stderr(), |lines| {
        tracing::error!(lines, "log lines were dropped, since standard error did not take them");
    })
});

pub static STDOUT: LazyLock<Stream> = LazyLock::new(|| {
    Stream::new(io::stdout(), |lines| {
        tracing::error!(lines, "lines were dropped, since standard output did not take them");
        STDOUT.print(format!("({lines} lines were dropped here)\n"));
    })
});

pub struct Stream {
    target: Box<dyn AsFd + Send + Sync>,
    /// A file has no reader to wait for. It is written at once, so that a crash loses nothing.
    is_file: bool,
    /// Says that so many lines were dropped.
    report: fn(u64),
    state: Mutex<State>,
    text_queued: Condvar,
    text_written: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Vec<u8>>,
    /// In the queue, or being written.
    waiting_bytes: usize,
    has_writer: bool,
    last_write: Option<Instant>,
    dropped: Dropped,
    unreported_lines: u64,
}

/// What a stream has lost since the start.
#[derive(Clone, Copy, Default)]
pub struct Dropped {
    pub lines: u64,
    pub latest: Option<Instant>,
}

impl State {
    fn count_as_dropped(&mut self, text: &[u8]) {
        let lines = memchr::memchr_iter(b'\n', text).count() as u64;
        self.dropped = Dropped { lines: self.dropped.lines + lines, latest: Some(Instant::now()) };
        self.unreported_lines += lines;
    }
}

impl Stream {
    fn new(target: impl AsFd + Send + Sync + 'static, report: fn(u64)) -> Self {
        let kind = rustix::fs::fstat(&target).map(|stat| FileType::from_raw_mode(stat.st_mode));
        Self {
            target: Box::new(target),
            is_file: kind == Ok(FileType::RegularFile),
            report,
            state: Mutex::default(),
            text_queued: Condvar::new(),
            text_written: Condvar::new(),
        }
    }

    /// Takes whole lines, and never waits for a reader.
    pub fn print(&'static self, text: impl Into<Vec<u8>>) {
        let text = text.into();
        let mut state = self.state.lock();
        // After a loss even a file goes by way of the thread, since that makes the report.
        if self.is_file && state.waiting_bytes == 0 && state.unreported_lines == 0 {
            if write_all(self.target.as_fd(), &text).is_err() {
                state.count_as_dropped(&text);
            }
        } else if state.waiting_bytes + text.len() > QUEUE_BYTES {
            state.count_as_dropped(&text);
        } else {
            state.waiting_bytes += text.len();
            state.queue.push_back(text);
            if !state.has_writer {
                state.has_writer = std::thread::Builder::new().spawn(|| self.write_queue()).is_ok();
            }
            self.text_queued.notify_one();
        }
    }

    pub fn dropped(&self) -> Dropped {
        self.state.lock().dropped
    }

    fn write_queue(&self) {
        let mut state = self.state.lock();
        loop {
            let Some(text) = state.queue.pop_front() else {
                self.text_queued.wait(&mut state);
                continue;
            };
            drop(state);
            let written = write_all(self.target.as_fd(), &text);
            state = self.state.lock();
            if written.is_err() {
                state.count_as_dropped(&text);
            } else if state.unreported_lines > 0 && state.waiting_bytes < QUEUE_BYTES / 2 {
                // Not sooner, or the report itself might find no room.
                let lines = std::mem::take(&mut state.unreported_lines);
                drop(state);
                (self.report)(lines);
                state = self.state.lock();
            }
            state.waiting_bytes -= text.len();
            state.last_write = Some(Instant::now());
            self.text_written.notify_all();
        }
    }

    fn flush(&self, began: Instant) {
        let mut state = self.state.lock();
        while state.waiting_bytes > 0 {
            let progress = state.last_write.map_or(began, |write| write.max(began));
            let deadline = (progress + STALL_TIMEOUT).min(began + FLUSH_TIMEOUT);
            if Instant::now() >= deadline {
                return;
            }
            self.text_written.wait_until(&mut state, deadline);
        }
    }
}

/// Waits until both streams are written out, or their readers are given up.
pub fn flush() {
    let began = Instant::now();
    // In this order, since a loss on standard output is reported in the log.
    for stream in [&STDOUT, &STDERR].into_iter().filter_map(LazyLock::get) {
        stream.flush(began);
    }
}

/// Holds none of the standard library's locks while it waits.
fn write_all(target: BorrowedFd, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(target, bytes) {
            Ok(0) => return Err(Errno::IO),
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => std::thread::sleep(FULL_PIPE_PAUSE),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
