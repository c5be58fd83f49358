//! The dialogue: which command may come when, and what each is told.

use std::mem;

use super::code;
use super::command::Command;
use super::data::Decoder;
use super::line::{Line, Lines, MAX_LINE};
use super::reply::Reply;
use super::sasl::{Credentials, Exchange, Step};
use crate::mail::{Envelope, ReportWish};

/// Refused RCPTs that do not count as errors: a long list with bad addresses, or one pipelined
/// behind a refused MAIL, is not abuse.
const FREE_REFUSED_RECIPIENTS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartTls {
    Unavailable,
    Offered,
    Required,
    Active,
}

/// What this client is offered at present.
#[derive(Clone, Copy, Debug)]
pub struct Offer<'a> {
    pub hostname: &'a str,
    pub start_tls: StartTls,
    /// Whether the connection is private enough for a password.
    pub passwords_allowed: bool,
    /// Whether any login could succeed.
    pub has_logins: bool,
    pub logged_in: bool,
    pub bare_lf_ends_data: bool,
    pub max_message_size: u64,
    pub max_recipients: usize,
    pub max_errors: u32,
}

/// What a session asks of the server: the decisions that depend on the client and the config.
pub trait SessionPolicy {
    /// Called before each command outside a transaction, where settings may change.
    fn refresh(&mut self);

    fn offer(&self) -> Offer<'_>;

    /// Whether this client may start a message of `size` bytes now.
    fn sender(&mut self, size: u64) -> Result<(), Reply>;

    /// How many recipients `address` stands for.
    fn recipient(&mut self, mail_from: &str, address: &str) -> Result<usize, Reply>;

    /// The buffer to which the next bytes of the message are appended.
    fn message(&mut self) -> &mut Vec<u8>;
}

/// What the caller must do before it passes more input.
pub enum Event {
    /// Verify these, and give the reply to [`Session::answer`].
    Login(Credentials),
    /// Drop all input that is left, write the output and start TLS.
    StartTls,
    /// The message is complete. Give the reply to [`Session::answer`].
    Message(Envelope),
    /// The message is too large and the client has been told. Drop what has come of it.
    TooLarge,
    /// Write the output and hang up.
    Close(Closed),
}

/// Why a session ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closed {
    Quit,
    TooManyErrors,
    SpokeHttp,
    SpokeProxy,
}

#[derive(Default)]
enum State {
    #[default]
    Idle,
    /// Idle, but commands pipelined behind a refused MAIL may be on their way.
    SenderRefused {
        permanently: bool,
    },
    Login(Exchange),
    /// `count` is of recipients after aliases.
    Recipients {
        envelope: Envelope,
        count: usize,
    },
    Data {
        envelope: Envelope,
        decoder: Decoder,
        size: u64,
    },
    /// The rest of a message that has been refused.
    Dropping(Decoder),
}

#[derive(Default)]
pub struct Session {
    state: State,
    lines: Lines,
    errors: u32,
    refused_recipients: usize,
    /// Replies for the caller to write, and then to clear.
    pub output: Vec<u8>,
}

impl Session {
    pub fn greet(&mut self, hostname: &str) {
        code::GREETING.write(&format!("{hostname} ESMTP bird-relay"), &mut self.output);
    }

    /// Whether a message is under way, from an accepted MAIL to the end of DATA.
    pub fn in_transaction(&self) -> bool {
        matches!(self.state, State::Recipients { .. } | State::Data { .. })
    }

    /// Whether the client may think that it has ended DATA, with a bare LF.
    pub fn passed_bare_lf_end(&self) -> bool {
        matches!(&self.state, State::Data { decoder, .. } if decoder.passed_bare_lf_end())
    }

    /// Gives the reply to [`Event::Login`] or [`Event::Message`], or one that ends the session.
    pub fn answer(&mut self, reply: &Reply) {
        reply.write(&mut self.output);
    }

    /// Takes one command, or a run of DATA, from the front of `input`. Call it until that is empty.
    pub fn advance(&mut self, input: &mut &[u8], policy: &mut impl SessionPolicy) -> Option<Event> {
        if matches!(self.state, State::Data { .. } | State::Dropping(_)) {
            return self.data(input, policy);
        }
        let line = self.lines.next(input)?;
        if !self.in_transaction() {
            policy.refresh();
        }
        let exchange = match mem::take(&mut self.state) {
            State::Login(exchange) => Some(exchange),
            other => {
                self.state = other;
                None
            }
        };
        let outcome = match (line, exchange) {
            (Line::TooLong, _) => {
                Err(code::LINE_TOO_LONG.reply(format!("line longer than {MAX_LINE} bytes")))
            }
            (Line::Complete(line), Some(exchange)) => {
                exchange.respond(&line).map(|step| self.login_step(step))
            }
            (Line::Complete(line), None) => match Command::parse(&line) {
                Ok(command) => self.command(command, policy),
                Err(reply) if code::BAD_RECIPIENT.is(&reply) => self.refuse_recipient(reply),
                Err(reply) => Err(reply),
            },
        };
        outcome.unwrap_or_else(|reply| self.error(&reply, policy.offer().max_errors))
    }

