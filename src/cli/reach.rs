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

use super::output::remark;
use crate::admin::control::{self, Desk, Question};
use crate::admin::status::Status;
use crate::config::{Config, SYSTEM_FILE};
use crate::server;
use crate::spool::{self, Directory, Purpose};

/// How long to wait for a relay that is starting or stopping, or for another command.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);
const ANSWER_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default, clap::Args)]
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
    /// The configuration has a mistake, so `config` is not fit to open the spool with.
    running_only: bool,
}

impl Target {
    /// Fails if there is no spool, since an empty queue in the wrong place would mislead.
    pub fn find(global: &super::Global, which: &Which) -> anyhow::Result<Self> {
        let (config, purpose) = match global.load(which.sandbox) {
            Ok(loaded) => loaded,
            Err(mistake) => return Self::despite(mistake, global, which),
        };
        let config = Arc::new(config);
        let target = Self::at(&config, purpose)?;
        let sandbox = Self::at(&config, Purpose::Sandbox)?;
        let answers = |target: &Self| matches!(target.connect(), Ok(Some(_)));
        if target.exists()? {
            if purpose == Purpose::Bird && answers(&sandbox) && !answers(&target) {
                remark("this is the real spool; add --sandbox for the sandbox that is running");
            }
            return Ok(target);
        }
        let advice = match (Directory::exists(&sandbox.path), &config.source) {
            // After a first `serve --sandbox`, nothing else can be meant.
            (true, None) => {
                remark("the only spool here is the sandbox's, so this uses it");
                return Ok(sandbox);
            }
            (true, Some(_)) => "add --sandbox for the sandbox's".into(),
            (false, Some(_)) => "the relay makes one when it starts, and keeps to an earlier \
                                 spool.path until it is restarted"
                .into(),
            (false, None) if which.sandbox => {
                "run this where `serve --sandbox` runs, or name its --config".into()
            }
            (false, None) => format!(
                "run this where the relay runs, or name its --config ({SYSTEM_FILE} is absent)"
            ),
        };
        bail!("there is no spool at {}; {advice}", target.path.display())
    }

    fn at(config: &Arc<Config>, purpose: Purpose) -> std::io::Result<Self> {
        let path = std::path::absolute(server::spool_path(config, purpose))?;
        Ok(Self { config: config.clone(), path, purpose, running_only: false })
    }

    /// A relay outlives a bad edit of its file, and that is no time to lose `queue pause`.
    fn despite(
        mistake: anyhow::Error,
        global: &super::Global,
        which: &Which,
    ) -> anyhow::Result<Self> {
        let running = || {
            let mut config = Config::default();
            config.spool.path = super::lenient::spool_path(global.config.as_deref())?;
            let purpose = if which.sandbox { Purpose::Sandbox } else { Purpose::Bird };
            let target = Self::at(&Arc::new(config), purpose).ok()?;
            target.connect().ok()?.map(|_| Self { running_only: true, ..target })
        };
        let Some(target) = running() else { return Err(mistake) };
        format!("{mistake:#}").lines().for_each(remark);
        remark("the running relay still has its old configuration, and answers");
        Ok(target)
    }

    fn exists(&self) -> anyhow::Result<bool> {
        let Self { path, purpose, .. } = self;
        let labelled = Directory::inspect(path, *purpose).with_context(|| cannot_open(path));
        // A spool that has lost its label is still a spool, and opening it says so.
        Ok(labelled.map_err(|error| as_whom(error, path))? || path.join("segments").is_dir())
    }

    pub fn connect(&self) -> anyhow::Result<Option<UnixStream>> {
        let stream = control::connect(&self.path)
            .with_context(|| format!("cannot reach the relay of {}", self.path.display()))
            .map_err(|error| as_whom(error, &self.path))?;
        ensure!(stream.is_some() || !self.running_only, "the relay has just stopped");
        Ok(stream)
    }

    /// Starts this command again as the spool's owner, if root is running it. Files that root left
    /// in the spool would keep the relay from starting.
    pub fn become_owner(&self) -> anyhow::Result<()> {
        let Some(owner) = server::owner_other_than_root(&self.path) else { return Ok(()) };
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
                        reloads: Default::default(),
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

    /// For a question that is answered with the status, whose advice will name `global`'s file.
    pub fn status(
        &mut self,
        question: &Question,
        global: &super::Global,
    ) -> anyhow::Result<Status> {
        Ok(Status { config_file: global.config.clone(), ..self.ask(question)? })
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
