//! Where the key comes from, and how the relay reaches the API.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::support::{Authority, Identity, PATIENCE};
use crate::*;

#[test]
fn with_no_key_serve_stops_and_names_both_ways_on() {
    let api = Sandbox::start("");
    let relay = Relay::configure(&api.url, "").without_env("BIRD_API_KEY").stopped();
    let stderr = relay.run(&["serve"]).failure().stderr;
    assert!(stderr.contains("BIRD_API_KEY") && stderr.contains("--sandbox"), "{stderr}");
}

#[test]
fn the_key_may_be_in_a_file_as_editors_save_it() {
    let api = Sandbox::start("--key bk_eu1_filed");
    for content in ["bk_eu1_filed", "bk_eu1_filed\n", "\u{feff}bk_eu1_filed\r\n"] {
        let relay = Relay::configure(&api.url, "[api]\nkey_file = 'key'");
        let relay = relay.without_env("BIRD_API_KEY").file("key", content).start();
        let subject = content.escape_default().to_string();
        relay.send(&Mail::new(&subject)).expect("250");
        api.wait_for_subject(&subject);
    }
}

#[test]
fn a_rotated_key_file_is_read_again_after_a_401() {
    let api = Sandbox::start("--key bk_eu1_new");
    let relay = Relay::configure(&api.url, "[api]\nkey_file = 'key'");
    let mut relay = relay.without_env("BIRD_API_KEY").file("key", "bk_eu1_old").start();
    relay.send(&Mail::new("waits")).expect("250");
    // Neither a file that is half written nor a configuration that is being edited gets in the way.
    std::fs::write(relay.config_path(), "[api").unwrap();
    std::fs::write(relay.dir().join("key"), "").unwrap();
    relay.wait_for_log(&["the new key is not used", "is empty"]);
    std::fs::write(relay.dir().join("key"), "bk_eu1_new\n").unwrap();
    api.wait_for_subject("waits");
    assert_eq!(relay.settle(&api), ["waits"]);
    assert!(!relay.logs().contains("bk_eu1"));
}

#[test]
fn a_missing_key_file_is_named() {
    let api = Sandbox::start("");
    let relay = Relay::configure(&api.url, "[api]\nkey_file = 'nowhere.key'");
    let finished = relay.without_env("BIRD_API_KEY").stopped().run(&["serve"]).failure();
    assert!(finished.stderr.contains("nowhere.key"), "{finished:?}");
}

/// A proxy that refuses every request. Gives its port, and the first line of each request.
fn refusing_proxy() -> (u16, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let _ = stream.write_all(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n");
            if sender.send(head.into_iter().next().unwrap_or_default()).is_err() {
                return;
            }
        }
    });
    (port, requests)
}

#[test]
fn the_proxy_is_asked_for_the_base_url_or_else_the_keys_region() {
    let first_request = |base_url: fn(u16) -> Option<String>| {
        let (port, requests) = refusing_proxy();
        let relay = Relay::configure("", NO_VERDICT)
            .env("BIRD_API_KEY", "bk_zz9_test")
            .env("HTTPS_PROXY", format!("http://127.0.0.1:{port}"));
        let relay = match base_url(port) {
            Some(url) => relay.env("BIRD_BASE_URL", url),
            None => relay,
        };
        let relay = relay.start();
        relay.send(&Mail::new("goes nowhere")).expect("250");
        requests.recv_timeout(PATIENCE).unwrap()
    };
    // First with a name for the proxy itself: if the proxy were bypassed, the test would stop
    // here, before the relay is given a name outside this machine.
    let request = first_request(|port| Some(format!("https://api.localhost:{port}")));
    assert!(request.starts_with("CONNECT api.localhost:"), "{request}");
    assert_eq!(first_request(|_| None), "CONNECT zz9.platform.bird.com:443 HTTP/1.1");
}

/// HTTPS in front of a sandbox.
struct Https {
    url: String,
    connections: Arc<AtomicUsize>,
    _runtime: tokio::runtime::Runtime,
}

impl Https {
    fn start(api: &Sandbox, identity: &Identity) -> Self {
        let certificate = CertificateDer::from_pem_file(&identity.certificate).unwrap();
        let key = PrivateKeyDer::from_pem_file(&identity.private_key).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = rustls::ServerConfig::builder_with_provider(provider);
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![certificate], key).unwrap();
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let backend = api.url.replace("http://", "");
        let connections = Arc::new(AtomicUsize::new(0));
        let count = connections.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                count.fetch_add(1, Ordering::Relaxed);
                let (handshake, backend) = (acceptor.accept(stream), backend.clone());
                tokio::spawn(async move {
                    let mut client = handshake.await?;
                    let mut backend = tokio::net::TcpStream::connect(backend).await?;
                    tokio::io::copy_bidirectional(&mut client, &mut backend).await
                });
            }
        });
        Self { url, connections, _runtime: runtime }
    }
}

#[test]
fn https_is_verified_against_ssl_cert_file_and_connections_are_reused() {
    let api = Sandbox::start("");
    let [authority, stranger] = [(); 2].map(|()| Authority::generate());
    let https = Https::start(&api, &authority.localhost());
    let relay = Relay::configure(&https.url, AWAIT_VERDICT);
    let mut relay = relay.env("SSL_CERT_FILE", &stranger.certificate).start();
    relay.send(&Mail::new("message 000")).expect("250");
    relay.wait_for_log(&["certificate"]);
    assert!(api.requests().is_empty());

    relay.set_env("SSL_CERT_FILE", Some(authority.certificate.as_ref()));
    relay.restart();
    relay.wait_for_log(&[&api.wait_for(1)[0].id]);
    let before = https.connections.load(Ordering::Relaxed);
    for subject in &numbered(20)[1..] {
        relay.send(&Mail::new(subject)).expect("250");
    }
    assert_eq!(relay.settle(&api), numbered(20));
    assert!(https.connections.load(Ordering::Relaxed) - before < 5);
}