    fn error(&mut self, reply: &Reply, max_errors: u32) -> Option<Event> {
        reply.write(&mut self.output);
        if reply.is_permanent() {
            self.errors += 1;
        }
        (self.errors >= max_errors).then(|| {
            code::CLIENT_OVER_LIMIT.write("too many errors", &mut self.output);
            Event::Close(Closed::TooManyErrors)
        })
    }

    fn command(
        &mut self,
        command: Command,
        policy: &mut impl SessionPolicy,
    ) -> Result<Option<Event>, Reply> {
        let out = &mut self.output;
        match command {
            Command::Helo => {
                self.state = State::Idle;
                code::HELLO.write(policy.offer().hostname, out);
            }
            Command::Ehlo => {
                self.state = State::Idle;
                write_extensions(&policy.offer(), out);
            }
            Command::Mail { from, size } => self.mail(from, size, policy)?,
            Command::Rcpt { to, report } => return self.rcpt(to, report, policy),
            Command::Data => self.start_data(&policy.offer())?,
            Command::Rset => {
                self.state = State::Idle;
                code::OK.write("ok", out);
            }
            Command::Noop => code::OK.write("ok", out),
            Command::Vrfy => code::CANNOT_VERIFY.write("send a message to find out", out),
            Command::Help => {
                code::HELP.write("EHLO HELO STARTTLS AUTH MAIL RCPT DATA RSET NOOP VRFY QUIT", out);
            }
            Command::Quit => {
                code::BYE.write("bye", out);
                return Ok(Some(Event::Close(Closed::Quit)));
            }
            Command::StartTls => return self.start_tls(&policy.offer()).map(Some),
            Command::Auth { mechanism, initial_response } => {
                self.may_log_in(&policy.offer())?;
                return Ok(self.login_step(Exchange::start(mechanism, initial_response)?));
            }
            Command::Http => {
                code::WRONG_PROTOCOL.write("this port speaks SMTP, not HTTP", out);
                return Ok(Some(Event::Close(Closed::SpokeHttp)));
            }
            Command::Proxy => {
                code::UNAVAILABLE.write("no PROXY header is expected from this address", out);
                return Ok(Some(Event::Close(Closed::SpokeProxy)));
            }
        }
        Ok(None)
    }

    fn mail(
        &mut self,
        from: &str,
        size: u64,
        policy: &mut impl SessionPolicy,
    ) -> Result<(), Reply> {
        if self.in_transaction() {
            return Err(code::BAD_SEQUENCE.reply("a message is under way; RSET drops it"));
        }
        let Offer { start_tls, max_message_size, .. } = policy.offer();
        let allowed = if start_tls == StartTls::Required {
            Err(tls_first())
        } else if size > max_message_size {
            Err(too_large(max_message_size))
        } else {
            policy.sender(size)
        };
        if let Err(reply) = allowed {
            self.state = State::SenderRefused { permanently: reply.is_permanent() };
            return Err(reply);
        }
        let envelope = Envelope::new(from.to_owned(), Vec::new());
        self.state = State::Recipients { envelope, count: 0 };
        code::SENDER_OK.write("ok", &mut self.output);
        Ok(())
    }

    fn rcpt(
        &mut self,
        to: &str,
        report: ReportWish,
        policy: &mut impl SessionPolicy,
    ) -> Result<Option<Event>, Reply> {
        let (envelope, count) = match &mut self.state {
            State::Recipients { envelope, count } => (envelope, count),
            State::SenderRefused { .. } => return self.refuse_recipient(self.no_sender()),
            _ => return Err(self.no_sender()),
        };
        let max = policy.offer().max_recipients;
        match policy.recipient(&envelope.mail_from, to) {
            Ok(more) if *count > 0 && *count + more > max => self.refuse_recipient(
                code::TOO_MANY_RECIPIENTS.reply(format!("too many recipients; the limit is {max}")),
            ),
            Ok(more) => {
                *count += more.max(1);
                envelope.rcpt_to.push(to.to_owned());
                if report != ReportWish::default() {
                    envelope.report_wishes.insert(to.to_owned(), report);
                }
                code::RECIPIENT_OK.write("ok", &mut self.output);
                Ok(None)
            }
            Err(reply) => self.refuse_recipient(reply),
        }
    }

