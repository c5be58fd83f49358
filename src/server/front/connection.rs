//! Runs one connection: moves bytes between its socket and its session, within the time limits.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::debug;

use super::client::Client;
use super::limiter::{Permit, SpareSocket};
use super::shared::Shared;
use super::submission::Intake;
use super::transport::Transport;
use super::{proxy, tls};
use crate::config::Tls;
use crate::mail::Envelope;
use crate::smtp::{Closed, Credentials, Event, Reply, Session, code};

/// For a PROXY header or a TLS handshake, unless the idle limit is shorter.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
const FAILED_LOGINS_PER_SESSION: u8 = 3;
/// Replies are written when the input is used up, or when this much has gathered.
const MAX_OUTPUT: usize = 16 * 1024;
/// Enough for a PROXY header in one read.
const PROXY_BUFFER: usize = 256;

/// How a connection ends.
#[derive(Debug)]
enum End {
    /// The client has gone, or cannot be spoken to.
    Lost,
    /// The session has given its last reply.
    Closed(Closed),
    /// The server hangs up, after this reply.
    WithReply(Reply),
}

pub async fn run<I: Intake>(
    stream: TcpStream,
    spare: SpareSocket,
    peer: IpAddr,
    listener_index: usize,
    shared: Arc<Shared>,
    intake: Arc<I>,
) {
    shared.counters.connections.fetch_add(1, Relaxed);
    let mut client = Client::new(&shared, &*intake, listener_index, peer);
    let Some((transport, permit)) = accept(stream, spare, &mut client).await else { return };
    let mut connection = Connection {
        transport,
        client,
        session: Session::default(),
        timer_start: Instant::now(),
        timing_message: false,
        failed_logins: 0,
    };
    let Err(end) = connection.run_session().await;
    connection.close(end, permit).await;
}

/// Learns the client's address, and applies the limits on connections.
async fn accept<'a, I: Intake>(
    stream: TcpStream,
    spare: SpareSocket,
    client: &mut Client<'a, I>,
) -> Option<(Transport, Permit<'a>)> {
    let (shared, settings) = (client.shared, client.settings.clone());
    let limits = &settings.config.limits;
    let mut permit = match shared.limiter.acquire(&settings.config) {
        Ok(permit) => permit,
        Err(max) => {
            client.warn(format_args!(
                "connection refused: {max} are open, which is all that limits.max_connections \
                 and the limit on open files allow"
            ));
            let reply = code::UNAVAILABLE.reply("too many connections; try again later");
            return refuse(Transport::new(stream), &reply, client).await;
        }
    };
    drop(spare);
    let transport = if settings.listener.proxy_from.iter().any(|net| net.contains(&client.address))
    {
        let mut stream = BufReader::with_capacity(PROXY_BUFFER, stream);
        let deadline = Instant::now() + HANDSHAKE_TIMEOUT.min(limits.idle_timeout);
        match within(deadline, &shared.stopping, proxy::read_header(&mut stream)).await {
            Ok(Some(address)) => client.address = address,
            Ok(None) => client.address_unknown = true,
            Err(error) => {
                if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::TimedOut) {
                    shared.counters.refused_connections.fetch_add(1, Relaxed);
                    client.warn(format_args!(
                        "this address is in proxy_from, but sent no valid PROXY header: {error}"
                    ));
                }
                return None;
            }
        }
        Transport::new(stream)
    } else {
        Transport::new(stream)
    };
    if let Some(max) = limits.connections_per_address(client.is_trusted())
        && !permit.count_against(client.address, max)
    {
        client.warn(format_args!(
            "connection refused: this address has {max} open (limits.max_connections_per_address)"
        ));
        let reply = code::CLIENT_OVER_LIMIT.reply("too many connections from your address");
        return refuse(transport, &reply, client).await;
    }
    Some((transport, permit))
}

