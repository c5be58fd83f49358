//! The control socket: a line of JSON asks, and a line answers. A command that finds the relay
//! stopped opens the spool itself and sends the same requests to a [`ControlService`] of its own.

use std::fs::{self, File, Permissions};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tracing::info;

use super::brakes;
use super::counts::Counts;
use super::filter::Filter;
use super::following;
use super::pickups::{Board, PickupStatus};
use super::queue::{self, Action, Cursor};
use super::status::{Reloads, Status};
use super::trace::TraceRequest;
use crate::clock::Moment;
use crate::cluster::Cluster;
use crate::delivery::Follower;
use crate::engine::{Engine, Halted};
use crate::history::History;
use crate::process::descriptors;
use crate::queue::QueueId;
use crate::rules::Runaways;
use crate::spool::Purpose;

const SOCKET: &str = "control";
/// `sun_path` is 108 bytes on Linux, and 104 on the BSDs.
const MAX_SOCKET_PATH: usize = 100;
const MAX_REQUEST_BYTES: u64 = 64 << 10;
/// Accepting fails when descriptors run out, which takes a moment to pass.
pub(super) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Its JSON form is the protocol, which a command of another version must still understand.
#[derive(Debug, Serialize, Deserialize)]
pub enum ControlRequest {
    Status,
    List(Filter, Option<Cursor>),
    History(Filter, Option<Cursor>),
    Change(Action, Filter, Option<Cursor>),
    Export(QueueId, u16),
    /// These three are answered with the status that follows.
    Flush,
    Pause,
    Resume,
    /// The same for the upstream of this name alone.
    Steer(Steering, String),
    Trace(TraceRequest),
    /// An address, and the rows of the history that are still to be searched for it.
    Forget(String, Option<Range<i64>>),
    /// Answered with the status that follows.
    Reload,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Steering {
    Flush,
    Pause,
    Resume,
}

/// Answers control requests about one open spool.
pub struct ControlService {
    pub engine: Arc<Engine>,
    pub history: Arc<History>,
    pub follower: Arc<Follower>,
    pub path: PathBuf,
    pub purpose: Purpose,
    /// Absent if the relay is stopped.
    pub started: Option<Moment>,
    pub reloads: Mutex<Reloads>,
    /// Set once the relay is ready.
    pub reloader: OnceLock<mpsc::UnboundedSender<oneshot::Sender<()>>>,
    pub cluster: OnceLock<Arc<Cluster>>,
    pub runaways: Arc<Mutex<Runaways>>,
    pub counts: Arc<Mutex<Counts>>,
    pub pickups: Board,
}

fn json(value: impl Serialize) -> anyhow::Result<String> {
    Ok(serde_json::to_string(&Ok::<_, ()>(value))?)
}

impl ControlService {
    /// With no `started`, for a relay that is stopped.
    pub fn new(
        engine: Arc<Engine>,
        history: Arc<History>,
        follower: Arc<Follower>,
        path: PathBuf,
        purpose: Purpose,
        started: Option<Moment>,
    ) -> Arc<Self> {
        let counts = Arc::<Mutex<Counts>>::default();
        let counted = counts.clone();
        engine.subscribe(move |event| counted.lock().add(event));
        Arc::new(Self {
            counts,
            engine,
            history,
            follower,
            path,
            purpose,
            started,
            reloads: Mutex::default(),
            reloader: OnceLock::new(),
            cluster: OnceLock::new(),
            runaways: Arc::default(),
            pickups: Board::default(),
        })
    }

    pub fn status(&self) -> Result<Status, Halted> {
        let (reloads, cluster) =
            (self.reloads.lock().clone(), self.cluster.get().map(|it| it.view()));
        let status =
            Status::take(&self.engine, &self.path, self.purpose, self.started, reloads, cluster)?;
        let now = self.engine.clock.now().running.since(Moment(0));
        let deferring = brakes::deferring(&self.counts.lock());
        let config = self.engine.config.load();
        Ok(Status {
            runaways: self.runaways.lock().worst(now),
            deferring,
            pickup: match self.started {
                Some(_) => self.pickups.read(),
                None => PickupStatus::of_stopped(&config),
            },
            history: following::History::new(self.history.health(), &config),
            delivery: following::Delivery::new(self.follower.standings(), &config),
            ..status
        })
    }

    /// A `Result` in JSON. Whatever it reports as changed is durable.
    pub async fn answer(self: &Arc<Self>, line: &str) -> String {
        let answering = async {
            let request = serde_json::from_str(line).context(concat!(
                "the running relay, version ",
                env!("CARGO_PKG_VERSION"),
                ", does not know this command; restart it after an upgrade"
            ))?;
            // The queue is read as it is committed, so that must be up to date.
            self.engine.sync().await?;
            let (service, runtime) = (self.clone(), tokio::runtime::Handle::current());
            let answer = tokio::task::spawn_blocking(move || {
                let reads_only = matches!(
                    request,
                    ControlRequest::Status
                        | ControlRequest::List(..)
                        | ControlRequest::History(..)
                        | ControlRequest::Export(..)
                        | ControlRequest::Trace(..)
                );
                let answer = service.execute(request)?;
                if !reads_only {
                    runtime.block_on(service.engine.catch_up(false))?;
                }
                anyhow::Ok(answer)
            });
            let answer = answer.await??;
            anyhow::Ok(answer)
        };
        let refusal = |error| serde_json::json!({ "Err": format!("{error:#}") }).to_string();
        answering.await.unwrap_or_else(refusal)
    }

