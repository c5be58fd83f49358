//! Mail that breaks the rules: its best reading is sent, with what could not be read.

use crate::submission::{HEADER, file, mail, multipart, part, raw};

const MIXED: &str = "Content-Type: multipart/mixed; boundary=b\r\n\r\n";
const PDF: &str =
    "Content-Type: application/pdf; name=a.pdf\r\nContent-Transfer-Encoding: base64\r\n\r\n";

#[test]
fn text_that_looks_like_a_header_is_not_lost() {
    for text in [
        "ERROR: disk full\n",
        "Warning: low battery\n\nLoad: 80%\n",
        "12:00:01 started\n",
        "https://example.com/status\n",
        "From the UPS\nLoad: 80%\n",
        "From the UPS in room 4\nDate: today\nBattery low\n",
    ] {
        let headerless = raw(text).sender("app@example.com").to(&["alice@example.org"]);
        assert_eq!(headerless.sent()["text"], text);
    }
    for text in ["Status: degraded\nplease check\n", "Temperature: 90\n"] {
        assert_eq!(mail(text).sent()["text"], text);
    }
}

#[test]
fn a_broken_header_line_never_puts_bcc_in_the_body() {
    let sent = mail(
        "second line\r\nBcc: hidden@example.net,\r\nhidden2@example.net\r\nMIME-Version: 1.0\r\n\r\nHi",
    );
    let sent = sent.to(&["alice@example.org"]).sent();
    assert!(
        sent["text"] == "Hi"
            && !sent.requests[0].to_string().contains("hidden")
            && sent.file_names().is_empty()
    );
    for field in
        ["Received: by mx", "X-Original-To: a@example.net,", "Delivered-To: a@example.net,"]
    {
        let sent =
            mail(format!("{field}\r\nhidden@example.net\r\nMIME-Version: 1.0\r\n\r\nHi")).sent();
        assert!(!sent.requests[0].to_string().contains("hidden") && sent.file_names().is_empty());
    }
    for rest in [
        "Bcc: x@example.net,\r\nhidden@example.net\r\n\r\nHi",
        "-- x\r\nBcc:\r\n hidden@example.net\r\n\r\nHi",
    ] {
        let sent = mail(rest).to(&["alice@example.org"]).sent();
        assert!(sent["text"] == "Hi" && !sent.requests[0].to_string().contains("hidden"), "{rest}");
    }
    for rest in [
        "-----\r\nBcc:\r\n hidden@example.net\r\n\r\nHi",
        "Organization: ACME\r\n Bcc: hidden@example.net\r\n\r\nHi",
        " Bcc: Ann\r\n  <hidden@example.net>\r\n\r\nHi",
    ] {
        mail(rest).is_refused("554 5.6.0", "Bcc line would be shown");
    }
}

#[test]
fn line_ends() {
    let long = "x".repeat(100_000);
    assert_eq!(mail(format!("\r\n{long}\n1%\r2%\r\n")).sent()["text"], format!("{long}\n1%\r2%\n"));
    assert_eq!(raw(format!("{HEADER}\r\nHi").replace('\r', "\r\r")).sent()["subject"], "Test");
    for (data, text) in
        [(format!("{HEADER}\r\nHi\r\nBye"), "Hi\nBye"), (HEADER.into(), "(no body)")]
    {
        let sent = raw(data.replace('\n', "")).sent();
        assert_eq!([&sent["subject"], &sent["text"]], ["Test", text]);
        sent.notes("bare CR");
    }
    for rest in [
        "Importance: high\rBcc: hidden@example.net\r\n\r\nHi".into(),
        format!("{MIXED}--b\r\n{}JVBERg==\r\n--b--", PDF.replacen("\r\n", "\r", 1)),
    ] {
        mail(rest).is_refused("554 5.6.0", "bare CR");
    }
}

#[test]
fn a_missing_closing_boundary_is_noted_and_a_cut_off_file_is_also_attached_as_it_came() {
    let start = format!("{MIXED}--b\r\n\r\nHi\r\n--b\r\n{PDF}");
    let sent = mail(format!("{start}JVBERg==\r\n")).sent();
    assert_eq!(sent.file(0), b"%PDF");
    sent.notes("closing MIME boundary is missing");
    assert_eq!(mail(format!("{start}JVBERg==\r\n--b\r\n")).sent().file_names(), ["a.pdf"]);
    let sent = mail(format!("{start}JVBERi0")).sent();
    assert_eq!(sent.file_names(), ["a.pdf", "a.pdf.undecoded.txt"]);
    sent.notes("\"a.pdf\" is cut off");
}

