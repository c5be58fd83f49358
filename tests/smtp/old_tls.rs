//! The recipe in docs/recipes.md for a device that speaks only TLS 1.0, with real HAProxy.

use std::net::TcpStream;

use crate::start;
use crate::support::{Process, command, free_port, repository, run, run_with_input, user};

const DEVICE: &str = "127.0.0.50";

fn recipe(language: &str) -> String {
    let page = std::fs::read_to_string(repository("docs/recipes.md")).unwrap();
    let (_, section) = page.split_once("## A device that speaks only TLS 1.0\n").unwrap();
    section.split_once(&format!("```{language}\n")).unwrap().1.split("```").next().unwrap().into()
}

#[test]
fn a_device_sends_through_haproxy_under_its_own_address() {
    let listener = recipe("toml").replace(":2465", ":0").replace("192.168.1.50", DEVICE);
    let (api, relay) = start(&(listener + &user("scanner", "secret")));
    let (pem, file) = (relay.dir().join("relay.pem"), relay.dir().join("haproxy.cfg"));
    let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=relay -keyout - -out -";
    std::fs::write(&pem, run(command("openssl").args(request.split(' '))).success().stdout)
        .unwrap();
    let front = format!("127.0.0.1:{}", free_port());
    let settings = recipe("haproxy")
        .replace("192.168.1.10:465", &front)
        .replace("/etc/haproxy/relay.pem", pem.to_str().unwrap())
        .replace("127.0.0.1:2465", &relay.address().to_string());
    // Debian's own file has such a line, which the recipe must override.
    let debian = "global\n    ssl-default-bind-options ssl-min-ver TLSv1.2 no-tls-tickets\n";
    std::fs::write(&file, format!("{debian}{settings}")).unwrap();
    let mut haproxy = Process::start(command("haproxy").args(["-db", "-f"]).arg(file));
    haproxy.wait_until("HAProxy listens", |_| TcpStream::connect(&front).ok());

    let send = |source: &str, login: &str| {
        let mut device = command("openssl");
        device.args("s_client -quiet -crlf -tls1 -cipher AES128-SHA@SECLEVEL=0".split(' '));
        device.args(["-connect", &front, "-bind", &format!("{source}:0")]);
        let dialogue = format!(
            "EHLO scanner\n{login}MAIL FROM:<scanner@example.com>\nRCPT TO:<ann@example.org>\n\
             DATA\nSubject: {source}\n\nA scan\n.\nQUIT\n"
        );
        run_with_input(&mut device, dialogue).stdout
    };
    assert!(send(DEVICE, "").contains("250 2.0.0 Ok: queued"));
    assert!(send("127.0.0.51", "").contains("530 5.7.0"));
    assert!(send("127.0.0.52", "AUTH PLAIN AHNjYW5uZXIAc2VjcmV0\n").contains("Ok: queued"));
    api.wait_for(2);
    assert_eq!(api.subjects(), [DEVICE, "127.0.0.52"]);
}
