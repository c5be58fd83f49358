//! The running relay: wires the parts together, reloads when asked, and shuts down on SIGTERM.

mod destination;
pub mod front;
mod intake;
pub mod logging;
mod pickup_mail;
mod pickups;
mod reloading;
mod sandboxed;
pub mod sighup;
mod upstreams;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info, warn};

use crate::admin;
use crate::clock::system_wall_clock;
use crate::cluster::Cluster;
use crate::config::Config;
use crate::delivery::Follower;
use crate::engine::Engine;
use crate::history::History;
use crate::mail::Route;
use crate::process::{descriptors, streams};
use crate::rules::Limiter;
use crate::spool::{self, Directory, Disk, Purpose};
use crate::{migrate, report};
use front::Front;
use futures_util::FutureExt;
use futures_util::future::join3;
use intake::Intake;
use pickups::Pickups;
use reloading::{Reloader, changes_needing_restart};
pub use sandboxed::SandboxQuota;
use upstreams::{Accounts, Upstreams};

const CHORE_INTERVAL: Duration = Duration::from_millis(500);
const HISTORY_INTERVAL: Duration = Duration::from_millis(250);
/// How often the file of a key that is refused is looked at.
const KEY_INTERVAL: Duration = Duration::from_secs(1);
/// How long a shutdown waits for the upstreams. A request that is cut off goes again.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(20);
/// How long a start waits for a command that has the spool open.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// The sandbox's spool lies inside the real one, and shares nothing with it.
pub fn spool_path(config: &Config, purpose: Purpose) -> PathBuf {
    match purpose {
        Purpose::Bird => config.spool.path.clone(),
        Purpose::Sandbox => config.spool.path.join("sandbox"),
    }
}

/// If root is running this on a spool that another user made, a file of that user's. The folder
/// itself says less: it may be a volume that was mounted for root.
pub fn owner_other_than_root(spool: &Path) -> Option<std::fs::Metadata> {
    let segments = std::fs::metadata(spool.join("segments")).ok()?;
    (rustix::process::geteuid().is_root() && segments.uid() != 0).then_some(segments)
}

pub fn random_seed() -> anyhow::Result<[u8; 32]> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|error| anyhow::anyhow!("no random numbers: {error}"))?;
    Ok(seed)
}

/// Locks and opens the spool at `path`, creating it if there is none and migrating an older one.
pub fn open(config: Arc<Config>, path: &Path, purpose: Purpose) -> anyhow::Result<Arc<Engine>> {
    let seed = random_seed()?;
    let open = || {
        let (mut directory, wall) = (Directory::lock(path, purpose)?, system_wall_clock());
        migrate::run(&mut directory, migrate::Source::Index, wall())?;
        Engine::open(Arc::new(Disk::open(directory)?), config, seed, wall)
    };
    open().with_context(|| format!("cannot open the spool at {}", path.display()))
}

/// Whether [`open`] failed because another process has the spool.
pub fn is_in_use(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(spool::Error::InUse))
}

/// A `status` from cron must not make a restart fail. A relay that answers is not waited for.
async fn open_when_free(
    config: &Arc<Config>,
    path: &Path,
    purpose: Purpose,
) -> anyhow::Result<Arc<Engine>> {
    let began = std::time::Instant::now();
    let worth_waiting =
        || began.elapsed() < LOCK_TIMEOUT && matches!(admin::control::connect(path), Ok(None));
    loop {
        match open(config.clone(), path, purpose) {
            Err(error) if is_in_use(&error) && worth_waiting() => {
                tokio::time::sleep(Duration::from_millis(50)).await
            }
            opened => return opened,
        }
    }
}

