//! An SMTP host for the relay to send to, which keeps what it takes and answers as it is told.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::JoinHandle;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::{Mutex, MutexGuard};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{Identity, eventually, free_port, ms};

pub struct Host {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
    listening: Option<JoinHandle<()>>,
}

#[derive(Default)]
pub struct State {
    /// What EHLO offers, beside STARTTLS and AUTH.
    pub extensions: Vec<&'static str>,
    /// With whether it is spoken from the first byte.
    pub tls: Option<(Arc<ServerConfig>, bool)>,
    /// Of the user `relay`. With one, MAIL needs a login.
    pub password: Option<&'static str>,
    /// The share of messages that it takes and then hangs up on.
    pub loses_replies: f64,
    pub max_recipients: Option<usize>,
    pub commands: Vec<String>,
    pub connections: usize,
    /// For a line that starts so: the reply, and how many more times to give it.
    answers: Vec<(String, String, usize)>,
    taken: Vec<Taken>,
    open: Vec<TcpStream>,
    is_down: bool,
}

/// A message that the host has taken.
#[derive(Clone, Debug, Default)]
pub struct Taken {
    /// The whole command.
    pub mail: String,
    pub recipients: Vec<String>,
    /// As it was sent, and with the added dots taken out.
    pub wire: Vec<u8>,
    pub data: Vec<u8>,
    pub is_encrypted: bool,
    pub at: jiff::Timestamp,
}

impl Taken {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.data).into()
    }

    pub fn subject(&self) -> String {
        self.text().lines().find_map(|line| line.strip_prefix("Subject: ")).unwrap().into()
    }

    /// The relay's, from its Received line.
    pub fn queue_id(&self) -> String {
        self.text().split_once(" id ").unwrap().1[..26].into()
    }

    /// All that follows the relay's Received line.
    pub fn message(&self) -> &[u8] {
        let lines = self.data.split_inclusive(|byte| *byte == b'\n');
        &self.data[lines.take(3).map(<[u8]>::len).sum::<usize>()..]
    }
}