#[test]
fn a_boundary_is_a_whole_line() {
    let body = "--b \t\r\n\r\nsee --b\r\n--bb\r\n--b--x\r\n--b--";
    assert_eq!(mail(format!("{MIXED}{body}")).sent()["text"], "see --b\n--bb\n--b--x");
}

#[test]
fn parts_after_an_early_closing_boundary_are_kept() {
    let sent =
        mail(format!("{MIXED}--b\r\n\r\nHi\r\n--b--\r\nStray\r\n--b\r\n{PDF}JVBERg==\r\n--b--"))
            .sent();
    assert_eq!(sent.file(0), b"%PDF");
    sent.notes("text outside the MIME boundaries");
}

#[test]
fn a_multipart_with_no_parts() {
    assert_eq!(mail(format!("{MIXED}Disk full")).sent()["text"], "Disk full");
    let sent = mail(part("multipart/mixed", "Disk full\r\n-- \r\nThe NAS")).sent();
    assert_eq!(sent["text"], "Disk full\n-- \nThe NAS");
    sent.notes("read as plain text");
    let ruled = "Disk report\n----------\nsda 91%\n------------\nTotal 3";
    assert_eq!(mail(format!("{MIXED}{ruled}")).sent()["text"], ruled);
}

#[test]
fn base64_is_restored_or_also_attached_as_it_came() {
    for digits in ["JVBERg", "JVB*ERg==", "JV BE\tRg==", "JVA=\r\nREY=", "JVB\nERg=\r\n=\r\n\r\n"] {
        assert_eq!(mail(format!("{PDF}{digits}")).sent().file(0), b"%PDF", "{digits:?}");
    }
    for (digits, reading) in [
        ("JVBER", &b"%PD"[..]),
        ("JV*ERg==", b"%Q\x11"),
        ("JVBERg==\r\n-- \r\nThe list", b"%PDF"),
        ("JVBERg==\r\nThanks", b"%PDF"),
        ("JVBERg==\r\nGoodbyes.", b"%PDF"),
        ("Pz8_Pz8-", b"?????>"),
    ] {
        let sent = mail(format!("{PDF}{digits}")).sent();
        assert_eq!(sent.file_names(), ["a.pdf", "a.pdf.undecoded.txt"], "{digits:?}");
        assert_eq!([sent.file(0), sent.file(1)], [reading, digits.as_bytes()]);
        sent.notes("\"a.pdf\" is not valid base64");
    }
    let never_encoded = b"%PDF-1.4\n%\xe2\xe3\xcf\xd3\n1 0 obj";
    assert_eq!(mail([PDF.as_bytes(), never_encoded].concat()).sent().file(0), never_encoded);
    assert_eq!(
        mail("Content-Transfer-Encoding: base64\r\n\r\nHello,\n\nDisk full!").sent()["text"],
        "Hello,\n\nDisk full!"
    );
}

#[test]
fn a_stray_equals_sign_in_quoted_printable_stays() {
    let body = "Content-Transfer-Encoding: Quoted-Printable\r\n\r\nx=y ==3d =c3=BC= \r\n!=Z";
    assert_eq!(mail(body).sent()["text"], "x=y == ü!=Z");
}

#[test]
fn what_cannot_be_put_together_is_refused() {
    mail(part("message/partial; id=1; number=1", "Hi")).is_refused("554 5.6.1", "splitting");
}

#[test]
fn a_whole_message_in_utf_16() {
    let text = format!("\u{feff}{HEADER}\r\nKöln");
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let sent = raw(Vec::from_iter(text.encode_utf16().flat_map(order).chain(*b"\r\n"))).sent();
        assert_eq!([&sent["subject"], &sent["text"]], ["Test", "Köln"]);
    }
}

#[test]
fn the_reader_is_told_of_an_empty_attachment() {
    let parts = [part("text/html", "<p>Report</p>"), file("text/csv; name=\"<a>.csv\"", "")];
    let sent = mail(multipart("mixed", &parts)).sent();
    assert!(sent.file_names().is_empty());
    assert!(sent["html"].as_str().unwrap().contains("&lt;a&gt;.csv&quot; was empty"));
    sent.notes("empty attachment \"<a>.csv\"");
    assert_eq!(mail(&parts[1]).sent()["text"], "[The attachment \"<a>.csv\" was empty.]\n");
}
