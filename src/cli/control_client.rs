//! Sends control requests: over the running relay's socket, or straight to the spool when the
//! relay is stopped.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;

use super::global::Global;
use super::target::{SpoolChoice, Target, explain_denial};
use crate::admin::control::{ControlRequest, ControlService};
use crate::admin::status::Status;
use crate::config::Api;
use crate::delivery::Follower;
use crate::history::History;
use crate::server;
use crate::spool::Purpose;
use crate::upstream::bird::{Account, Client};

/// How long to wait for a relay that is starting or stopping, or for another command.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

pub enum ControlClient {
    Running(BufReader<UnixStream>),
    /// Has no upstream, so it can send nothing.
    Stopped {
        service: Arc<ControlService>,
        runtime: Runtime,
        writer: Option<JoinHandle<()>>,
    },
}

impl ControlClient {
    pub fn open(global: &Global, spool: &SpoolChoice) -> anyhow::Result<Self> {
        let target = Target::find(global, spool)?;
        let began = Instant::now();
        let mut progress = super::output::Progress::new();
        loop {
            if let Some(stream) = target.connect()? {
                return Self::running(stream);
            }
            target.become_owner()?;
            let opening = || server::open(target.config.clone(), &target.path, target.purpose);
            match progress.during("opening the spool", opening) {
                Ok(engine) => {
                    let writer = Some(engine.spawn_writer()?);
                    let Target { path, purpose, .. } = target;
                    let history = History::new(engine.clone(), &path)?;
                    let follower = Arc::new(Follower::new(engine.clone(), history.clone()));
                    let service =
                        ControlService::new(engine, history, follower, path, purpose, None);
                    let runtime =
                        tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                    return Ok(Self::Stopped { service, runtime, writer });
                }
                Err(error) if server::is_in_use(&error) => ensure!(
                    began.elapsed() < LOCK_TIMEOUT,
                    "{error:#}, and nothing answers on its control socket; is another command \
                     still at work?"
                ),
                Err(error) => return Err(explain_denial(error, &target.path)),
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn running(stream: UnixStream) -> anyhow::Result<Self> {
        stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        Ok(Self::Running(BufReader::new(stream)))
    }

    /// Lets a stopped relay's command read from the Bird accounts whose keys it can find.
    pub fn reach_bird(&self) {
        let Self::Stopped { service, .. } = self else { return };
        let reader = |settings: Api| {
            let client = Client::new(&Account::find(&settings).ok()??, settings.timeout).ok()?;
            Some((settings.route, client))
        };
        // The embedded sandbox has stopped with the relay, and Bird knows nothing of its mail.
        if service.purpose == Purpose::Bird {
            let readers = service.engine.config.load().accounts().filter_map(reader).collect();
            service.follower.connect(readers, false);
        }
    }

    /// For a request that is answered with the status, whose advice will name `global`'s file.
    pub fn status(&mut self, request: &ControlRequest, global: &Global) -> anyhow::Result<Status> {
        Ok(Status { config_file: global.config.clone(), ..self.ask(request)? }.with_upstreams())
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &ControlRequest) -> anyhow::Result<T> {
        let request = serde_json::to_string(request)? + "\n";
        let answer = match self {
            Self::Stopped { service, runtime, .. } => runtime.block_on(service.answer(&request)),
            Self::Running(stream) => {
                let mut answer = String::new();
                let asked = stream.get_mut().write_all(request.as_bytes());
                match asked.and_then(|()| stream.read_line(&mut answer)) {
                    Ok(_) if answer.ends_with('\n') => answer,
                    Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                        bail!("the relay has not answered for {} s", ANSWER_TIMEOUT.as_secs())
                    }
                    _ => bail!("the relay stopped before it answered; run the command again"),
                }
            }
        };
        let answer: Result<T, String> = serde_json::from_str(&answer)
            .context("the running relay is of another version; restart it after an upgrade")?;
        answer.map_err(anyhow::Error::msg)
    }
}

impl Drop for ControlClient {
    fn drop(&mut self) {
        if let Self::Stopped { service, writer, .. } = self {
            service.history.close();
            service.engine.halt("the command has ended".into());
            writer.take().map(JoinHandle::join);
        }
    }
}