/// Turns a connection away. A client of implicit TLS is told nothing: that would cost a handshake.
async fn refuse<T>(
    mut transport: Transport,
    reply: &Reply,
    client: &Client<'_, impl Intake>,
) -> Option<T> {
    client.shared.counters.refused_connections.fetch_add(1, Relaxed);
    if client.settings.listener.tls_mode() != Tls::Implicit {
        transport.close(format!("{reply}\r\n").as_bytes(), false).await;
    }
    None
}

/// Fails with `TimedOut` at `deadline`, and with `Interrupted` at `stop`, unless `work` is ready.
async fn within<T>(
    deadline: Instant,
    stop: &CancellationToken,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    tokio::select! {
        biased;
        result = work => result,
        () = sleep_until(deadline) => Err(ErrorKind::TimedOut.into()),
        () = stop.cancelled() => Err(ErrorKind::Interrupted.into()),
    }
}

struct Connection<'a, I> {
    transport: Transport,
    session: Session,
    client: Client<'a, I>,
    /// Where the total time is counted from: the connection, the last message's end, or the
    /// first MAIL after those.
    timer_start: Instant,
    /// Whether `timer_start` is that MAIL.
    timing_message: bool,
    failed_logins: u8,
}

impl<'a, I: Intake> Connection<'a, I> {
    async fn run_session(&mut self) -> Result<std::convert::Infallible, End> {
        if self.client.settings.listener.tls_mode() == Tls::Implicit {
            Box::pin(self.start_tls()).await?;
        }
        self.session.greet(&self.client.settings.hostname);
        let mut first = true;
        loop {
            self.flush().await?;
            let bytes = self.read().await?;
            if std::mem::take(&mut first) && tls::is_client_hello(&bytes) {
                self.client.warn(format_args!(
                    "the client spoke TLS to a port that starts in the clear; set it to STARTTLS \
                     or no encryption, or give it a listener with tls = \"implicit\""
                ));
                return Err(End::Lost);
            }
            self.process(&bytes).await?;
        }
    }

    /// Feeds `input` to the session, and acts on its events.
    ///
    /// The rare and the slow steps are boxed, which keeps an idle session small.
    async fn process(&mut self, mut input: &[u8]) -> Result<(), End> {
        while !input.is_empty() {
            match self.session.advance(&mut input, &mut self.client) {
                None if self.session.in_transaction() && !self.timing_message => {
                    (self.timer_start, self.timing_message) = (Instant::now(), true);
                }
                None => {}
                Some(Event::Message(envelope)) => Box::pin(self.submit(envelope, input)).await?,
                Some(Event::Login(credentials)) => Box::pin(self.log_in(credentials)).await?,
                // What came with STARTTLS is dropped: anyone on the path could have put it there.
                Some(Event::StartTls) => return Box::pin(self.start_tls()).await,
                Some(Event::TooLarge) => {
                    self.client.warn(format_args!("message refused: over limits.max_message_size"));
                    self.client.drop_message();
                }
                Some(Event::Close(why)) => return Err(End::Closed(why)),
            }
            if self.session.output.len() > MAX_OUTPUT {
                self.flush().await?;
            }
        }
        self.client.store_message().await;
        Ok(())
    }

    async fn submit(&mut self, envelope: Envelope, following: &[u8]) -> Result<(), End> {
        // Earlier replies must not wait for this message. It is whole, so it is taken even from
        // a client that has not stayed for them.
        let flushed = self.flush().await;
        let reply = self.client.submit(envelope).await;
        self.session.answer(&reply);
        (self.timer_start, self.timing_message) = (Instant::now(), false);
        if self.client.shared.stopping.is_cancelled()
            && !following.eq_ignore_ascii_case(b"QUIT\r\n")
        {
            return Err(shutting_down());
        }
        flushed
    }

