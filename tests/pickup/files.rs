//! What becomes of each kind of file.

use std::io::Write;

use crate::support::{Mail, ms};
use crate::*;

#[test]
fn the_envelope_is_that_of_iis_and_its_blind_recipients_stay_blind() {
    let (api, relay) = start("");
    let head = "X-Sender: \"Shop\" <bounces@example.com>\r\nx-receiver: \"Doe, Al\" <al@example.org>\r\n\
                X-Receiver: blind@example.org\r\nCc: only-shown@example.org\r\n";
    leave(&relay, "{7D3B}.EML", head.to_owned() + &mail("order"));
    let message = api.wait_for_subject("order");
    assert_eq!(message.recipients(), ["al@example.org", "blind@example.org"]);
    assert_eq!(message.addresses("bcc"), ["blind@example.org"]);
    assert_eq!(message.request.to_string().matches("blind@").count(), 1);
    relay.wait_for_log(&["accepted", "mail_from=\"bounces@example.com\"", "-_7D3B_.eml"]);
    wait_until_empty(&relay);
    eventually("the trace", || relay.run(&["trace", "blind@example.org"]).stdout.contains("order"));
}

#[test]
fn without_one_the_headers_count_however_the_file_was_saved() {
    let (api, relay) = start("");
    let text = |subject| format!("Bcc: blind@example.org\r\n{}", mail(subject));
    let wide = format!("\u{feff}{}", text("wide"));
    leave(&relay, "a.eml", text("lf").replace("\r\n", "\n"));
    leave(&relay, "b.eml", format!("\u{feff}X-Sender: app@example.com\r\n{}", text("bom")));
    leave(&relay, "c.eml", Vec::from_iter(wide.encode_utf16().flat_map(u16::to_le_bytes)));
    for subject in ["lf", "bom", "wide"] {
        let message = api.wait_for_subject(subject);
        assert_eq!(message.recipients(), ["al@example.org", "blind@example.org"]);
        assert_eq!((message.text(), message.header("Bcc")), ("Hi\n", None));
    }
}

#[test]
fn an_envelope_line_names_its_address_and_nobody_else() {
    let (api, relay) = start("[mail]\ndefault_domain = 'example.com'");
    for (count, (name, lines)) in (1..).zip([
        (
            "parameters",
            "X-Receiver: <bo@example.org> NOTIFY=FAILURE,DELAY ORCPT=rfc822;o@example.org\n",
        ),
        (
            "quoted",
            "X-Receiver: bo@example.org\nMessage-ID: <1@app>\n\nX-Receiver: a@example.org\n",
        ),
        ("folded", "X-Receiver: =?utf-8?q?B=C3=B6?=\n <bo@example.org>\n"),
        ("mark", "X-Receiver: bo@example.org\n\u{feff}Reply-To: Other <other@example.org>\n"),
    ]) {
        leave(&relay, "a.eml", format!("X-Sender: app@example.com\n{lines}{}", mail(name)));
        assert_eq!(api.wait_for(count)[count - 1].recipients(), ["bo@example.org"], "{name}");
    }
}

#[test]
fn an_envelope_that_leaves_a_doubt_sends_nothing() {
    let (api, mut relay) = start("[mail]\ndefault_domain = 'example.com'");
    for (name, lines, cause) in [
        (
            "a.eml",
            "X-Receiver: bo@example.org\nOther <other@example.org>\n",
            "line after X-Receiver",
        ),
        (
            "b.eml",
            "X-Receiver: root\n\u{1}Cc: Other <other@example.org>\n",
            "line after X-Receiver",
        ),
        ("c.eml", "X-Receiver: Doe, Bo <bo@example.org>\n", "full addresses"),
        ("d.eml", "X-Receiver: bo@example.org\n\nX-Receiver: blind@example.org\n", "in the body"),
        ("e.eml", "X-Receiver:\n", "X-Receiver is empty"),
        ("f.eml", "X\0-\0", "UTF-16"),
    ] {
        leave(&relay, name, lines.to_owned() + &mail(name));
        let (_, reason) = set_aside(&relay, name);
        assert!(reason.contains(cause), "{name}: {reason}");
    }
    assert_eq!(relay.settle(&api), [""; 0]);
}

