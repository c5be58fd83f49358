//! Reaches the spool: through the running relay's socket, or directly when it is stopped.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;

use crate::admin::control::{self, Desk, Question};
use crate::config::{Config, SYSTEM_FILE};
use crate::server;
use crate::spool::{self, Directory, Purpose};

/// How long to wait for a relay that is starting or stopping, or for another command.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);
const ANSWER_PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Which {
    /// Use the spool of `serve --sandbox`
    #[arg(long, global = true)]
    pub sandbox: bool,
}

/// A spool that a command is about.
pub struct Target {
    pub config: Arc<Config>,
    pub path: PathBuf,
    pub purpose: Purpose,
}

impl Target {
    /// Fails if there is no spool, since an empty queue in the wrong place would mislead.
    pub fn find(global: &super::Global, which: &Which) -> anyhow::Result<Self> {
        let (config, purpose) = global.load(which.sandbox)?;
        let path = std::path::absolute(server::spool_path(&config, purpose))?;
        // A spool that has lost its label is still a spool, and opening it says so.
        let labelled = Directory::inspect(&path, purpose).with_context(|| cannot_open(&path));
        if labelled.map_err(|error| as_whom(error, &path))? || path.join("segments").is_dir() {
            return Ok(Self { config: Arc::new(config), path, purpose });
        }
        let advice = if Directory::exists(&path.join("sandbox")) {
            "add --sandbox for the sandbox's".into()
        } else if config.source.is_some() {
            "the relay makes one when it first starts".into()
        } else {
            format!("run this where the relay runs, or name its --config ({SYSTEM_FILE} is absent)")
        };
        bail!("there is no spool at {}; {advice}", path.display())
    }

    pub fn connect(&self) -> anyhow::Result<Option<UnixStream>> {
        control::connect(&self.path)
            .with_context(|| format!("cannot reach the relay of {}", self.path.display()))
            .map_err(|error| as_whom(error, &self.path))
    }

    /// Starts this command again as the spool's owner, if root is running it. Files that root left
    /// in the spool would keep the relay from starting.
    pub fn become_owner(&self) -> anyhow::Result<()> {
        let owner = std::fs::metadata(&self.path)?;
        if !rustix::process::geteuid().is_root() || owner.uid() == 0 {
            return Ok(());
        }
        let mut words = std::env::args_os();
        // This link works even where the owner may not look into the program's folder.
        let own = Path::new("/proc/self/exe");
        let program = if own.exists() { own.into() } else { std::env::current_exe()? };
        let error = std::process::Command::new(program)
            .arg0(words.next().unwrap_or_default())
            .args(words)
            .env(super::AS_OWNER, owner.uid().to_string())
            .env_remove("BIRD_API_KEY")
            .gid(owner.gid())
            .uid(owner.uid())
            .exec();
        Err(error).with_context(|| format!("cannot run as the spool's owner, uid {}", owner.uid()))
    }
}

pub fn cannot_open(path: &Path) -> String {
    format!("cannot open the spool at {}", path.display())
}

/// Adds who may, if permission was denied.
fn as_whom(error: anyhow::Error, path: &Path) -> anyhow::Error {
    let denied = |cause: &(dyn std::error::Error + 'static)| {
        let in_spool = cause.downcast_ref().and_then(|error| match error {
            spool::Error::Io(error) => Some(error),
            _ => None,
        });
        let error = in_spool.or(cause.downcast_ref::<std::io::Error>());
        error.is_some_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
    };
    match error.chain().any(denied) {
        true => anyhow!("{error:#}; run this with sudo, or as the owner of {}", path.display()),
        false => error,
    }
}

pub enum Reach {
    Running(BufReader<UnixStream>),
    /// Has no API, so it can send nothing.
    Stopped {
        desk: Arc<Desk>,
        runtime: Runtime,
        writer: Option<JoinHandle<()>>,
    },
}

impl Reach {
    pub fn open(global: &super::Global, which: &Which) -> anyhow::Result<Self> {
        let target = Target::find(global, which)?;
        let began = Instant::now();
        let mut progress = super::output::Progress::new();
        loop {
            if let Some(stream) = target.connect()? {
                stream.set_read_timeout(Some(ANSWER_PATIENCE))?;
                return Ok(Self::Running(BufReader::new(stream)));
            }
            target.become_owner()?;
            let opening = || server::open(target.config.clone(), &target.path, target.purpose);
            match progress.during("opening the spool", opening) {
                Ok(relay) => {
                    let writer = Some(relay.spawn_writer()?);
                    let Target { path, purpose, .. } = target;
                    let desk = Arc::new(Desk {
                        relay,
                        path,
                        purpose,
                        started: None,
                        reload_fault: None.into(),
                    });
                    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
                    return Ok(Self::Stopped { desk, runtime, writer });
                }
                Err(error) if server::is_in_use(&error) => ensure!(
                    began.elapsed() < LOCK_PATIENCE,
                    "{error:#}, and nothing answers on its control socket; is another command \
                     still at work?"
                ),
                Err(error) => return Err(as_whom(error, &target.path)),
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn ask<T: DeserializeOwned>(&mut self, question: &Question) -> anyhow::Result<T> {
        let question = serde_json::to_string(question)? + "\n";
        let answer = match self {
            Self::Stopped { desk, runtime, .. } => runtime.block_on(desk.answer(&question)),
            Self::Running(stream) => {
                let mut answer = String::new();
                let asked = stream.get_mut().write_all(question.as_bytes());
                match asked.and_then(|()| stream.read_line(&mut answer)) {
                    Ok(_) if answer.ends_with('\n') => answer,
                    Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                        bail!("the relay has not answered for {} s", ANSWER_PATIENCE.as_secs())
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

impl Drop for Reach {
    fn drop(&mut self) {
        if let Self::Stopped { desk, writer, .. } = self {
            desk.relay.halt("the command has ended".into());
            writer.take().map(JoinHandle::join);
        }
    }
}