impl Host {
    pub fn start() -> Self {
        let state = State { extensions: vec!["SIZE", "8BITMIME", "SMTPUTF8"], ..State::default() };
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let mut host = Self { address, state: Arc::new(Mutex::new(state)), listening: None };
        host.come_up();
        host
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// An `[[upstream]]` table for it, to which more keys may be appended.
    pub fn toml(&self, name: &str) -> String {
        let is_implicit = self.state().tls.as_ref().is_some_and(|(_, is_implicit)| *is_implicit);
        let scheme = if is_implicit { "smtps" } else { "smtp" };
        format!(
            "[[upstream]]\nname = '{name}'\nkind = 'smtp'\nurl = '{scheme}://{}'\n",
            self.address
        )
    }

    pub fn use_tls(&self, identity: &Identity, is_implicit: bool) {
        let chain = vec![CertificateDer::from_pem_file(&identity.certificate).unwrap()];
        let key = PrivateKeyDer::from_pem_file(&identity.private_key).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.unwrap().with_no_client_auth().with_single_cert(chain, key).unwrap();
        self.state().tls = Some((Arc::new(config), is_implicit));
    }

    /// Gives `reply` so many `times` to a line that has this `start`. `.` is the end of a message,
    /// and an empty reply hangs up.
    pub fn answer(&self, start: &str, reply: &str, times: usize) {
        self.state().answers.push((start.into(), reply.into(), times));
    }

    pub fn forget_answers(&self) {
        self.state().answers.clear();
    }

    pub fn taken(&self) -> Vec<Taken> {
        self.state().taken.clone()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Taken> {
        eventually(&format!("{count} messages at the host"), || self.state().taken.len() >= count);
        self.taken()
    }

    /// Sorted.
    pub fn subjects(&self) -> Vec<String> {
        let mut subjects = Vec::from_iter(self.taken().iter().map(Taken::subject));
        subjects.sort();
        subjects
    }

    pub fn hang_up(&self) {
        self.state().open.drain(..).for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    }

    pub fn go_down(&mut self) {
        self.state().is_down = true;
        self.listening.take().map(JoinHandle::join);
        self.hang_up();
    }

    pub fn come_up(&mut self) {
        self.state().is_down = false;
        let listener = eventually("the host's port", || TcpListener::bind(self.address).ok());
        listener.set_nonblocking(true).unwrap();
        let state = self.state.clone();
        self.listening = Some(std::thread::spawn(move || {
            while !state.lock().is_down {
                let Ok((stream, _)) = listener.accept() else {
                    std::thread::sleep(ms(5));
                    continue;
                };
                stream.set_nodelay(true).unwrap();
                state.lock().connections += 1;
                state.lock().open.retain(|open| open.peer_addr().is_ok());
                state.lock().open.push(stream.try_clone().unwrap());
                let state = state.clone();
                std::thread::spawn(move || {
                    let _ = converse(&stream, &state);
                    let _ = stream.shutdown(Shutdown::Both);
                });
            }
        }));
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.go_down();
    }
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

impl State {
    fn scripted(&mut self, line: &str) -> Option<String> {
        let mut answers = self.answers.iter_mut();
        let (_, reply, times) =
            answers.find(|(start, _, times)| *times > 0 && line.starts_with(start))?;
        *times -= 1;
        Some(reply.clone())
    }

    fn offer(&self, is_encrypted: bool) -> String {
        let tls = (self.tls.is_some() && !is_encrypted).then_some("STARTTLS");
        let login = self.password.map(|_| "AUTH CRAM-MD5 PLAIN");
        let lines = self.extensions.iter().copied().chain(tls).chain(login);
        format!(
            "250-host.test\r\n{}250 HELP",
            String::from_iter(lines.map(|it| format!("250-{it}\r\n")))
        )
    }
}

fn converse(socket: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let tls = state.lock().tls.clone();
    let open = |is_encrypted| -> io::Result<BufReader<Box<dyn Stream>>> {
        let socket = socket.try_clone()?;
        Ok(BufReader::new(match tls.clone().filter(|_| is_encrypted) {
            Some((config, _)) => {
                Box::new(StreamOwned::new(ServerConnection::new(config).unwrap(), socket))
            }
            None => Box::new(socket),
        }))
    };
    let mut is_encrypted = tls.as_ref().is_some_and(|(_, is_implicit)| *is_implicit);
    let (mut stream, mut current, mut has_login) = (open(is_encrypted)?, Taken::default(), false);
    let mut reply = state.lock().scripted("greeting").unwrap_or("220 host.test".into());
    while !reply.is_empty() {
        stream.get_mut().write_all(format!("{reply}\r\n").as_bytes())?;
        stream.get_mut().flush()?;
        if reply.starts_with("354") {
            reply = receive(
                &mut stream,
                Taken { is_encrypted, ..std::mem::take(&mut current) },
                state,
            )?;
            continue;
        } else if reply == "220 go ahead" {
            (stream, is_encrypted) = (open(true)?, true);
        }
        let mut line = String::new();
        stream.read_line(&mut line)?;
        let (line, mut state) = (line.trim_end(), state.lock());
        state.commands.push(line.into());
        reply = match line.split(' ').next().unwrap() {
            _ if let Some(reply) = state.scripted(line) => reply,
            "EHLO" => state.offer(is_encrypted),
            "STARTTLS" => "220 go ahead".into(),
            "AUTH" => {
                let expected =
                    BASE64_STANDARD.encode(format!("\0relay\0{}", state.password.unwrap()));
                has_login = line == format!("AUTH PLAIN {expected}");
                if has_login { "235 2.7.0 welcome" } else { "535 5.7.8 wrong password" }.into()
            }
            "MAIL" if state.password.is_some() && !has_login => "530 5.7.0 log in first".into(),
            "MAIL" if !current.mail.is_empty() => "503 5.5.1 nested MAIL".into(),
            "MAIL" => {
                current.mail = line.into();
                "250 ok".into()
            }
            "RCPT" if state.max_recipients == Some(current.recipients.len()) => {
                "452 4.5.3 too many".into()
            }
            "RCPT" => {
                current.recipients.push(line["RCPT TO:<".len()..line.len() - 1].into());
                "250 ok".into()
            }
            "DATA" => "354 go on".into(),
            "RSET" | "HELO" => {
                current = Taken::default();
                "250 ok".into()
            }
            "QUIT" => "221 bye".into(),
            _ => String::new(),
        };
    }
    Ok(())
}

/// Reads a message, and gives the reply to it.
fn receive(
    stream: &mut impl BufRead,
    mut taken: Taken,
    state: &Mutex<State>,
) -> io::Result<String> {
    loop {
        let mut line = Vec::new();
        if stream.read_until(b'\n', &mut line)? == 0 {
            return Ok(String::new());
        } else if line == b".\r\n" {
            break;
        }
        taken.wire.extend(&line);
        taken.data.extend(line.strip_prefix(b".").unwrap_or(&line));
    }
    let mut state = state.lock();
    let is_lost = fastrand::f64() < state.loses_replies;
    let usual =
        if is_lost { String::new() } else { format!("250 2.0.0 queued as Q{}", state.taken.len()) };
    let reply = state.scripted(".").unwrap_or(usual);
    if !reply.starts_with(['4', '5']) {
        state.taken.push(Taken { at: jiff::Timestamp::now(), ..taken });
    }
    Ok(reply)
}