#[test]
fn equal_files_are_each_sent_and_other_names_are_left_alone() {
    let (api, mut relay) = start("");
    ["a.txt", ".hidden.eml", "a.eml.part"].iter().for_each(|it| leave(&relay, it, mail("no")));
    for count in 1..=3 {
        leave(&relay, "same.eml", format!("Message-ID: <1@app>\r\n{}", mail("same")));
        api.wait_for(count);
    }
    assert_eq!(relay.settle(&api), ["same"; 3]);
    assert!(folder(&relay).join(".hidden.eml").exists());
}

#[test]
fn a_file_waits_while_its_writer_has_it_open() {
    let (api, relay) = start("");
    let mut slow = std::fs::File::create(folder(&relay).join("slow.eml")).unwrap();
    slow.write_all(mail("slow").as_bytes()).unwrap();
    std::fs::read(folder(&relay).join("slow.eml")).unwrap();
    std::fs::write(folder(&relay).join("empty.eml"), "").unwrap();
    for later in ["later", "later still"] {
        leave(&relay, "later.eml", mail(later));
        api.wait_for_subject(later);
    }
    slow.write_all(b"the end\r\n").unwrap();
    drop(slow);
    assert_eq!(api.wait_for_subject("slow").text(), "Hi\nthe end\n");
    assert!(folder(&relay).join("empty.eml").exists());
}

/// A write through a name outside the folder raises no event there, like one from another machine.
#[test]
fn a_file_on_a_share_waits_while_it_grows() {
    let api = Sandbox::start("");
    let relay = Relay::start(&api, "[[pickup]]\npath = 'drop'\nsettle = '3s'");
    eventually("the folder", || folder(&relay).exists());
    let outside = relay.dir().join("outside");
    let mut file = std::fs::File::create(&outside).unwrap();
    file.write_all(mail("grows").as_bytes()).unwrap();
    // Its server's clock is years behind.
    let write = |mut file: &std::fs::File| {
        file.write_all(b"more\r\n").and_then(|()| file.set_modified(std::time::UNIX_EPOCH)).unwrap()
    };
    std::fs::hard_link(&outside, folder(&relay).join("grows.eml")).unwrap();
    std::fs::remove_file(outside).unwrap();
    for _ in 0..50 {
        std::thread::sleep(ms(100));
        write(&file);
    }
    assert_eq!(api.wait_for_subject("grows").text().matches("more").count(), 50);
}

#[test]
fn a_bad_file_is_set_aside_with_its_reason_and_can_be_moved_back() {
    let (api, mut relay) = start("[limits]\nmax_message_size = 500");
    leave(&relay, "nobody.eml", "Subject: nobody\r\n\r\nHi\r\n");
    leave(&relay, "large.eml", mail(&"x".repeat(600)));
    leave(&relay, "root.eml", mail("mended").replace("al@example.org", "root"));
    assert!(set_aside(&relay, "nobody.eml").1.contains("no recipient"));
    assert!(set_aside(&relay, "large.eml").1.contains("500 bytes"));
    let (file, reason) = set_aside(&relay, "root.eml");
    assert!(reason.contains("mail.aliases"), "{reason}");
    wait_for_status(&relay, "3 files set aside in");
    assert!(relay.get("/metrics").1.contains("pickup_files{state=\"failed\"} 3"));

    relay.reconfigure(&format!("{PICKUP}[mail]\naliases.root = ['ops@example.org']"));
    relay.run(&["reload"]).success();
    std::fs::rename(&file, folder(&relay).join(file.file_name().unwrap())).unwrap();
    assert_eq!(api.wait_for_subject("mended").recipients(), ["ops@example.org"]);
}