    fn refuse_recipient(&mut self, reply: Reply) -> Result<Option<Event>, Reply> {
        self.refused_recipients += 1;
        if self.refused_recipients > FREE_REFUSED_RECIPIENTS {
            return Err(reply);
        }
        reply.write(&mut self.output);
        Ok(None)
    }

    /// A client may report the last reply of a pipelined group, so what follows a deferred MAIL
    /// must not look permanent.
    fn no_sender(&self) -> Reply {
        match self.state {
            State::SenderRefused { permanently: false } => {
                code::NO_SENDER_YET.reply("MAIL was deferred; not kept")
            }
            _ => code::BAD_SEQUENCE.reply("send MAIL first"),
        }
    }

    fn start_data(&mut self, offer: &Offer) -> Result<(), Reply> {
        let State::Recipients { envelope, count } = &mut self.state else {
            return Err(self.no_sender());
        };
        if *count == 0 {
            return Err(code::NO_RECIPIENTS.reply("no valid recipients"));
        }
        let decoder = Decoder::new(offer.bare_lf_ends_data);
        self.state = State::Data { envelope: mem::take(envelope), decoder, size: 0 };
        code::SEND_DATA.write("end with <CR><LF>.<CR><LF>", &mut self.output);
        Ok(())
    }

    fn data(&mut self, input: &mut &[u8], policy: &mut impl SessionPolicy) -> Option<Event> {
        match mem::take(&mut self.state) {
            State::Data { envelope, mut decoder, size } => {
                let max = policy.offer().max_message_size;
                let message = policy.message();
                let before = message.len();
                let ended = decoder.decode(input, message);
                let size = size + (message.len() - before) as u64;
                if size > max {
                    // Said at once, for a client that watches; the others read it after their dot.
                    too_large(max).write(&mut self.output);
                    self.state = if ended { State::Idle } else { State::Dropping(decoder) };
                    return Some(Event::TooLarge);
                }
                if ended {
                    (self.errors, self.refused_recipients) = (0, 0);
                    return Some(Event::Message(envelope));
                }
                self.state = State::Data { envelope, decoder, size };
            }
            State::Dropping(mut decoder) => {
                if !decoder.decode(input, &mut Vec::new()) {
                    self.state = State::Dropping(decoder);
                }
            }
            other => self.state = other,
        }
        None
    }

    fn start_tls(&mut self, offer: &Offer) -> Result<Event, Reply> {
        match offer.start_tls {
            StartTls::Unavailable => Err(code::NOT_IMPLEMENTED.reply("TLS is not set up here")),
            StartTls::Active => Err(code::BAD_SEQUENCE.reply("TLS is already active")),
            StartTls::Offered | StartTls::Required => {
                // RFC 3207 4.2: nothing that was said in the clear counts any longer.
                self.state = State::Idle;
                code::READY_FOR_TLS.write("ready for TLS", &mut self.output);
                Ok(Event::StartTls)
            }
        }
    }

    fn may_log_in(&self, offer: &Offer) -> Result<(), Reply> {
        if offer.start_tls == StartTls::Required {
            Err(tls_first())
        } else if !offer.passwords_allowed {
            Err(code::LOGIN_NEEDS_TLS.reply("a login needs TLS"))
        } else if offer.logged_in {
            Err(code::BAD_SEQUENCE.reply("already logged in"))
        } else if self.in_transaction() {
            Err(code::BAD_SEQUENCE.reply("a message is under way"))
        } else {
            Ok(())
        }
    }

    fn login_step(&mut self, step: Step) -> Option<Event> {
        match step {
            Step::Ask(exchange) => {
                code::CHALLENGE.write(exchange.prompt(), &mut self.output);
                self.state = State::Login(exchange);
                None
            }
            Step::Done(credentials) => Some(Event::Login(credentials)),
        }
    }
}

fn write_extensions(offer: &Offer, out: &mut Vec<u8>) {
    let size = format!("SIZE {}", offer.max_message_size);
    for line in [offer.hostname, "PIPELINING", &size, "8BITMIME", "SMTPUTF8"] {
        code::HELLO.write_continued(line, out);
    }
    if matches!(offer.start_tls, StartTls::Offered | StartTls::Required) {
        code::HELLO.write_continued("STARTTLS", out);
    }
    if offer.has_logins && offer.passwords_allowed && offer.start_tls != StartTls::Required {
        code::HELLO.write_continued("AUTH PLAIN LOGIN", out);
    }
    code::HELLO.write("ENHANCEDSTATUSCODES", out);
}

fn tls_first() -> Reply {
    code::ACCESS_DENIED.reply("send STARTTLS first")
}

fn too_large(max: u64) -> Reply {
    code::TOO_LARGE.reply(format!("message larger than the limit of {max} bytes"))
}
