//! Finds the spool that a command is about.

use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};

use super::global::Global;
use super::output::remark;
use crate::admin::control;
use crate::config::{Config, SYSTEM_FILE};
use crate::server;
use crate::spool::{self, Directory, Purpose};

/// Set, to a user id, when root's command has started again as the spool's owner.
pub const AS_OWNER: &str = "BIRD_RELAY_AS_OWNER";

#[derive(Default, clap::Args)]
pub struct SpoolChoice {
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
    pub fn find(global: &Global, spool: &SpoolChoice) -> anyhow::Result<Self> {
        let (config, purpose) = match global.load(spool.sandbox) {
            Ok(loaded) => loaded,
            Err(mistake) => return Self::find_despite_bad_config(mistake, global, spool),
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
            (false, None) if spool.sandbox => {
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

    /// Finds a running relay although the file has mistakes. The relay keeps running after a bad
    /// edit, and commands such as `queue pause` must still reach it.
    fn find_despite_bad_config(
        mistake: anyhow::Error,
        global: &Global,
        spool: &SpoolChoice,
    ) -> anyhow::Result<Self> {
        let running = || {
            let mut config = Config::default();
            config.spool.path = super::lenient::spool_path(global.config.as_deref())?;
            let purpose = if spool.sandbox { Purpose::Sandbox } else { Purpose::Bird };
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
        Ok(labelled.map_err(|error| explain_denial(error, path))?.is_some())
    }

    pub fn connect(&self) -> anyhow::Result<Option<UnixStream>> {
        let stream = control::connect(&self.path)
            .with_context(|| format!("cannot reach the relay of {}", self.path.display()))
            .map_err(|error| explain_denial(error, &self.path))?;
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
            .env(AS_OWNER, owner.uid().to_string())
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

/// If permission was denied, adds who may open the spool.
pub fn explain_denial(error: anyhow::Error, path: &Path) -> anyhow::Error {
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
