//! A small blocking SMTP client that hides nothing of the dialogue.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::PATIENCE;

/// A message and its envelope. Sent twice, it is the same bytes, as in a client's retry.
#[derive(Clone, Debug)]
pub struct Mail {
    pub from: String,
    pub to: Vec<String>,
    headers: Vec<(String, String)>,
    body: String,
}

impl Mail {
    /// From app@example.com to alice@example.org, with a Message-ID of its own.
    pub fn new(subject: &str) -> Self {
        let body = "Hello.\r\n".into();
        Self { from: String::new(), to: Vec::new(), headers: Vec::new(), body }
            .from("app@example.com")
            .to(&["alice@example.org"])
            .header("Subject", subject)
            .header("Message-ID", &format!("<{:x}@example.com>", fastrand::u128(..)))
    }

    /// Sets the envelope's sender and the From header.
    pub fn from(self, address: &str) -> Self {
        Self { from: address.into(), ..self }.header("From", address)
    }

    /// Sets the envelope's recipients and the To header.
    pub fn to(self, addresses: &[&str]) -> Self {
        self.envelope_to(addresses).header("To", &addresses.join(",\r\n "))
    }

    /// Sets the envelope's recipients alone.
    pub fn envelope_to(self, addresses: &[&str]) -> Self {
        Self { to: addresses.iter().map(|address| address.to_string()).collect(), ..self }
    }

    /// Adds or replaces a header.
    pub fn header(self, name: &str, value: &str) -> Self {
        let mut mail = self.without_header(name);
        mail.headers.push((name.into(), value.into()));
        mail
    }

    pub fn without_header(mut self, name: &str) -> Self {
        self.headers.retain(|(other, _)| other != name);
        self
    }

    pub fn body(self, body: &str) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let headers: String = self.headers.iter().map(|(n, v)| format!("{n}: {v}\r\n")).collect();
        format!("{headers}\r\n{}", self.body).into_bytes()
    }
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub code: u16,
    /// Every line with its code, joined by LF.
    pub text: String,
}

impl Reply {
    /// Asserts how the last line starts, such as `"452 4.3.1"`.
    #[track_caller]
    pub fn expect(self, start: &str) -> Self {
        let last = self.text.lines().last().unwrap();
        assert!(last.starts_with(start), "expected {start:?}, got {:?}", self.text);
        self
    }

    #[track_caller]
    pub fn containing(self, piece: &str) -> Self {
        assert!(self.text.contains(piece), "expected {piece:?} in {:?}", self.text);
        self
    }

    #[track_caller]
    pub fn queue_id(&self) -> String {
        let mut words = self.text.split(|c: char| !c.is_ascii_alphanumeric());
        let id = words.find(|word| ulid::Ulid::from_string(word).is_ok());
        id.unwrap_or_else(|| panic!("no queue id in {:?}", self.text)).into()
    }

    /// The seconds of the hint in a 452.
    #[track_caller]
    pub fn retry_after(&self) -> u64 {
        let hint =
            self.text.split_once("retry after ").and_then(|(_, rest)| rest.split(' ').next());
        hint.and_then(|n| n.parse().ok()).unwrap_or_else(|| panic!("no hint in {:?}", self.text))
    }
}

/// The `try_` methods are for a relay that may die meanwhile; the others fail the test.
pub struct Smtp {
    stream: BufReader<TcpStream>,
}

impl Smtp {
    /// Connects, and reads nothing.
    #[track_caller]
    pub fn connect(address: SocketAddr) -> Self {
        Self::try_connect(address).unwrap()
    }

