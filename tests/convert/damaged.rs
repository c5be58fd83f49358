//! Mail that breaks the rules: it goes through whole, or is refused with the cause.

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
    mail("second line of the subject\r\nBcc: hidden@example.net\r\n\r\nHi")
        .is_refused("554 5.6.0", "after \"Subject\"");
}

#[test]
fn line_ends() {
    let long = "x".repeat(100_000);
    assert_eq!(mail(format!("\r\n{long}\n1%\r2%\r\n")).sent()["text"], format!("{long}\n1%\r2%\n"));
    assert_eq!(raw(format!("{HEADER}\r\nHi").replace('\r', "\r\r")).sent()["subject"], "Test");
    for data in [format!("{HEADER}\r\nHi"), HEADER.into()] {
        raw(data.replace('\n', "")).is_refused("554 5.6.0", "bare CR");
    }
}

#[test]
fn a_missing_closing_boundary_is_noted_and_a_cut_off_file_is_refused() {
    let start = format!("{MIXED}--b\r\n\r\nHi\r\n--b\r\n{PDF}");
    let sent = mail(format!("{start}JVBERg==\r\n")).sent();
    assert_eq!(sent.file(0), b"%PDF");
    sent.notes("closing MIME boundary is missing");
    assert_eq!(mail(format!("{start}JVBERg==\r\n--b\r\n")).sent().file_names(), ["a.pdf"]);
    mail(format!("{start}JVBERi0")).is_refused("554 5.6.0", "\"a.pdf\" is cut off");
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
    mail(format!("{MIXED}--c\r\n{PDF}JVBERg==\r\n--c--"))
        .is_refused("554 5.6.0", "never uses the boundary");
    mail(part("multipart/mixed", "--c\r\n\r\nHi\r\n--c--"))
        .is_refused("554 5.6.0", "names no boundary");
}

#[test]
fn base64_is_restored_or_refused() {
    for digits in ["JVBERg", "JV BE\tRg==", "JVA=\r\nREY=", "JVB\nERg=\r\n=\r\n\r\n"] {
        assert_eq!(mail(format!("{PDF}{digits}")).sent().file(0), b"%PDF", "{digits:?}");
    }
    for digits in ["JVBER", "JVB*ERg==", "%PDF-1.4"] {
        mail(format!("{PDF}{digits}")).is_refused("554 5.6.0", "\"a.pdf\" is not valid base64");
    }
}

#[test]
fn a_stray_equals_sign_in_quoted_printable_stays() {
    let body = "Content-Transfer-Encoding: Quoted-Printable\r\n\r\nx=y ==3d =c3=BC= \r\n!=Z";
    assert_eq!(mail(body).sent()["text"], "x=y == ü!=Z");
}

#[test]
fn what_cannot_be_put_together_is_refused() {
    mail("Content-Transfer-Encoding: x-gzip64\r\n\r\nH4sI").is_refused("554 5.6.1", "x-gzip64");
    mail(part("message/partial; id=1; number=1", "Hi")).is_refused("554 5.6.1", "splitting");
    raw(b"\xff\xfeT\0o\0:\0").is_refused("554 5.6.0", "UTF-16");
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
