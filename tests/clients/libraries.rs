//! smtplib, nodemailer and PHPMailer, each sending the same message from a script beside this file.

use crate::*;

fn send(interpreter: &str, script: &str, scene: &Scene, security: Security) -> Finished {
    let mut client = command(interpreter);
    client.arg(repository("tests/clients").join(script));
    client.args([&scene.port(security), &format!("{security:?}").to_lowercase(), USER, PASSWORD]);
    client.arg(&scene.authority.certificate).arg(scene.attachment());
    // Where Debian puts nodemailer, which a Node.js from elsewhere does not search.
    run(client.env("NODE_PATH", "/usr/share/nodejs"))
}

fn assert_delivers(interpreter: &str, script: &str) {
    let scene = Scene::start("");
    for security in EVERY_SECURITY {
        let message = scene.deliver(|| send(interpreter, script, &scene, security));
        assert_eq!(message.request["from"], json!({"email": "app@example.com", "name": "Zoë App"}));
        assert_eq!(message.subject(), "Grüße aus 東京");
        assert_eq!(message.addresses("to"), ["alice@example.org"]);
        assert_eq!(message.addresses("cc"), ["carol@example.org"]);
        assert_eq!(message.addresses("bcc"), ["hidden@example.net"]);
        assert_eq!(message.addresses("reply_to"), ["help@example.com"]);
        let lines: Vec<_> = message.text().trim_end().lines().collect();
        assert_eq!(lines, ["Schöne Grüße", ".", "{{ name }}"]);
        assert_eq!(message.attachment("Übersicht.bin"), Some(attachment_bytes()));
        assert_eq!(message.attachment("logo.png"), Some(attachment_bytes()));
        let files = message.request["attachments"].as_array().unwrap();
        let logo = files.iter().find_map(|file| file["content_id"].as_str()).unwrap();
        assert_eq!(message.html().trim_end(), format!("<p>Grüße <img src=\"cid:{logo}\"></p>"));
    }
    assert_held_mail_arrives(|scene| send(interpreter, script, scene, Security::Plain));
}

#[test]
fn mail_from_smtplib_arrives_intact() {
    assert_delivers("python3", "with_smtplib.py");
}

#[test]
fn mail_from_nodemailer_arrives_intact() {
    assert_delivers("node", "with_nodemailer.js");
}

#[test]
fn mail_from_phpmailer_arrives_intact() {
    assert_delivers("php", "with_phpmailer.php");
}

#[test]
fn phpmailer_finds_the_queue_id() {
    let scene = Scene::start("");
    let mut found = String::new();
    let message = scene.deliver(|| {
        let finished = send("php", "with_phpmailer.php", &scene, Security::Plain);
        found = finished.stdout.clone();
        finished
    });
    assert_eq!(found, message.queue_id());
}
