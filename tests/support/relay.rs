//! A running `bird-relay serve`, with its configuration and spool in a temporary directory.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use toml::{Table, Value};

use super::process::DIES_WITH_PARENT;
use super::{
    BINARY, FakeClock, Finished, KEY, Mail, Process, Reply, Sandbox, Smtp, command, eventually,
    http, run, run_with_input,
};

const BOUND_CONFIG: &str = "bound.toml";

/// A `[[user]]` table, to which more keys may be appended.
pub fn user(name: &str, password: &str) -> String {
    let hashed = run_with_input(command(BINARY).arg("hash-password"), format!("{password}\n"));
    let hash = hashed.success().stdout.trim().to_owned();
    format!("[[user]]\nname = {name:?}\npassword_hash = {hash:?}\n")
}

/// A relay that has not started yet.
pub struct RelayBuilder(Relay);

impl RelayBuilder {
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.set_env(name, Some(value.as_ref()));
        self
    }

    /// For its other commands too.
    pub fn clock(self, clock: &FakeClock) -> Self {
        clock.env().into_iter().fold(self, |relay, (name, value)| relay.env(name, value))
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.0.set_env(name, None);
        self
    }

    /// Runs `serve` under another command, such as `["strace", "-f"]`.
    pub fn wrapper(mut self, words: &[&str]) -> Self {
        self.0.set_wrapper(words);
        self
    }

    /// A flag for `serve`.
    pub fn flag(mut self, flag: &'static str) -> Self {
        self.0.serve.push(flag);
        self
    }

    /// Writes a file beside the configuration, in the relay's working directory.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.0.dir().join(name), content).unwrap();
        self
    }

    /// Starts the relay and waits until it is ready.
    #[track_caller]
    pub fn start(mut self) -> Relay {
        self.0.restart();
        self.0
    }

    /// The relay, not running: for other commands, or for a `serve` that is to fail.
    pub fn stopped(self) -> Relay {
        self.0
    }
}

pub struct Relay {
    /// The SMTP listeners, in the configuration's order.
    pub listeners: Vec<SocketAddr>,
    http: Option<SocketAddr>,
    running: Option<Process>,
    restarted: bool,
    earlier_logs: String,
    api_url: String,
    toml: String,
    env: Vec<(String, Option<OsString>)>,
    wrapper: Vec<String>,
    serve: Vec<&'static str>,
    dir: TempDir,
}

impl Relay {
    /// See [`Self::configure`].
    #[track_caller]
    pub fn start(api: &Sandbox, toml: &str) -> Self {
        Self::configure(&api.url, toml).start()
    }

    /// What `toml` leaves out is filled in: one listener, free ports, the API's URL, a spool in
    /// the relay's directory and a low floor for free space. An empty `api_url` is left out.
    pub fn configure(api_url: &str, toml: &str) -> RelayBuilder {
        let relay = Self {
            listeners: Vec::new(),
            http: None,
            running: None,
            restarted: false,
            earlier_logs: String::new(),
            api_url: api_url.into(),
            toml: toml.into(),
            env: vec![("BIRD_API_KEY".into(), Some(KEY.into()))],
            wrapper: Vec::new(),
            serve: vec!["serve"],
            dir: tempfile::tempdir().unwrap(),
        };
        relay.write_config();
        RelayBuilder(relay)
    }

    /// `serve` keeps the addresses that it started with, port 0 too, so that a reload sees no
    /// change in them. Other commands need the ports that were bound, and get a copy with those.
    fn write_config(&self) {
        let bound = self.config(true);
        let served = if self.restarted { bound.clone() } else { self.config(false) };
        std::fs::write(self.config_path(), served).unwrap();
        std::fs::write(self.dir().join(BOUND_CONFIG), bound).unwrap();
    }

