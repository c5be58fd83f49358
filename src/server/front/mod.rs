//! The SMTP listeners: sockets, TLS, logins and limits, up to the end of DATA.

mod body;
mod client;
mod connection;
mod limiter;
mod logins;
mod passwords;
mod proxy;
mod settings;
mod shared;
mod submission;
mod tls;
mod transport;
mod warnings;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::info;

pub use self::body::LARGE_MESSAGE;
use self::settings::Settings;
use self::shared::Shared;
pub use self::submission::{Intake, PickedUp, Submission};
pub use self::tls::load_certificate;
use crate::config::{Config, Listener};
use crate::process::Counters;

/// How long a shutdown waits for the messages that are still being sent to us.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(8);
/// The kernel cuts this to `net.core.somaxconn`.
const BACKLOG: u32 = 16_384;
/// Accepting fails when descriptors or memory run out, which takes a moment to pass.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// All the listeners, and their sessions.
pub struct Front {
    shared: Arc<Shared>,
    addresses: Vec<SocketAddr>,
    unstarted: Mutex<Vec<TcpListener>>,
}

impl Front {
    /// Binds every listener. Clients wait in the kernel's backlog until [`Self::start`].
    ///
    /// Large messages wait in unlinked files in `scratch_dir`.
    pub async fn bind(config: Arc<Config>, scratch_dir: PathBuf) -> anyhow::Result<Self> {
        let settings = Settings::load(&config)?;
        let mut sockets = Vec::new();
        for Listener { address, .. } in &config.listener {
            sockets.push(listen(*address).with_context(|| format!("cannot listen on {address}"))?);
        }
        let addresses: Vec<_> =
            sockets.iter().map(TcpListener::local_addr).collect::<Result<_, _>>()?;
        for address in &addresses {
            info!(%address, "smtp listening");
        }
        let counters = Arc::<Counters>::default();
        let shared = Shared {
            settings: settings.into_iter().map(ArcSwap::from_pointee).collect(),
            limiter: limiter::ConnectionLimiter::new(counters.clone(), &config),
            counters,
            logins: logins::Logins::new()?,
            bodies: body::Store::new(scratch_dir),
            warnings: warnings::ClientWarnings::default(),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
        };
        Ok(Self { shared: Arc::new(shared), addresses, unstarted: Mutex::new(sockets) })
    }

    /// The bound addresses, in the order of the config.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.addresses.clone()
    }

    pub fn counters(&self) -> Arc<Counters> {
        self.shared.counters.clone()
    }

    pub fn start<I: Intake>(&self, intake: Arc<I>) {
        for (index, socket) in self.unstarted.lock().drain(..).enumerate() {
            self.shared.tasks.spawn(accept(socket, index, self.shared.clone(), intake.clone()));
        }
    }

    /// Applies `config` to every session from its next message on, or fails and changes nothing.
    /// No socket is opened or closed.
    pub fn reload(&self, config: Arc<Config>) -> anyhow::Result<()> {
        let mut fresh = Settings::load(&config)?;
        for slot in &self.shared.settings {
            let old = slot.load();
            let address = old.listener.address;
            let settings = match fresh.iter().position(|new| new.listener.address == address) {
                Some(at) => fresh.remove(at),
                None => old.with_config(&config),
            };
            slot.store(Arc::new(settings));
        }
        Ok(())
    }

    /// Returns when every session has ended. A message that is being submitted is waited for.
    pub async fn shutdown(&self) {
        self.unstarted.lock().clear();
        self.shared.stopping.cancel();
        self.shared.tasks.close();
        if tokio::time::timeout(SHUTDOWN_GRACE, self.shared.tasks.wait()).await.is_err() {
            self.shared.stopped.cancel();
            self.shared.tasks.wait().await;
        }
    }
}

/// A socket that is bound to `address`, but is not listening yet.
pub fn claim(address: SocketAddr) -> std::io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit it.
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    Ok(socket)
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    claim(address)?.listen(BACKLOG)
}

async fn accept<I: Intake>(socket: TcpListener, index: usize, shared: Arc<Shared>, intake: Arc<I>) {
    let next = || async { (shared.limiter.spare_socket().await, socket.accept().await) };
    while let Some((spare, accepted)) = shared.stopping.run_until_cancelled(next()).await {
        match accepted {
            Ok((stream, peer)) => {
                let peer = peer.ip().to_canonical();
                let session =
                    connection::run(stream, spare, peer, index, shared.clone(), intake.clone());
                shared.tasks.spawn(session);
            }
            Err(error) => {
                shared.warnings.log(None, format_args!("cannot accept a connection: {error}"));
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
