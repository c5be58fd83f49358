//! The HTTP port: the page, the metrics and the probes. Nothing here changes real mail or the configuration.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutWriter;
use tracing::warn;

use super::access::{Denial, check_host, check_token};
use super::control::ACCEPT_PAUSE;
use super::http_state::{HttpState, Phase};
use super::{metrics, page, sandbox_routes};
use crate::process::descriptors;

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9025);
/// These two keep a slow client from holding one of this port's few connections for long. A download
/// may take any time, as long as it moves.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// On every reply that does not set its own.
const SECURITY_HEADERS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-src 'self'; \
         frame-ancestors 'none'; base-uri 'none'; form-action 'self'; script-src 'self'; connect-src 'self'",
    ),
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::X_DNS_PREFETCH_CONTROL, "off"),
];

/// Only an address that was asked for is worth failing over.
pub async fn bind(address: Option<SocketAddr>, inbox: bool) -> anyhow::Result<Option<TcpListener>> {
    if let Some(address) = address {
        let bound = TcpListener::bind(address).await;
        return bound.map(Some).with_context(|| format!("cannot listen on {address}"));
    }
    match TcpListener::bind(DEFAULT_ADDRESS).await {
        Ok(socket) => Ok(Some(socket)),
        // The sandbox prints where its inbox is, so any port will do.
        Err(_) if inbox => Ok(Some(TcpListener::bind((DEFAULT_ADDRESS.ip(), 0)).await?)),
        Err(error) => {
            warn!(address = %DEFAULT_ADDRESS, %error, "no status page or metrics; set http.address");
            Ok(None)
        }
    }
}

pub async fn serve(socket: TcpListener, http: Arc<HttpState>) {
    let routes = page::routes()
        .merge(sandbox_routes::routes(&http))
        .route_layer(from_fn_with_state(http.clone(), guard_page))
        .route("/metrics", get(scrape))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .fallback((StatusCode::NOT_FOUND, "Here are /, /search, /metrics, /healthz and /readyz.\n"))
        .layer(map_response(add_security_headers))
        .with_state(http);
    let connections = Arc::new(Semaphore::new(descriptors::http_connections()));
    while let Ok(permit) = connections.clone().acquire_owned().await {
        let Ok((stream, _)) = socket.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(STALL_TIMEOUT));
        let connection = http1::Builder::new()
            .keep_alive(false)
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(64 << 10)
            .serve_connection(
                TokioIo::new(Box::pin(stream)),
                TowerToHyperService::new(routes.clone()),
            );
        tokio::spawn(async move {
            let _ = connection.await;
            drop(permit);
        });
    }
}

async fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

async fn guard_page(
    State(http): State<Arc<HttpState>>,
    request: Request,
    next: Next,
) -> Result<Response, Denial> {
    let config = http.control.engine.config.load_full();
    check_host(request.headers(), &config.http)?;
    check_token(request.headers(), &config.http, http.address)?;
    Ok(next.run(request).await)
}

async fn scrape(
    State(http): State<Arc<HttpState>>,
    headers: HeaderMap,
) -> Result<Response, Denial> {
    let config = http.control.engine.config.load_full();
    // Service discovery gives Prometheus names that nobody can list beforehand.
    if config.http.token.is_none() {
        check_host(&headers, &config.http)?;
    }
    check_token(&headers, &config.http, http.address)?;
    let kind = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    Ok(http.answer(|http| Ok((kind, metrics::render(&http.control, &http.counters)?))).await)
}

async fn health(State(http): State<Arc<HttpState>>) -> Response {
    http.answer(|http| Ok(http.control.engine.snapshot().map(|_| "ok\n")?)).await
}

/// Trouble with Bird or Redis is no reason to send clients elsewhere: their mail is kept.
async fn readiness(State(http): State<Arc<HttpState>>) -> Response {
    let ready = |http: &HttpState| {
        let phase = *http.phase.lock();
        match (phase, http.control.status()?.spool.full) {
            (Phase::Starting, _) => anyhow::bail!("starting"),
            (Phase::Stopping, _) => anyhow::bail!("shutting down"),
            (Phase::Ready, Some(reason)) => anyhow::bail!(reason),
            (Phase::Ready, None) => Ok("ready\n"),
        }
    };
    http.answer(ready).await
}