    async fn log_in(&mut self, credentials: Credentials) -> Result<(), End> {
        self.flush().await?;
        let stopping = &self.client.shared.stopping;
        let result = stopping.run_until_cancelled(self.client.log_in(credentials)).await;
        let result = result.ok_or_else(shutting_down)?;
        if result.is_err() {
            self.failed_logins += 1;
        }
        let (Ok(reply) | Err(reply)) = result;
        self.session.answer(&reply);
        if self.failed_logins >= FAILED_LOGINS_PER_SESSION {
            return Err(End::WithReply(code::CLIENT_OVER_LIMIT.reply("too many failed logins")));
        }
        Ok(())
    }

    async fn start_tls(&mut self) -> Result<(), End> {
        self.flush().await?;
        let settings = self.client.settings.clone();
        let acceptor = settings.acceptor.as_ref().ok_or(End::Lost)?;
        let deadline = Instant::now() + HANDSHAKE_TIMEOUT.min(settings.config.limits.idle_timeout);
        let stopping = &self.client.shared.stopping;
        if let Err(error) = within(deadline, stopping, self.transport.start_tls(acceptor)).await {
            if let Some(mistake) = tls::likely_mistake(&error) {
                self.client.warn(format_args!("{mistake} ({error})"));
            }
            return Err(End::Lost);
        }
        self.client.mark_encrypted();
        Ok(())
    }

    async fn read(&mut self) -> Result<Vec<u8>, End> {
        let shared = self.client.shared;
        let stop = if self.session.in_transaction() { &shared.stopped } else { &shared.stopping };
        let limits = &self.client.settings.config.limits;
        let (now, total_deadline) = (Instant::now(), self.timer_start + limits.total_timeout);
        let deadline = total_deadline.min(now + limits.idle_timeout);
        // Checked here too, since `within` prefers input, and a client may never pause.
        let result = if stop.is_cancelled() {
            Err(ErrorKind::Interrupted.into())
        } else if now >= total_deadline {
            Err(ErrorKind::TimedOut.into())
        } else {
            within(deadline, stop, self.transport.read()).await
        };
        match result {
            Ok(bytes) if !bytes.is_empty() => Ok(bytes),
            Err(error) if error.kind() == ErrorKind::Interrupted => Err(shutting_down()),
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                let cause =
                    if deadline == total_deadline { "too slow" } else { "idle for too long" };
                Err(End::WithReply(code::TIMED_OUT.reply(cause)))
            }
            _ => Err(End::Lost),
        }
    }

    async fn flush(&mut self) -> Result<(), End> {
        if self.session.output.is_empty() {
            return Ok(());
        }
        let deadline = Instant::now() + self.client.settings.config.limits.idle_timeout;
        let write = self.transport.write(&self.session.output);
        let written = within(deadline, &self.client.shared.stopped, write).await;
        self.session.output.clear();
        self.session.output.shrink_to(512);
        written.map_err(|_| End::Lost)
    }

    async fn close(&mut self, end: End, permit: Permit<'a>) {
        debug!(client = %self.client.address, ?end, "connection closed");
        self.client.drop_message();
        if self.session.passed_bare_lf_end() {
            self.client.warn(format_args!(
                "a message never ended, but had a lone dot next to a bare LF; if this client ends \
                 DATA that way, set allow_bare_lf_end on its listener"
            ));
        }
        match &end {
            End::Lost => return,
            End::Closed(Closed::Quit) => {
                // First, so that a client which reconnects at once finds its place free.
                let spare = self.client.shared.limiter.try_spare_socket();
                if spare.is_some() {
                    drop(permit);
                }
                return self.transport.close(&self.session.output, false).await;
            }
            End::Closed(Closed::SpokeProxy) => self.client.warn(format_args!(
                "a PROXY header came from an address that is not in this listener's proxy_from"
            )),
            End::Closed(Closed::TooManyErrors | Closed::SpokeHttp) => {}
            End::WithReply(reply) => self.session.answer(reply),
        }
        self.transport.close(&self.session.output, true).await;
    }
}

fn shutting_down() -> End {
    End::WithReply(code::UNAVAILABLE.reply("shutting down; try again later"))
}