    fn config(&self, with_bound_ports: bool) -> String {
        fn fill(table: &mut Value, key: &str, value: impl Into<Value>) {
            table.as_table_mut().unwrap().entry(key).or_insert(value.into());
        }
        let address = |bound: Option<&SocketAddr>| {
            bound.filter(|_| with_bound_ports).map_or("127.0.0.1:0".to_owned(), ToString::to_string)
        };
        let mut config = Value::Table(self.toml.parse().unwrap());
        for section in ["api", "spool", "http"] {
            fill(&mut config, section, Table::new());
        }
        fill(&mut config, "listener", vec![Table::new()]);
        if !self.api_url.is_empty() {
            fill(&mut config["api"], "base_url", self.api_url.as_str());
        }
        fill(&mut config["spool"], "path", self.spool().to_str().unwrap());
        fill(&mut config["spool"], "min_free", "1 MiB");
        fill(&mut config["http"], "address", address(self.http.as_ref()));
        for (index, listener) in config["listener"].as_array_mut().unwrap().iter_mut().enumerate() {
            fill(listener, "address", address(self.listeners.get(index)));
        }
        toml::to_string(&config).unwrap()
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Where the spool is, unless the configuration names another place.
    pub fn spool(&self) -> PathBuf {
        self.dir().join("spool")
    }

    /// The file that `serve` reads.
    pub fn config_path(&self) -> PathBuf {
        self.dir().join("relay.toml")
    }

    /// Replaces the configuration, for the next SIGHUP or start.
    pub fn reconfigure(&mut self, toml: &str) {
        self.toml = toml.into();
        self.write_config();
    }

    /// For later commands and the next start. `None` unsets the variable.
    pub fn set_env(&mut self, name: &str, value: Option<&OsStr>) {
        self.env.push((name.into(), value.map(Into::into)));
    }

    /// For the next start.
    pub fn set_wrapper(&mut self, words: &[&str]) {
        self.wrapper = words.iter().map(|word| word.to_string()).collect();
    }

    fn prepare(&self, mut command: Command, config: &Path, args: &[&str]) -> Command {
        command.arg("--config").arg(config).args(args).current_dir(self.dir());
        for (name, value) in &self.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }

    /// `bird-relay --config FILE ARGS...`, in this relay's directory and environment.
    pub fn command(&self, args: &[&str]) -> Command {
        self.prepare(command(BINARY), &self.dir().join(BOUND_CONFIG), args)
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Finished {
        run(&mut self.command(args))
    }

    /// Kills the relay if it runs, and starts it without waiting until it is ready.
    pub fn spawn(&mut self) {
        self.kill();
        if self.http.is_some() && !self.restarted {
            self.restarted = true;
            self.write_config();
        }
        let pid_file = self.dir().join("pid");
        let _ = std::fs::remove_file(&pid_file);
        // A wrapper may fork, so the shell that becomes the relay notes its own process id.
        let shell = ["sh", "-c", "echo $$ > pid && exec \"$@\"", "sh", BINARY];
        let wrapper = self.wrapper.iter().map(String::as_str);
        let mut words = wrapper.chain(DIES_WITH_PARENT).chain(shell);
        let mut serve = command(words.next().unwrap());
        serve.args(words);
        let process = Process::start(&mut self.prepare(serve, &self.config_path(), &self.serve));
        let process = self.running.insert(process);
        process.wait_until("the relay has a process id", |_| {
            std::fs::read_to_string(&pid_file).ok().filter(|pid| pid.ends_with('\n'))
        });
    }

    /// Kills the relay if it runs, and starts it again on the same spool and ports.
    #[track_caller]
    pub fn restart(&mut self) {
        let log = eventually("the relay's ports to be free", || {
            self.spawn();
            let process = self.running.as_mut().unwrap();
            let ready = eventually("the relay to be ready", || {
                let exited = process.status().is_some();
                let ready = process.stderr().lines().any(says_ready);
                (ready || exited).then_some(ready)
            });
            let log = process.stderr();
            // While the relay was down, another test's connection may have borrowed its port.
            let borrowed = self.http.is_some() && log.contains("Address already in use");
            assert!(ready || borrowed, "the relay did not start:\n{log}");
            ready.then_some(log)
        });
        self.listeners = bound(&log, "smtp listening");
        self.http = bound(&log, "http listening").pop();
        self.write_config();
    }

    /// The id of the relay itself, not of its wrapper.
    pub fn pid(&self) -> i32 {
        std::fs::read_to_string(self.dir().join("pid")).unwrap().trim().parse().unwrap()
    }

    pub fn is_running(&mut self) -> bool {
        self.running.as_mut().is_some_and(|process| process.status().is_none())
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            // It may exit between the check and the signal.
            let _ = kill_process(Pid::from_raw(self.pid()).unwrap(), signal);
        }
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let finished = self.running.take().expect("the relay was started").wait();
        self.earlier_logs += &finished.stderr;
        finished.status
    }

    /// kill -9.
    pub fn kill(&mut self) {
        if self.running.is_some() {
            self.signal(Signal::KILL);
            self.wait_for_exit();
        }
    }

    /// SIGTERM, and waits for the exit.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_for_exit()
    }