#[test]
fn a_bad_recipient_costs_the_others_nothing_and_mending_it_doubles_nothing() {
    let (api, mut relay) = start("[limits]\nmax_recipients = 2");
    let to = ["a@example.org", "root", "b@example.org", "c@example.org", "A@example.org"];
    let head = String::from_iter(to.map(|to| format!("X-Receiver: {to}\r\n")));
    leave(&relay, "list.eml", head + &mail("list"));
    let (file, _) = set_aside(&relay, "list.eml");
    relay.reconfigure(&format!("{PICKUP}[mail]\naliases.root = ['ops@example.org']"));
    relay.run(&["reload"]).success();
    std::fs::rename(file, folder(&relay).join("again.eml")).unwrap();
    wait_until_empty(&relay);
    relay.settle(&api);
    let sent = api.messages();
    let sent = sent.iter().filter(|it| it.subject() == "list").flat_map(|it| it.recipients());
    let mut sent = Vec::from_iter(sent);
    sent.sort_unstable();
    assert_eq!(sent, ["a", "b", "c", "ops"].map(|name| format!("{name}@example.org")));
}

#[test]
fn rules_see_the_local_listener_and_the_folder_s_client() {
    let (api, relay) = start(
        "client = '192.0.2.7'\ncharset = 'windows-1251'\n\
         [[listener]]\nsend.category = 'marketing'\n\
         [[rule]]\nname = 'erp'\nwhen.client = '192.0.2.7'\nallowed_to = '*@example.org'",
    );
    leave(&relay, "in.eml", [mail("in").as_bytes(), b"\xe4\xe0"].concat());
    leave(&relay, "out.eml", mail("out").replace("al@example.org", "al@customer.example"));
    let message = api.wait_for_subject("in");
    assert_eq!(message.request["category"], "marketing");
    assert!(message.text().contains("да"), "{message:?}");
    assert!(set_aside(&relay, "out.eml").1.contains("\"erp\" allows no mail"));
    assert!(!relay.run(&["check", "--offline"]).stdout.contains("cannot match"));
}

#[test]
fn an_exhausted_quota_keeps_no_file_waiting_and_a_refusal_by_bird_is_a_failure_in_the_queue() {
    let api = Sandbox::start("--quota 1 --window 3600 --domain example.com");
    let relay = Relay::start(&api, &format!("{PICKUP}[[listener]]\non_exhausted = 'refuse'"));
    leave(&relay, "0.eml", mail("refused").replace("app@example.com", "app@unverified.example"));
    wait_for_status(&relay, "1 request failed");
    (1..4).for_each(|n| leave(&relay, &format!("{n}.eml"), mail("waits")));
    wait_until_empty(&relay);
    wait_for_status(&relay, "3 waiting, 1 failed");
}

#[test]
fn a_file_waits_while_the_spool_is_full() {
    let (api, mut relay) = start("[spool]\nmax_messages = 1");
    relay.run(&["queue", "pause"]).success();
    relay.send(&Mail::new("fills it")).expect("250");
    leave(&relay, "a.eml", mail("waits"));
    wait_for_status(&relay, "Mail waits in the pickup folder");
    relay.run(&["queue", "resume"]).success();
    wait_until_empty(&relay);
    assert_eq!(relay.settle(&api), ["fills it", "waits"]);
}

#[test]
fn a_folder_that_goes_away_is_reported_and_served_when_it_is_back() {
    let (api, relay) = start("");
    let gone = relay.dir().join("gone");
    eventually("the folder to be away", || {
        let _ = std::fs::remove_dir_all(&gone);
        std::fs::rename(folder(&relay), &gone).unwrap();
        std::fs::write(folder(&relay), "no folder").is_ok()
    });
    wait_for_status(&relay, "cannot be served");
    relay.send(&Mail::new("goes on")).expect("250");
    std::fs::remove_file(folder(&relay)).unwrap();
    leave(&relay, "a.eml", mail("back"));
    api.wait_for_subject("back");
}
