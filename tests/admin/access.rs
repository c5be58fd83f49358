//! Who gets an answer on the HTTP port.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use reqwest::blocking::RequestBuilder;

use crate::support::{PATIENCE, Relay, Sandbox, http};
use crate::*;

fn code(request: RequestBuilder) -> u16 {
    request.send().unwrap().status().as_u16()
}

#[test]
fn only_known_names_reach_the_page_and_the_metrics() {
    let api = Sandbox::start("");
    let relay = Relay::start(&api, "[http]\nhosts = ['Relay.example.com']");
    let under = |host, path| code(http().get(relay.url(path)).header("Host", host));
    for path in ["/", "/metrics"] {
        for host in ["localhost:1", "LOCALHOST.", "[::1]:9025", "relay.example.com:443"] {
            assert_eq!(under(host, path), 200, "{host}");
        }
        for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example", ""] {
            assert_eq!(under(host, path), 421, "{host}");
        }
    }
    assert_eq!(under("other.example", "/inbox/x/html"), 421);
    assert_eq!(under("other.example", "/healthz"), 200);
    assert_eq!(code(http().post(relay.url("/"))), 405);
}

#[test]
fn a_token_guards_all_but_the_probes_and_changes_with_a_reload() {
    let api = Sandbox::start("");
    let mut relay = Relay::start(&api, "[http]\ntoken = 'open:sesame'");
    for path in ["/", "/metrics"] {
        let get = || http().get(relay.url(path));
        assert_has(
            get().send().unwrap().headers()["www-authenticate"].to_str().unwrap(),
            &["Basic"],
        );
        assert_eq!(code(get().bearer_auth("open")), 401);
        assert_eq!(code(get().basic_auth("open:sesame", Some(""))), 401);
        assert_eq!(code(get().bearer_auth("open:sesame")), 200);
        assert_eq!(code(get().basic_auth("anyone", Some("open:sesame"))), 200);
    }
    assert_eq!(relay.get("/inbox/x/files/0").0, 401);
    assert_eq!([relay.get("/healthz").0, relay.get("/readyz").0], [200, 200]);
    relay.reconfigure("[http]\ntoken = 'another'");
    relay.hang_up();
    relay.wait_for_log(&["configuration reloaded"]);
    assert_eq!(code(http().get(relay.url("/")).bearer_auth("open:sesame")), 401);
    assert_eq!(code(http().get(relay.url("/")).bearer_auth("another")), 200);
}

#[test]
fn a_client_that_asks_nothing_is_dropped() {
    let api = Sandbox::start("");
    let relay = Relay::start(&api, "");
    let mut silent = TcpStream::connect(relay.url("").trim_start_matches("http://")).unwrap();
    silent.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(relay.get("/healthz").0, 200);
    silent.read_to_end(&mut Vec::new()).expect("the relay closes the connection");
}

#[test]
fn a_port_in_use_is_fatal_only_if_it_was_asked_for() {
    let api = Sandbox::start("");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let toml = format!("[http]\naddress = '{}'", taken.local_addr().unwrap());
    let relay = Relay::configure(&api.url, &toml).stopped();
    assert_has(&attempt(&relay, "serve").failure().stderr, &["cannot listen on"]);

    // If this fails, something else has the port, which serves as well.
    let _default = TcpListener::bind("127.0.0.1:9025");
    let bare = "[spool]\nmin_free = '1 MiB'\n[[listener]]\naddress = '127.0.0.1:0'";
    let relay =
        Relay::configure("", "").env("BIRD_BASE_URL", &api.url).file("relay.toml", bare).start();
    relay.wait_for_log(&["127.0.0.1:9025", "set http.address"]);
}
