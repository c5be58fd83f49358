//! Signed mail passes through the relay and a real Postfix, and its signatures verify behind them.

use std::path::Path;

use crate::support::{Authority, Finished, Postfix, command, repository, run_with_input};
use crate::*;

fn openssl(folder: &Path, args: &str, input: &[u8]) -> Finished {
    run_with_input(command("openssl").args(args.split(' ')).current_dir(folder), input)
}

fn dkim(folder: &Path, args: [&str; 2], input: &[u8]) -> Finished {
    let script = repository("tests/upstreams/dkim_tool.py");
    run_with_input(command("/usr/bin/python3").arg(script).args(args).current_dir(folder), input)
}

#[test]
fn smime_and_dkim_signatures_verify_behind_postfix_with_starttls_and_a_login() {
    let (authority, mailbox, api) = (Authority::generate(), Host::start(), Sandbox::start(""));
    let identity = authority.localhost();
    let settings = [
        "smtpd_tls_security_level=encrypt",
        &format!(
            "smtpd_tls_chain_files={},{}",
            identity.private_key.display(),
            identity.certificate.display()
        ),
        "smtpd_tls_received_header=yes",
        "smtpd_sasl_auth_enable=yes",
        "smtpd_sasl_authenticated_header=yes",
        "smtpd_relay_restrictions=permit_sasl_authenticated,reject",
    ];
    let postfix = Postfix::start(mailbox.address, &settings);
    let toml = format!(
        "[[upstream]]\nname = 'office'\nkind = 'smtp'\nurl = 'smtp://localhost:{}'\nca_file = {:?}\n\
         user = 'relay'\npassword_file = 'password'\n{BY_SIGNATURE}",
        postfix.address.port(),
        authority.certificate
    );
    let relay = Relay::configure(&api.url, &toml).file("password", "s3cret\n").start();
    let folder = relay.dir();
    let new_key =
        "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=billing";
    openssl(folder, new_key, b"").success();
    openssl(folder, "pkey -in key.pem -pubout -out public.pem", b"").success();
    openssl(folder, "rsa -in key.pem -traditional -out rsa.pem", b"").success();

    let invoice = "Content-Type: text/plain; charset=utf-8\r\nContent-Transfer-Encoding: 8bit\r\n\r\n\
        Invoice 7: 120 €  \r\n.\r\n..and a dot\r\nFrom us\r\n";
    let sign = "smime -sign -signer cert.pem -inkey key.pem -from app@example.com -to ann@us.example -subject";
    // openssl ends most lines in a bare LF unless it is told otherwise.
    let [strict, loose] = ["strict -crlfeol", "loose"].map(|rest| {
        openssl(folder, &format!("{sign} {rest}"), invoice.as_bytes()).success().stdout
    });
    let plain = Mail::new("dkim").to(&[OFFICE]).header("Date", "Fri, 2 Jan 2026 10:00:00 +0000");
    let plain = plain.body("Grüße  \r\n.\r\n\r\n").bytes();
    let with_dkim = dkim(folder, ["sign", "rsa.pem"], &plain).success().stdout;
    for (to, message) in [(US, strict), (US, loose), (OFFICE, with_dkim)] {
        relay
            .smtp()
            .try_send_bytes("app@example.com", &[to], message.as_bytes())
            .unwrap()
            .expect("250");
    }

    for taken in mailbox.wait_for(3) {
        assert_has(
            &taken.text(),
            &["using TLSv1.3", "Authenticated sender: relay", "(bird-relay)"],
        );
        let verify = |data: &[u8]| match taken.subject().as_str() {
            "dkim" => dkim(folder, ["verify", "public.pem"], data),
            _ => openssl(folder, "smime -verify -CAfile cert.pem", data),
        };
        verify(&taken.data).success();
        verify(taken.text().replace("120", "920").replace("Grüße", "Gruss").as_bytes()).failure();
    }
    assert_eq!(api.counters().sends, 0);
}

const BY_SIGNATURE: &str = "[[rule]]\nwhen.unconvertible = true\nupstream = 'office'\n\
    [[rule]]\nwhen.header.DKIM-Signature = '*'\nupstream = 'office'\n";
