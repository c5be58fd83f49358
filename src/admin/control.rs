//! The control socket: a line of JSON asks, and a line answers. A command that finds the relay
//! stopped opens the spool itself and puts the same questions to a [`Desk`] of its own.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tracing::info;

use super::filter::Filter;
use super::queue::{self, Action, Cursor};
use super::status::Status;
use crate::clock::Moment;
use crate::relay::{Halted, Relay};
use crate::server::descriptors;
use crate::spool::{Purpose, QueueId};

const SOCKET: &str = "control";
/// `sun_path` is 108 bytes on Linux, and 104 on the BSDs.
const LONGEST_PATH: usize = 100;
const LONGEST_QUESTION: u64 = 64 << 10;
/// Accepting fails when descriptors run out, which takes a moment to pass.
pub(super) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    Status,
    List(Filter, Option<Cursor>),
    History(Filter, Option<Cursor>),
    Change(Action, Filter, Option<Cursor>),
    Export(QueueId, u16),
    /// These three are answered with the status that follows.
    Flush,
    Pause,
    Resume,
}

/// Answers questions about one open spool.
pub struct Desk {
    pub relay: Arc<Relay>,
    pub path: PathBuf,
    pub purpose: Purpose,
    /// Absent if the relay is stopped.
    pub started: Option<Moment>,
    pub reloads: Mutex<Reloads>,
}

/// What reloads have left undone.
#[derive(Clone, Default)]
pub struct Reloads {
    /// Why the last one changed nothing.
    pub fault: Option<String>,
    /// The changes since the start that only a restart applies.
    pub restart_for: Vec<String>,
}

fn json(value: impl Serialize) -> anyhow::Result<String> {
    Ok(serde_json::to_string(&Ok::<_, ()>(value))?)
}

impl Desk {
    pub fn status(&self) -> Result<Status, Halted> {
        Status::take(self)
    }

    /// A `Result` in JSON. Whatever it reports as changed is durable.
    pub async fn answer(self: &Arc<Self>, line: &str) -> String {
        let answering = async {
            let question = serde_json::from_str(line).context(concat!(
                "the running relay, version ",
                env!("CARGO_PKG_VERSION"),
                ", does not know this command; restart it after an upgrade"
            ))?;
            let changes = matches!(
                question,
                Question::Change(..) | Question::Flush | Question::Pause | Question::Resume
            );
            let desk = self.clone();
            let answer = tokio::task::spawn_blocking(move || desk.work(question)).await??;
            if changes {
                self.relay.sync().await?;
            }
            anyhow::Ok(answer)
        };
        let refusal = |error| serde_json::json!({ "Err": format!("{error:#}") }).to_string();
        answering.await.unwrap_or_else(refusal)
    }

    fn work(&self, question: Question) -> anyhow::Result<String> {
        let relay = &self.relay;
        match question {
            Question::Status => json(self.status()?),
            Question::List(filter, cursor) => json(queue::list(relay, &filter, cursor)?),
            Question::History(filter, cursor) => json(queue::history(relay, &filter, cursor)?),
            Question::Change(action, filter, cursor) => {
                json(queue::change(relay, action, &filter, cursor)?)
            }
            Question::Export(id, part) => json(queue::export(relay, id, part)?),
            Question::Flush => self.steer(None, "flushed"),
            Question::Pause => self.steer(Some(true), "paused"),
            Question::Resume => self.steer(Some(false), "resumed"),
        }
    }

    fn steer(&self, pause: Option<bool>, done: &str) -> anyhow::Result<String> {
        self.relay.change(|core, now| {
            if let Some(pause) = pause {
                core.spool.set_paused(pause);
            }
            if pause != Some(true) {
                core.drain.flush(now.running);
            }
            Ok(())
        })?;
        info!("drain {done} by the operator");
        json(self.status()?)
    }
}

/// Gives `work` a path to the socket that is short enough, however deep the spool lies.
fn at_socket<T>(spool: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = spool.join(SOCKET);
    if path.as_os_str().len() <= LONGEST_PATH {
        return work(&path);
    }
    let directory = File::open(spool)?;
    work(Path::new(&format!("/proc/self/fd/{}/{SOCKET}", directory.as_raw_fd())))
}

/// `None` if no relay is listening.
pub fn connect(spool: &Path) -> io::Result<Option<std::os::unix::net::UnixStream>> {
    use io::ErrorKind::{ConnectionRefused, NotFound};
    match at_socket(spool, |path| std::os::unix::net::UnixStream::connect(path)) {
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => Ok(None),
        stream => stream.map(Some),
    }
}

/// The spool's lock is held, so a socket that lies there already is a dead relay's.
pub(super) fn listen(desk: Arc<Desk>) -> io::Result<()> {
    let _ = fs::remove_file(desk.path.join(SOCKET));
    let socket = at_socket(&desk.path, |path| UnixListener::bind(path))?;
    fs::set_permissions(desk.path.join(SOCKET), Permissions::from_mode(0o600))?;
    let connections = Arc::new(Semaphore::new(descriptors::control_connections()));
    tokio::spawn(async move {
        while let Ok(permit) = connections.clone().acquire_owned().await {
            let Ok((stream, _)) = socket.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let conversation = converse(stream, desk.clone());
            tokio::spawn(async move {
                let _ = conversation.await;
                drop(permit);
            });
        }
    });
    Ok(())
}

async fn converse(stream: UnixStream, desk: Arc<Desk>) -> io::Result<()> {
    // The socket had the umask's mode for a moment.
    if ![0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
        return Ok(());
    }
    let mut stream = BufReader::new(stream);
    loop {
        let mut line = String::new();
        (&mut stream).take(LONGEST_QUESTION).read_line(&mut line).await?;
        if !line.ends_with('\n') {
            return Ok(());
        }
        stream.write_all((desk.answer(&line).await + "\n").as_bytes()).await?;
    }
}
