//! `bird-relay sandbox`.

use std::io::Write;
use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::Context;
use bytesize::ByteSize;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::global::Global;
use crate::sandbox::{Sandbox, Settings, Shape};

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8025")]
    listen: SocketAddr,
    /// Single sends allowed in a window
    #[arg(long, value_name = "N", default_value_t = Settings::default().quota)]
    quota: u64,
    /// Batches allowed in a window
    #[arg(long, value_name = "N", default_value_t = Settings::default().batch_quota)]
    batch_quota: u64,
    /// Reads allowed in a window, under each policy on reads
    #[arg(long, value_name = "N", default_value_t = Settings::default().read_quota)]
    read_quota: u64,
    /// Length of a window
    #[arg(long, value_name = "SECONDS", default_value_t = Settings::default().window)]
    window: u64,
    /// Align windows to the clock, instead of starting each at its first request
    #[arg(long)]
    aligned: bool,
    /// How a spent unit of quota comes back
    #[arg(long, value_enum, default_value_t = Settings::default().shape)]
    shape: Shape,
    /// Refuse recipients at example.com and other reserved domains, as Bird does
    #[arg(long)]
    strict: bool,
    /// A verified sender domain; may be repeated [default: all but "unverified.*"]
    #[arg(long = "domain", value_name = "DOMAIN")]
    domains: Vec<String>,
    /// An IP pool that exists; may be repeated [default: any that is well-formed]
    #[arg(long = "ip-pool", value_name = "ID")]
    ip_pools: Vec<String>,
    /// When the lock on an idempotency key lapses, though its request still runs
    #[arg(long, value_name = "SECONDS", default_value_t = Settings::default().key_lock)]
    key_lock: u32,
    /// How long after its acceptance a message is delivered, or fails
    #[arg(long, value_name = "SECONDS", default_value_t = Settings::default().delivery_after)]
    delivery_after: u32,
    /// The only API key to take [default: any that is well-formed]
    #[arg(long)]
    key: Option<String>,
    /// How many messages, and how many requests, to remember
    #[arg(long, value_name = "N", default_value_t = Settings::default().remember)]
    remember: usize,
    /// Memory for the remembered messages
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(Settings::default().remember_bytes))]
    remember_bytes: ByteSize,
    /// How many idempotency keys to remember, for three hours at most
    #[arg(long, value_name = "N", default_value_t = Settings::default().remember_keys)]
    remember_keys: usize,
    /// Do not print each message as it arrives
    #[arg(long)]
    quiet: bool,
}

pub fn run(_global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let settings = Settings {
        quota: args.quota,
        batch_quota: args.batch_quota,
        read_quota: args.read_quota,
        window: args.window,
        aligned: args.aligned,
        shape: args.shape,
        strict: args.strict,
        domains: args.domains,
        ip_pools: args.ip_pools,
        key_lock: args.key_lock,
        delivery_after: args.delivery_after,
        key: args.key,
        remember: args.remember,
        remember_bytes: args.remember_bytes.as_u64(),
        remember_keys: args.remember_keys,
        print: !args.quiet,
        ..Settings::default()
    };
    settings.check().map_err(anyhow::Error::msg)?;
    // One thread: as a benchmark's sink, it leaves the other cores to what is measured.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let listener = TcpListener::bind(args.listen)
            .await
            .with_context(|| format!("cannot listen on {}", args.listen))?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let _ =
            writeln!(std::io::stdout(), "sandbox listening on http://{}", listener.local_addr()?);
        tokio::select! {
            () = Sandbox::new(settings).serve(listener) => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        Ok(ExitCode::SUCCESS)
    })
}
