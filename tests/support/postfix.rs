//! A private Postfix that sends everything to one smarthost. It needs root, or sudo.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::{Smtp, eventually, free_port, repository};

pub struct Postfix {
    /// Where it takes mail.
    pub address: SocketAddr,
    script: Child,
    dir: TempDir,
}

impl Postfix {
    /// `settings` are more lines of main.cf, such as `"smtp_tls_security_level=may"`.
    pub fn start(smarthost: SocketAddr, settings: &[&str]) -> Self {
        // Not under TMPDIR, which Postfix's own user may be unable to enter.
        let dir = tempfile::tempdir_in("/tmp").unwrap();
        std::fs::set_permissions(&dir, PermissionsExt::from_mode(0o755)).unwrap();
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let is_root = rustix::process::geteuid().is_root();
        // Not killed with the test: it stops Postfix when its standard input closes.
        let mut script = Command::new(if is_root { "env" } else { "sudo" });
        if is_root {
            // Out of reach of Ctrl-C and test runners. sudo needs the terminal's group.
            script.process_group(0);
        }
        let script = script
            .arg(repository("tests/support/postfix.sh"))
            .arg(dir.path().join("postfix"))
            .args([address.port(), smarthost.port()].map(|port| port.to_string()))
            .args(settings)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut postfix = Self { address, script, dir };
        assert_eq!(postfix.answer(), "started\n", "Postfix did not start");
        eventually("Postfix to greet", || Smtp::try_open(address).is_ok());
        postfix
    }

    pub fn smtp(&self) -> Smtp {
        Smtp::open(self.address)
    }

    /// For reading, not for counting: in a burst, lines go missing.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.dir.path().join("postfix/maillog")).unwrap_or_default()
    }

    /// How many messages are in its queue.
    pub fn queued(&mut self) -> usize {
        writeln!(self.script.stdin.as_mut().unwrap()).unwrap();
        self.answer().trim().parse().unwrap()
    }

    fn answer(&mut self) -> String {
        let mut line = String::new();
        BufReader::new(self.script.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        line
    }
}

impl Drop for Postfix {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- Postfix\n{}", super::process::tail(&self.log()));
        }
        // This closes the script's standard input first.
        let _ = self.script.wait();
    }
}