    fn execute(&self, request: ControlRequest) -> anyhow::Result<String> {
        let engine = &self.engine;
        match request {
            ControlRequest::Status => {
                self.history.examine();
                json(self.status()?)
            }
            ControlRequest::Trace(request) => json(self.trace(request)?),
            ControlRequest::Forget(address, rows) => json(self.forget(&address, rows)?),
            ControlRequest::List(filter, cursor) => json(queue::list(engine, &filter, cursor)?),
            ControlRequest::History(filter, cursor) => json(queue::history(self, &filter, cursor)?),
            ControlRequest::Change(action, filter, cursor) => {
                if cursor.is_some() && self.started.is_some() {
                    self.history.let_it_keep_up();
                }
                json(queue::change(engine, action, &filter, cursor)?)
            }
            ControlRequest::Export(id, part) => json(queue::export(engine, id, part)?),
            ControlRequest::Reload => {
                let (asker, done) = oneshot::channel();
                // If nobody takes it, dropping it ends the wait.
                drop(self.reloader.get().map(move |reloader| reloader.send(asker)));
                done.blocking_recv()
                    .ok()
                    .context("the relay is starting or stopping; nothing was reloaded")?;
                json(self.status()?)
            }
            ControlRequest::Flush => self.steer(Steering::Flush, None),
            ControlRequest::Pause => self.steer(Steering::Pause, None),
            ControlRequest::Resume => self.steer(Steering::Resume, None),
            ControlRequest::Steer(how, name) => self.steer(how, Some(&name)),
        }
    }

    fn steer(&self, how: Steering, upstream: Option<&str>) -> anyhow::Result<String> {
        let known = self.status()?.upstreams;
        let named = known.iter().find(|known| Some(known.name.as_str()) == upstream);
        let names = Vec::from_iter(known.iter().map(|known| known.name.as_str())).join(", ");
        ensure!(
            named.is_some() == upstream.is_some(),
            "there is no such upstream; expected {names}"
        );
        let only = named.map(|named| named.route());
        if how != Steering::Flush {
            self.engine.set_paused(how == Steering::Pause, only.as_ref())?;
        }
        if how != Steering::Pause {
            self.engine.flush(only.as_ref())?;
        }
        let done = match how {
            Steering::Flush => "flushed",
            Steering::Pause => "paused",
            Steering::Resume => "resumed",
        };
        info!(upstream, "drain {done} by the operator");
        json(self.status()?)
    }
}

/// Gives `work` a path to the socket that is short enough, however deep the spool lies.
fn with_socket_path<T>(spool: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = spool.join(SOCKET);
    if path.as_os_str().len() <= MAX_SOCKET_PATH {
        return work(&path);
    }
    let directory = File::open(spool)?;
    work(Path::new(&format!("/proc/self/fd/{}/{SOCKET}", directory.as_raw_fd())))
}

/// `None` if no relay is listening.
pub fn connect(spool: &Path) -> io::Result<Option<std::os::unix::net::UnixStream>> {
    use io::ErrorKind::{ConnectionRefused, NotFound};
    match with_socket_path(spool, |path| std::os::unix::net::UnixStream::connect(path)) {
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => Ok(None),
        stream => stream.map(Some),
    }
}

/// The spool's lock is held, so a socket that lies there already is a dead relay's.
pub(super) fn listen(service: Arc<ControlService>) -> io::Result<()> {
    let _ = fs::remove_file(service.path.join(SOCKET));
    let socket = with_socket_path(&service.path, |path| UnixListener::bind(path))?;
    fs::set_permissions(service.path.join(SOCKET), Permissions::from_mode(0o600))?;
    let connections = Arc::new(Semaphore::new(descriptors::control_connections()));
    tokio::spawn(async move {
        while let Ok(permit) = connections.clone().acquire_owned().await {
            let Ok((stream, _)) = socket.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let connection = serve_connection(stream, service.clone());
            tokio::spawn(async move {
                let _ = connection.await;
                drop(permit);
            });
        }
    });
    Ok(())
}

async fn serve_connection(stream: UnixStream, service: Arc<ControlService>) -> io::Result<()> {
    // The socket had the umask's mode for a moment.
    if ![0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
        return Ok(());
    }
    let mut stream = BufReader::new(stream);
    loop {
        let mut line = String::new();
        (&mut stream).take(MAX_REQUEST_BYTES).read_line(&mut line).await?;
        if !line.ends_with('\n') {
            return Ok(());
        }
        stream.write_all((service.answer(&line).await + "\n").as_bytes()).await?;
    }
}