    pub fn try_connect(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { stream: BufReader::new(stream) })
    }

    /// Connects, and gets past the greeting and EHLO.
    #[track_caller]
    pub fn open(address: SocketAddr) -> Self {
        Self::try_open(address).unwrap()
    }

    pub fn try_open(address: SocketAddr) -> io::Result<Self> {
        let mut smtp = Self::try_connect(address)?;
        for (line, code) in [(&b""[..], 220), (b"EHLO client.test\r\n", 250)] {
            smtp.try_write(line)?;
            let reply = smtp.try_reply()?;
            if reply.code != code {
                return Err(io::Error::other(reply.text));
            }
        }
        Ok(smtp)
    }

    pub fn stream(&self) -> &TcpStream {
        self.stream.get_ref()
    }

    /// Sends exactly these bytes.
    #[track_caller]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.try_write(bytes).unwrap();
    }

    pub fn try_write(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes.as_ref())
    }

    #[track_caller]
    pub fn reply(&mut self) -> Reply {
        self.try_reply().unwrap()
    }

    pub fn try_reply(&mut self) -> io::Result<Reply> {
        let mut text = String::new();
        loop {
            let mut line = String::new();
            self.stream.read_line(&mut line)?;
            let line = line.strip_suffix("\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
            text += line;
            if line.as_bytes().get(3) != Some(&b'-') {
                let code = line.get(..3).and_then(|code| code.parse().ok());
                let code = code.ok_or_else(|| io::Error::other(format!("no reply: {line:?}")))?;
                return Ok(Reply { code, text });
            }
            text.push('\n');
        }
    }

    #[track_caller]
    pub fn command(&mut self, line: &str) -> Reply {
        self.try_command(line).unwrap()
    }

    pub fn try_command(&mut self, line: &str) -> io::Result<Reply> {
        self.try_write(format!("{line}\r\n"))?;
        self.try_reply()
    }

    /// Sends each `C:` line, and expects a reply that starts as each `S:` line does.
    #[track_caller]
    pub fn transcript(&mut self, transcript: &str) {
        for line in transcript.lines().map(str::trim_start).filter(|line| !line.is_empty()) {
            match line.split_once(':').map(|(who, t)| (who, t.strip_prefix(' ').unwrap_or(t))) {
                Some(("C", text)) => self.write(format!("{text}\r\n")),
                Some(("S", start)) => drop(self.reply().expect(start)),
                _ => panic!("not a line of a transcript: {line:?}"),
            }
        }
    }

    /// AUTH PLAIN.
    #[track_caller]
    pub fn login(&mut self, name: &str, password: &str) -> Reply {
        let response = BASE64_STANDARD.encode(format!("\0{name}\0{password}"));
        self.command(&format!("AUTH PLAIN {response}"))
    }

    /// A whole transaction. Gives the first refusal, or else the reply to the end of DATA.
    #[track_caller]
    pub fn send(&mut self, mail: &Mail) -> Reply {
        self.try_send(mail).unwrap()
    }

    pub fn try_send(&mut self, mail: &Mail) -> io::Result<Reply> {
        self.try_send_bytes(&mail.from, &mail.to, &mail.bytes())
    }

    /// Like [`Self::send`]. `data` is dot-stuffed here, and gets a last CRLF if it lacks one.
    pub fn try_send_bytes(
        &mut self,
        from: &str,
        to: &[impl AsRef<str>],
        data: &[u8],
    ) -> io::Result<Reply> {
        let recipients = to.iter().map(|address| format!("RCPT TO:<{}>", address.as_ref()));
        let sender = [format!("MAIL FROM:<{from}>")];
        for line in sender.into_iter().chain(recipients).chain(["DATA".into()]) {
            let reply = self.try_command(&line)?;
            if reply.code >= 400 {
                let _ = self.try_command("RSET");
                return Ok(reply);
            }
        }
        let mut wire = Vec::with_capacity(data.len() + 16);
        for line in data.split_inclusive(|byte| *byte == b'\n') {
            if line.starts_with(b".") && (wire.is_empty() || wire.ends_with(b"\r\n")) {
                wire.push(b'.');
            }
            wire.extend_from_slice(line);
        }
        if !wire.is_empty() && !wire.ends_with(b"\r\n") {
            wire.extend_from_slice(b"\r\n");
        }
        wire.extend_from_slice(b".\r\n");
        self.try_write(wire)?;
        self.try_reply()
    }
}
