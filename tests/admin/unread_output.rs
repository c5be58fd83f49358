//! A relay whose standard error or standard output is a pipe that is read late, slowly or never.

use std::fs::File;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;

use rustix::process::Signal;

use crate::support::{Mail, Relay, RelayBuilder, Sandbox, Smtp, command, free_port, http, ms, run};
use crate::*;

/// A named pipe that stays open, and is read only on request.
struct Pipe(File);

impl Pipe {
    /// Sends the relay's descriptor `number` to a new pipe, from its next start on.
    fn attach(relay: &mut Relay, number: u8) -> Self {
        let path = relay.dir().join("pipe");
        run(command("mkfifo").arg(&path)).success();
        relay.set_wrapper(&["sh", "-c", &format!("exec \"$@\" {number}>pipe"), "sh"]);
        let mut options = File::options();
        Self(options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path).unwrap())
    }

    fn fill(&mut self) {
        while self.0.write(b"\n").is_ok() {}
    }

    /// At most what the pipe holds at this moment.
    fn read(&mut self) -> String {
        let mut bytes = vec![0; 1 << 20];
        let count = self.0.read(&mut bytes).unwrap_or(0);
        String::from_utf8_lossy(&bytes[..count]).into_owned()
    }
}

/// A relay whose log goes to a pipe. Its ports are fixed, since the harness cannot read them there.
struct Piped {
    relay: Relay,
    log: Pipe,
    smtp: SocketAddr,
    http: SocketAddr,
}

impl Piped {
    fn start(api: &Sandbox) -> Self {
        let [smtp, http] = [(); 2].map(|()| SocketAddr::from(([127, 0, 0, 1], free_port())));
        let toml = format!(
            "log = {{ level = 'debug', format = 'json' }}\nhttp.address = '{http}'\n\
             [[listener]]\naddress = '{smtp}'"
        );
        let mut relay = Relay::configure(&api.url, &toml).stopped();
        let log = Pipe::attach(&mut relay, 2);
        relay.spawn();
        eventually("the greeting", || Smtp::try_open(smtp).is_ok());
        Self { relay, log, smtp, http }
    }

    /// Has so many thousand lines logged, each with "recipient refused".
    fn make_noise(&self, thousands: usize) {
        let recipients = format!("RCPT TO:<{}>\r\n", "x".repeat(400)).repeat(100);
        for _ in 0..thousands {
            let mut smtp = Smtp::open(self.smtp);
            smtp.command("MAIL FROM:<app@example.com>").expect("250");
            for _ in 0..10 {
                smtp.write(&recipients);
                (0..100).for_each(|_| drop(smtp.reply().expect("5")));
            }
        }
    }

    fn dropped(&self) -> u64 {
        report(&self.relay, "status")["dropped_lines"]["stderr"].as_u64().unwrap()
    }

    fn get(&self, path: &str) -> String {
        http().get(format!("http://{}{path}", self.http)).send().unwrap().text().unwrap()
    }
}

#[test]
fn mail_goes_on_past_an_unread_log_and_the_dropped_lines_are_shown_everywhere() {
    let api = Sandbox::start("");
    let mut piped = Piped::start(&api);
    ask(&piped.relay, "status --check");
    let mut made = 0;
    while piped.dropped() == 0 {
        assert!(made < 200_000, "the log's queue has no bound");
        piped.make_noise(5);
        made += 5000;
    }
    Smtp::open(piped.smtp).send(&Mail::new("unlogged")).expect("250");
    api.wait_for_subject("unlogged");

    let checked = attempt(&piped.relay, "status --check");
    assert_eq!(checked.status.code(), Some(5));
    assert_has(&checked.stdout, &["! The relay has dropped", "lines of the log"]);
    assert_has(&piped.get("/"), &["The relay has dropped"]);

    let mut log = String::new();
    while !log[log.floor_char_boundary(log.len().saturating_sub(1 << 17))..]
        .contains("were dropped")
    {
        log += &eventually("more of the log", || Some(piped.log.read()).filter(|s| !s.is_empty()));
    }
    let dropped = piped.dropped();
    let series = format!("\nbird_relay_dropped_lines_total{{stream=\"stderr\"}} {dropped}\n");
    assert_has(&piped.get("/metrics"), &[&series]);
    assert!(piped.relay.terminate().success());
    log += &piped.log.read();
    let events = Vec::from_iter(log.lines().map(|l| serde_json::from_str::<Value>(l).unwrap()));
    assert_eq!(events.iter().filter_map(|event| event["lines"].as_u64()).sum::<u64>(), dropped);
    let missing = made - log.matches("recipient refused").count() as u64;
    // The rest are the lines about connections, and about the message.
    assert!((missing..missing + 20).contains(&dropped), "{missing} missing, {dropped} counted");
}

#[test]
fn an_unread_log_holds_up_neither_a_shutdown_nor_an_exit_with_an_error() {
    let api = Sandbox::start("");
    let Piped { mut relay, mut log, .. } = Piped::start(&api);
    log.fill();
    assert!(relay.terminate().success());
    relay.set_env("BIRD_API_KEY", None);
    relay.spawn();
    assert_eq!(relay.wait_for_exit().code(), Some(1));
}

#[test]
fn a_slow_reader_gets_every_line_up_to_the_last() {
    let api = Sandbox::start("");
    let mut piped = Piped::start(&api);
    piped.make_noise(3);
    piped.relay.signal(Signal::TERM);
    let mut log = String::new();
    while piped.relay.is_running() {
        std::thread::sleep(ms(300));
        log += &piped.log.read();
    }
    log += &piped.log.read();
    assert_eq!(log.matches("recipient refused").count(), 3000);
    assert_has(log.lines().last().unwrap(), &["\"stopped\""]);
}

fn with_sandbox() -> RelayBuilder {
    Relay::configure("", "").flag("--sandbox")
}

#[test]
fn the_sandbox_takes_mail_and_stops_while_its_output_is_unread() {
    let mut relay = with_sandbox().stopped();
    let mut output = Pipe::attach(&mut relay, 1);
    output.fill();
    relay.restart();
    submit(&relay, Mail::new("shown late"));
    eventually("the send", || relay.get("/metrics").1.contains("\nbird_relay_sent_total 1\n"));
    assert_has(&relay.get("/metrics").1, &["\nbird_relay_api_ambiguous_total 0\n"]);
    let mut shown = String::new();
    eventually("the message", || {
        shown += &output.read();
        shown.contains("Subject: shown late")
    });
    output.fill();
    submit(&relay, Mail::new("never shown"));
    assert!(relay.terminate().success());
}

#[test]
fn lines_that_a_stream_refuses_count_as_dropped() {
    let relay = with_sandbox().wrapper(&["sh", "-c", "exec \"$@\" >/dev/full", "sh"]).start();
    eventually("the loss", || ask(&relay, "status --sandbox").contains("lines of standard output"));
    assert!(!relay.get("/metrics").1.contains("stream=\"stdout\"} 0\n"));
}