    /// SIGHUP.
    pub fn hang_up(&mut self) {
        self.signal(Signal::HUP);
    }

    /// Standard error, of this run and the earlier ones.
    pub fn logs(&self) -> String {
        self.earlier_logs.clone() + &self.running.as_ref().map(Process::stderr).unwrap_or_default()
    }

    /// Standard output, of this run.
    pub fn stdout(&self) -> String {
        self.running.as_ref().map(Process::stdout).unwrap_or_default()
    }

    /// The log's lines that contain all these pieces.
    pub fn log_lines(&self, pieces: &[&str]) -> Vec<String> {
        let has_all = |line: &&str| pieces.iter().all(|piece| line.contains(piece));
        self.logs().lines().filter(has_all).map(Into::into).collect()
    }

    #[track_caller]
    pub fn wait_for_log(&self, pieces: &[&str]) -> String {
        eventually(&format!("a log line with {pieces:?}"), || {
            self.log_lines(pieces).into_iter().next()
        })
    }

    /// The first listener.
    pub fn address(&self) -> SocketAddr {
        self.listeners[0]
    }

    /// A connection to the first listener, past the greeting and EHLO.
    #[track_caller]
    pub fn smtp(&self) -> Smtp {
        Smtp::open(self.address())
    }

    /// Submits on a connection of its own, and gives the reply that ended the transaction.
    #[track_caller]
    pub fn send(&self, mail: &Mail) -> Reply {
        self.smtp().send(mail)
    }

    /// The sorted subjects of all that the API got from a relay whose mail came from
    /// [`Mail::new`]'s sender, once nothing more can follow. Stops the relay.
    ///
    /// A flow drains oldest first, so a last message pushes out whatever is still due, and
    /// SIGTERM finishes the requests that are under way.
    #[track_caller]
    pub fn settle(&mut self, api: &Sandbox) -> Vec<String> {
        let subject = format!("the last message {:x}", fastrand::u64(..));
        let last = Mail::new(&subject);
        eventually("the last message to be taken", || self.send(&last).code == 250);
        api.wait_for_subject(&subject);
        assert!(self.terminate().success());
        api.subjects().into_iter().filter(|s| !s.starts_with("the last message ")).collect()
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.http.expect("the relay has run"))
    }

    /// The status and body of a page on the relay's HTTP port.
    pub fn get(&self, path: &str) -> (u16, String) {
        let reply = http().get(self.url(path)).send().unwrap();
        (reply.status().as_u16(), reply.text().unwrap())
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        if std::thread::panicking() && !self.earlier_logs.is_empty() {
            eprintln!(
                "---- the relay's earlier runs\n{}",
                super::process::tail(&self.earlier_logs)
            );
        }
    }
}

/// In a text log or a JSON one.
fn says_ready(line: &str) -> bool {
    line.split_whitespace().any(|word| word == "ready") || line.contains("\"ready\"")
}

fn bound(log: &str, event: &str) -> Vec<SocketAddr> {
    let address = |line: &str| line.split([' ', '=', '"']).find_map(|word| word.parse().ok());
    log.lines().filter(|line| line.contains(event)).filter_map(address).collect()
}
