//! Child processes whose output is kept, and which die with the test however it ends.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, mpsc};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::eventually;

/// Put before a command, makes the kernel kill it when its parent goes.
pub(super) const DIES_WITH_PARENT: [&str; 3] = ["setpriv", "--pdeathsig", "KILL"];

/// A command that dies with the test, and inherits no proxy and none of Bird's variables.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(DIES_WITH_PARENT[0]);
    command.args(&DIES_WITH_PARENT[1..]).arg(program).stdin(Stdio::null());
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.ends_with("_PROXY") || upper.starts_with("BIRD_") || upper == "RUST_LOG" {
            command.env_remove(name);
        }
    }
    command.env("PATH", format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap()));
    command
}

/// The kernel takes the spawning thread for the parent, so one thread that never ends spawns all.
fn spawn(command: &mut Command) -> Child {
    type Job = (Command, mpsc::Sender<(Command, std::io::Result<Child>)>);
    static PARENT: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        std::thread::spawn(move || {
            for (mut command, done) in jobs {
                let child = command.spawn();
                done.send((command, child)).unwrap();
            }
        });
        sender
    });
    let (done, result) = mpsc::channel();
    PARENT.send((std::mem::replace(command, Command::new("")), done)).unwrap();
    let child;
    (*command, child) = result.recv().unwrap();
    child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"))
}

/// A running child. Dropping it kills it, and shows the end of its output if the test failed.
pub struct Process {
    child: Child,
    name: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let appending = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        let child = spawn(command.stdout(appending(&stdout)).stderr(appending(&stderr)));
        let words: Vec<_> = command.get_args().skip(2).map(OsStr::to_string_lossy).collect();
        Self { child, name: words.join(" "), stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into_owned()
    }

    /// The exit status, once it has one.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Polls like [`eventually`], but fails at once if the process exits first.
    #[track_caller]
    pub fn wait_until<T>(&mut self, what: &str, mut probe: impl FnMut(&Self) -> Option<T>) -> T {
        eventually(what, || {
            let status = self.status();
            let found = probe(self);
            assert!(found.is_some() || status.is_none(), "exited with {status:?} before {what}");
            found
        })
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.status().is_none() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.child.wait().unwrap();
    }

    /// Closes a piped standard input first.
    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        self.child.stdin.take();
        let status = eventually(&format!("{} to exit", self.name), || self.status());
        Finished { status, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("---- {}\n{}\n{}", self.name, tail(&self.stdout()), tail(&self.stderr()));
        }
    }
}

pub(super) fn tail(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(60)..].join("\n")
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.success(), "{}\n{}\n{}", self.status, self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn failure(self) -> Self {
        assert!(!self.status.success(), "it succeeded\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

/// Runs a [`command`] to its end.
#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    Process::start(command).wait()
}

#[track_caller]
pub fn run_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Finished {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_ref()).unwrap();
    file.rewind().unwrap();
    run(command.stdin(file))
}
