//! The page and the inbox, as headless Chromium sees them.

use std::net::TcpListener;

use crate::support::{Mail, Relay, Sandbox, command, http, run};
use crate::*;

const MARKUP: &str = "\"><img src=x onerror=alert(1)><script>document.title='run'</script>";
const ESCAPED: &str = "\"&gt;&lt;img src=x onerror=alert(1)&gt;&lt;script&gt;";
/// A GIF of one pixel.
const PIXEL: &str = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7";

/// The document once it has loaded, and the browser's console.
fn browse(url: &str) -> (String, String) {
    let profile = tempfile::tempdir().unwrap();
    let mut chromium = command("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    chromium.args(["--disable-sync", "--enable-logging=stderr", "--dump-dom"]);
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", profile.path().display()));
    let done = run(chromium.arg(url)).success();
    (done.stdout, done.stderr.lines().filter(|line| line.contains(":CONSOLE")).collect())
}

/// A page of the relay's own, which must have no element from [`MARKUP`] and break no policy.
#[track_caller]
fn own_page(url: &str) -> String {
    let (dom, console) = browse(url);
    assert_eq!(console, "");
    // Older versions of Chromium leave `<` as it is in an attribute.
    let dom =
        regex_lite::Regex::new(r#"title="[^"]*""#).unwrap().replace_all(&dom, "").into_owned();
    assert!(!dom.contains("<img") && !dom.contains("<script") && !dom.contains("<b>"), "{dom}");
    dom
}

#[test]
fn the_page_shows_the_pause_the_plots_and_mail_with_its_reasons_as_text() {
    let api = Sandbox::start("--quota 10 --window 3600");
    let relay = Relay::start(&api, NO_VERDICT);
    submit(&relay, Mail::new("private"));
    let failed = submit(&relay, Mail::new(MARKUP).from(UNVERIFIED));
    status_when(&relay, "/queue/failed", 1);
    status_when(&relay, "/queue/pending", 0);
    ask(&relay, "queue pause");
    let waiting = submit(&relay, Mail::new(MARKUP).to(&["\"<b>\"@example.org"]));

    let dom = own_page(&relay.url("/?still"));
    assert_has(&dom, &["<title>bird-relay: paused, 1 waiting</title>", "paused by the operator"]);
    assert_has(&dom, &["class=\"banner grave\""]);
    assert_has(&dom, &["Time to drain", "m: at most 2\"", "m: at most 1\""]);
    let (failures, backlog) = dom.split_once("id=\"waiting\"").unwrap();
    assert_has(failures, &[&failed, ESCAPED, "E04006"]);
    assert_has(backlog, &[&waiting, ESCAPED, "&lt;b&gt;"]);
    assert!(!dom.contains("Inbox") && !dom.contains("private") && !dom.contains("Hello."));
    assert_has(&relay.get("/").1, &["http-equiv=\"refresh\""]);
}

#[test]
fn the_inbox_shows_html_mail_that_can_run_nothing_and_fetch_nothing() {
    let relay = Relay::configure("", "").flag("--sandbox").start();
    let tracker = TcpListener::bind("127.0.0.1:0").unwrap();
    let remote = format!("http://{}", tracker.local_addr().unwrap());
    let body = format!(
        "--b\r\nContent-Type: text/html\r\n\r\n<p id=p>Welcome</p><img src=cid:logo>\r\n\
         <script>p.textContent = 'it ' + 'ran'; fetch('{remote}/script')</script>\r\n\
         <img src={remote}/image><link rel=stylesheet href={remote}/style>\r\n\
         --b\r\nContent-Type: image/gif\r\nContent-ID: <logo>\r\n\
         Content-Transfer-Encoding: base64\r\n\r\n{PIXEL}\r\n\
         --b\r\nContent-Type: text/html\r\nContent-Disposition: attachment; filename=\"a&b.html\"\r\n\
         \r\n<b>attached</b>\r\n--b--\r\n"
    );
    let mail = Mail::new(MARKUP).header("From", "\"<b>Ann</b>\" <app@example.com>");
    submit(&relay, mail.header("Content-Type", "multipart/related; boundary=b").body(&body));
    let link = eventually("the mail in the inbox", || {
        Some(format!("/inbox/{}", relay.get("/").1.split_once("/inbox/")?.1.split_once('"')?.0))
    });
    assert_has(&own_page(&relay.url("/?still")), &[ESCAPED, "&lt;b&gt;Ann&lt;/b&gt;"]);

    let (dom, _) = browse(&relay.url(&link));
    assert_has(&dom, &[ESCAPED, "&lt;b&gt;Ann&lt;/b&gt;", "<iframe sandbox=", "a&amp;b.html"]);
    assert!(
        !dom.contains("<script") && !dom.contains("allow-scripts") && !dom.contains("same-origin")
    );
    let (frame, console) = browse(&relay.url(&format!("{link}/html")));
    assert_has(&frame, &[">Welcome</p>", &format!(";base64,{PIXEL}")]);
    assert_has(&console, &["Blocked script execution", "Content Security Policy"]);
    tracker.set_nonblocking(true).unwrap();
    assert!(tracker.accept().is_err(), "the mail reached out");

    let file = http().get(relay.url(&format!("{link}/files/1"))).send().unwrap();
    assert_eq!(file.headers()["content-type"], "application/octet-stream");
    assert_has(file.headers()["content-disposition"].to_str().unwrap(), &["attachment;"]);
    assert_has(&file.text().unwrap(), &["<b>attached</b>"]);
    assert_has(&relay.get(&format!("{link}/request")).1, &["\"queue_id\""]);
    assert_eq!([relay.get(&format!("{link}/files/2")).0, relay.get("/inbox/em_0").0], [404, 404]);
}

#[test]
fn a_download_may_take_over_a_minute() {
    use std::io::Read;

    let fast_clock = [crate::support::FAKETIME, "-m", "-f", "+0 x10"];
    let relay = Relay::configure("", NO_VERDICT).flag("--sandbox").wrapper(&fast_clock).start();
    let mail = Mail::new("large")
        .header("Content-Type", "application/pdf")
        .header("Content-Transfer-Encoding", "base64");
    submit(&relay, mail.body(&format!("{}\r\n", "A".repeat(76)).repeat(240_000)));
    let id = eventually("the mail in the inbox", || {
        Some(relay.get("/inbox").1.split_once("/inbox/")?.1.split_once('"')?.0.to_owned())
    });
    let mut download = http().get(relay.url(&format!("/inbox/{id}/files/0"))).send().unwrap();
    // For 70 of the relay's seconds too slowly to finish, and then the rest.
    for _ in 0..70 {
        download.read_exact(&mut [0; 60_000]).unwrap();
        std::thread::sleep(crate::support::ms(100));
    }
    assert_eq!(download.read_to_end(&mut Vec::new()).unwrap(), 240_000 * 57 - 70 * 60_000);
}