/// Returns after SIGTERM or SIGINT, or with an error if the spool fails. `quota` is for a sandbox.
pub async fn serve(config: Config, purpose: Purpose, quota: SandboxQuota) -> anyhow::Result<()> {
    // First, since until then SIGTERM and SIGINT kill the process.
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    sighup::release();
    descriptors::check(&config);
    log_oddities(&config);

    let config = Arc::new(config);
    let path = spool_path(&config, purpose);
    if let Some(uid) = owner_other_than_root(&path).map(|owner| owner.uid()) {
        anyhow::bail!(
            "the spool at {} belongs to uid {uid}, who could not read the mail that root left \
             there; start the service, or run this with sudo -u '#{uid}'",
            path.display()
        );
    }
    let (sandbox, stand_in) = match purpose {
        Purpose::Bird => None,
        Purpose::Sandbox => Some(sandboxed::start(quota).await?),
    }
    .unzip();
    let key_files = reloading::key_files(&config);
    let Upstreams { all: upstreams, accounts, readers } =
        upstreams::make(&config, stand_in.as_ref(), &Accounts::new())?;
    let engine = open_when_free(&config, &path, purpose).await?;
    let tally = engine.snapshot()?.tally;
    let (pending, messages) = (tally.pending(), tally.load.messages);
    let api = accounts.get(&Route::default()).and_then(|account| account.base_url.host_str());
    info!(path = &*path.to_string_lossy(), messages, pending, api, "spool open");
    destination::check(&path, &accounts, &tally)?;
    destination::note(&path, &accounts)?;
    let front = Front::bind(config.clone(), path.clone()).await?;
    let history = History::new(engine.clone(), &path)?;
    let follower = Arc::new(Follower::new(engine.clone(), history.clone()));
    let parts = admin::Parts {
        engine: engine.clone(),
        history: history.clone(),
        follower: follower.clone(),
        spool: path.clone(),
        counters: front.counters(),
        sandbox,
    };
    let admin = admin::start(parts).await?;

    engine.subscribe(report::log::write);
    let notices = report::Notices::new(engine.clone()).run(CHORE_INTERVAL);
    let bounces = report::Bounces::new(engine.clone()).run(CHORE_INTERVAL);
    let chores = join3(engine.clone().do_chores(CHORE_INTERVAL), notices, bounces);
    let threads = [
        engine.spawn_writer()?,
        engine.spawn_thread("chores", chores.map(drop))?,
        engine.spawn_thread("history", tend_history(engine.clone(), history.clone()))?,
    ];
    tokio::spawn(engine.clone().keep_time());
    let port = front.addresses().first().map_or(0, |address| address.port());
    let cluster = match config.cluster.as_ref().filter(|_| purpose == Purpose::Bird) {
        Some(settings) => Some(Cluster::join(engine.clone(), settings, port).await?),
        None => None,
    };
    cluster.iter().for_each(|cluster| admin.show_cluster(cluster.clone()));
    engine.connect(upstreams)?;
    follower.connect(readers, true);
    let limiter = Arc::<Limiter>::default();
    let intake = Arc::new(Intake {
        engine: engine.clone(),
        cluster: cluster.clone(),
        limiter: limiter.clone(),
        runaways: admin.runaways(),
    });
    front.start(intake.clone());
    let pickups = Pickups::start(&intake, admin.pickup_board(), purpose)?;
    let mut reloads = admin.reload_requests();
    admin.ready();
    info!("ready");
    if purpose == Purpose::Sandbox {
        streams::STDOUT.print(sandboxed::welcome(
            quota,
            front.addresses().first(),
            admin.http_address(),
        ));
    }

    let mut reloader = Reloader {
        engine: &engine,
        follower: &follower,
        front: &front,
        spool: path.clone(),
        sandbox: stand_in,
        first: accounts,
        key_files,
    };
    loop {
        let asker = tokio::select! {
            () = tokio::time::sleep(KEY_INTERVAL) => {
                reloader.renew_refused_keys();
                continue;
            }
            _ = hang_up.recv() => None,
            asker = reloads.recv() => asker,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            fault = engine.halted() => return Err(fault.into()),
        };
        match reloader.reload() {
            Ok(()) => {
                log_oddities(&engine.config.load());
                limiter.keep_only(&engine.config.load().rule);
                let changes = changes_needing_restart(&config, &engine.config.load());
                admin.reloaded(changes.clone());
                changes.iter().for_each(|change| warn!(change, "this needs a restart"));
                info!("configuration reloaded");
            }
            Err(fault) => {
                let reason = format!("{fault:#}");
                admin.reload_failed(reason.clone());
                error!(reason, "reload failed; keeping the old configuration");
            }
        }
        asker.map(|asker| asker.send(()));
    }
    drop(reloads);

    info!("shutting down");
    admin.stopping();
    let finishing = async {
        tokio::join!(front.shutdown(), pickups.shutdown());
        if tokio::time::timeout(SHUTDOWN_GRACE, engine.finish_attempts()).await.is_err() {
            warn!("not every request has been answered; those go again at the next start");
        }
    };
    tokio::select! {
        () = finishing => {}
        _ = interrupt.recv() => warn!("interrupted again; not waiting for what is under way"),
    }
    engine.close().await?;
    tokio::task::block_in_place(|| history.close());
    if let Some(cluster) = cluster {
        cluster.leave().await;
    }
    if engine.snapshot()?.tally.load.messages == 0 {
        engine.config.load().routes().for_each(|route| _ = destination::clear(&path, &route));
    }
    engine.halt("the relay has stopped".into());
    threads.into_iter().for_each(|thread| _ = thread.join());
    info!("stopped");
    Ok(())
}

/// What is no mistake, but is not what its author meant.
fn log_oddities(config: &Config) {
    config.left_out.iter().for_each(|reason| warn!(reason, "an alias is not followed"));
    for (variable, meant) in crate::config::misspelt_variables() {
        warn!(variable, meant, "this variable sets no key");
    }
}

/// Blocks on the disk, and so has a thread of its own.
async fn tend_history(engine: Arc<Engine>, history: Arc<History>) {
    loop {
        let has_more = history.tend() | report::bounce_after_send(&engine, &history);
        // Even then it pauses, so that searches get their turn.
        tokio::time::sleep(Duration::from_millis(1)).await;
        if !has_more {
            let _ = tokio::time::timeout(HISTORY_INTERVAL, history.has_a_batch()).await;
        }
    }
}
