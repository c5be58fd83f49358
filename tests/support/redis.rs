//! A private redis-server that saves nothing.

use std::net::SocketAddr;

use rustix::process::Signal;

use super::{Process, command, free_port, run};

pub struct Redis {
    pub address: SocketAddr,
    pub process: Process,
    options: Vec<String>,
}

impl Redis {
    pub fn start() -> Self {
        Self::with_options(&[])
    }

    /// With more of redis-server's options, such as `["--requirepass", "secret"]`.
    pub fn with_options(options: &[&str]) -> Self {
        let options: Vec<_> = options.iter().map(|option| option.to_string()).collect();
        let address = ([127, 0, 0, 1], free_port()).into();
        Self { address, process: serve(address, &options), options }
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Comes back empty, on the same port.
    pub fn restart(&mut self) {
        self.kill();
        self.process = serve(self.address, &self.options);
    }

    /// SIGSTOP: it keeps its connections, and answers none.
    pub fn freeze(&mut self) {
        self.process.signal(Signal::STOP);
    }

    pub fn thaw(&mut self) {
        self.process.signal(Signal::CONT);
    }

    /// The keys that match a pattern.
    pub fn keys(&self, pattern: &str) -> Vec<String> {
        self.cli(&["KEYS", pattern]).split_whitespace().map(Into::into).collect()
    }

    /// What redis-cli prints for a command.
    #[track_caller]
    pub fn cli(&self, words: &[&str]) -> String {
        run(command("redis-cli").args(["-u", &self.url()]).args(words)).success().stdout
    }
}

fn serve(address: SocketAddr, options: &[String]) -> Process {
    let mut server = command("redis-server");
    server.args(["--bind", "127.0.0.1", "--port", &address.port().to_string()]);
    server.args(["--save", "", "--dbfilename", "bird-relay-test.rdb"]).args(options);
    let mut process = Process::start(&mut server);
    process.wait_until("Redis is ready", |p| p.stdout().find("Ready to accept connections"));
    process
}
