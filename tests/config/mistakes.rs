//! Each mistake is reported with file, line and key, and without the secrets near it.

use crate::HASH;
use crate::support::{BINARY, command, run};

/// What the binary says of `toml`, run in the file's folder.
fn complaint(toml: impl AsRef<[u8]>) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("relay.toml"), toml).unwrap();
    std::fs::write(folder.path().join("mail.eml"), "From: a@example.com\nTo: b@example.org\n")
        .unwrap();
    let args = ["convert", "mail.eml", "--config", "relay.toml"];
    run(command(BINARY).args(args).current_dir(&folder)).failure().stderr
}

/// In each case, the mistake is on the line that ends in `#`.
#[track_caller]
fn expect(cases: &[(&str, &str)]) {
    for (toml, start) in cases {
        let toml = format!("# A comment: é\n\n{}\n", toml.replace("HASH", HASH));
        let line = toml.lines().position(|line| line.ends_with('#')).unwrap() + 1;
        for saved in [toml.clone(), format!("\u{feff}{}", toml.replace('\n', "\r\n"))] {
            let said = complaint(saved);
            assert!(said.contains(&format!("relay.toml:{line}: {start}")), "{toml}\n{said}");
            assert!(!said.contains("s3cret") && !said.contains("31337"), "{said}");
        }
    }
}

#[test]
fn syntax() {
    expect(&[
        ("[http]\ntoken = s3cret #", "http.token: "),
        ("[http]\ntoken = \"s3cret #", "http.token: "),
        ("[http]\ntoken = 's3cret'\ntoken = 's3cret' #", "http.token: duplicate key"),
        ("[[listener]]\n[[listener]]\ntls = implicit #", "listener.tls: "),
        ("[api]\nbk_us1_s3cret #", ""),
        ("[api #", ""),
        ("```toml #\n[api]\n```", "this is a Markdown code fence"),
    ]);
    assert!(complaint("[api]\nbatch =\u{a0}true").contains("U+00A0"));
    assert!(complaint(b"[api]\n# J\xf6rg\n").contains("relay.toml:2: this is not UTF-8"));
}

#[test]
fn unknown_and_missing_keys() {
    expect(&[
        ("[api]\nkey = 'bk_us1_s3cret' #", "api.key: unknown key; expected one of `base_url`"),
        ("[API] #", "API: unknown key"),
        ("[[listener]]\n[[listener]]\nport = 25 #", "listener.port: unknown key"),
        ("[[listener]]\n[listener.send]\ncolour = 1 #", "listener.send.colour: unknown key"),
        ("[[user]]\nname = 'a'\npassword = 's3cret' #", "user.password: unknown key"),
        ("[[user]] #\nname = 'a'", "user: missing key `password_hash`"),
        ("[cluster] #", "cluster: missing key `redis_url`"),
    ]);
}

#[test]
fn types() {
    expect(&[
        ("[api]\nbatch = 's3cret' #", "api.batch: expected true or false"),
        ("[api]\nconcurrency = -31337 #", "api.concurrency: expected a whole number"),
        ("[api]\nverdict_wait = 2 #", "api.verdict_wait: expected a time"),
        ("[api]\ntimeout = 's3cret' #", "api.timeout: expected a time"),
        ("[spool]\nmax_bytes = 's3cret' #", "spool.max_bytes: expected a size"),
        ("[http]\ntoken = 31337 #", "http.token: expected a string"),
        ("[log]\nlevel = 's3cret, expected s3cret' #", "log.level: expected one of `error`"),
        ("[listener] #\naddress = '127.0.0.1:25'", "listener: expected a list"),
        ("api = 's3cret' #", "api: expected a table"),
        ("[[api]] #", "api: expected a table"),
        ("[[listener]]\naddress = 'localhost:25' #", "listener.address: expected an IP address"),
        ("[[listener]]\naddress = 25 #", "listener.address: expected an IP address"),
        ("[[listener]]\non_exhausted = 'Hold' #", "listener.on_exhausted: expected one of `hold`"),
        ("[[listener]]\ntls = true #", "listener.tls: expected a word"),
        (
            "[[listener]]\nproxy_from = [\n'::1',\n'10/8', #\n]",
            "listener.proxy_from: expected an IP",
        ),
    ]);
}

#[test]
fn what_would_be_unsafe() {
    let wide = "a network this wide makes an open relay";
    let trusted = format!("listener.trusted_networks: {wide}");
    expect(&[
        ("[[listener]]\ntrusted_networks = ['0.0.0.0/0'] #", &trusted),
        ("[[listener]]\ntrusted_networks = ['0.0.0.0/1', '128.0.0.0/1'] #", &trusted),
        ("[[listener]]\ntrusted_networks = [\n'::1',\n'::/0' #\n]", &trusted),
        ("[[listener]]\nproxy_from = ['0.0.0.0/0'] #", &format!("listener.proxy_from: {wide}")),
        ("[http]\naddress = '0.0.0.0:9025' #", "http.address: the status page shows"),
        ("[http]\ntoken = '' #", "http.token: must be"),
        ("[api]\nbase_url = 'http://api.example.com' #", "api.base_url: plain http"),
        ("[api]\nbase_url = 'http://localhost.example.com' #", "api.base_url: plain http"),
        ("[api]\nbase_url = 'https://a:s3cret@example.com' #", "api.base_url: the URL may not"),
        ("[api]\nkey_file = 'bk_us1_s3cret' #", "api.key_file: this looks like the key"),
        ("[[listener]]\nhostname = \"a\\r\\n250 b\" #", "listener.hostname: must be"),
    ]);
}

#[test]
fn what_cannot_work() {
    let user = "[[user]]\nname = 'a'\npassword_hash = 'HASH'\n";
    expect(&[
        ("listener = [] #", "listener: at least one"),
        ("[[listener]]\ntls = 'implicit' #", "listener.tls: TLS needs a certificate"),
        ("[[listener]]\nprivate_key = 'key.pem' #", "listener.private_key: needs a certificate"),
        ("[[listener]]\ncharset = 'klingon' #", "listener.charset: unknown charset"),
        ("[[listener]]\n[[listener]] #", "listener.address: this port is taken"),
        ("[[listener]]\n[[listener]]\naddress = '[::]:2525' #", "listener.address: this port is"),
        ("[http]\naddress = '127.0.0.1:2525' #", "http.address: this port is taken"),
        ("[[user]]\nname = 'a'\npassword_hash = 's3cret' #", "user.password_hash: not an argon2"),
        ("[[user]]\nname = 'a'\npassword_hash = '$argon2id' #", "user.password_hash: not an"),
        (&format!("{user}[[user]]\nname = 'a' #\npassword_hash = 'HASH'"), "user.name: another"),
        (&format!("{user}allowed_from = ['example.com'] #"), "user.allowed_from: expected"),
        (&format!("{user}send.ip_pool_id = 'x' #"), "user.send.ip_pool_id: "),
        ("[api]\nconcurrency = 0 #", "api.concurrency: must be from 1"),
        ("[api]\nbase_url = 'example.com' #", "api.base_url: expected a URL"),
        ("[limits]\nmax_message_size = '25MB' #", "limits.max_message_size: must be from 1 to"),
        ("[limits]\nmax_recipients = 1001 #", "limits.max_recipients: must be from 1 to 1000"),
        ("[limits]\nidle_timeout = '9999999y' #", "limits.idle_timeout: must be from 1ms to 1d"),
        ("[cluster]\nredis_url = 'http://:s3cret@host' #", "cluster.redis_url: expected a URL"),
        ("[notices]\nfrom = 'a@example.com'\npostmaster = 'root' #", "notices.postmaster: "),
        ("[send.tags]\nok = 'a'\napp = 'a b' #", "send.tags.app: "),
        ("[mail.aliases]\n'a.b' = ['nobody'] #\na = ['a@example.com']", "mail.aliases.a.b: "),
        ("[[mail.sender_rule]]\nmatch = '*'\nfrom = 'root' #", "mail.sender_rule.from: "),
    ]);
}

#[test]
fn mistakes_of_meaning_are_reported_together() {
    let said = complaint("api.concurrency = 0\nlimits.max_errors = 0\n");
    assert!(
        said.contains(":1: api.concurrency") && said.contains(":2: limits.max_errors"),
        "{said}"
    );
}

#[test]
fn values_that_something_else_was_meant_to_fill_in() {
    for (table, key, value) in [
        ("http", "token", "${HTTP_TOKEN}"),
        ("http", "token", "${TOKEN:-s3cret}"),
        ("http", "token", "$HTTP_TOKEN"),
        ("http", "token", "$http_token"),
        ("http", "token", "$token"),
        ("http", "token", "$(TOKEN)"),
        ("http", "token", "{{token}}"),
        ("http", "token", "%TOKEN%"),
        ("http", "address", "${ADDRESS}"),
        ("api", "key_file", "$CREDENTIALS_DIRECTORY/key"),
        ("spool", "path", "${STATE_DIRECTORY}/spool"),
        ("cluster", "redis_url", "redis://:$REDIS_PASSWORD@host"),
        ("cluster", "name", "relay-$HOSTNAME"),
        ("mail", "default_from", "$USER@example.com"),
        ("[listener]", "hostname", "$myhostname"),
    ] {
        let start = format!("{}.{key}: variables are not expanded", table.trim_matches(['[', ']']));
        expect(&[(&format!("[{table}]\n{key} = '{value}' #"), &start)]);
    }
    expect(&[
        ("[mail.aliases]\nroot = [\n'${OPS}@example.com' #\n]", "mail.aliases.root: variables"),
        ("[http]\ntoken = '/run/secrets/s3cret' #", "http.token: this text would be the password"),
        ("[spool]\npath = '~/spool' #", "spool.path: `~` is not expanded"),
    ]);
}

#[test]
fn patterns_that_could_never_match() {
    for (pattern, cure) in [
        ("@corp.example", "a domain alone"),
        ("corp.example", "a domain alone"),
        (".corp.example", "a domain alone"),
        ("root@", "the domain is missing"),
        ("/regex/", "regular expressions"),
        ("^root@.*", "regular expressions"),
        (".*@corp.example", "regular expressions"),
        ("(ann|bob)@corp.example", "regular expressions"),
        ("*@web[0-9].example", "regular expressions"),
        ("*@a.example, *@b.example", "a pattern is one address"),
        ("<>", "only the address"),
        ("!*@corp.example", "`!` does not negate"),
        ("*@corp.example.", "leave out the dot"),
    ] {
        let rule = format!("[[mail.sender_rule]]\nmatch = '{pattern}' #\nfrom = 'a@example.com'");
        expect(&[(&rule, &format!("mail.sender_rule.match: {cure}"))]);
    }
    let user = "[[user]]\nname = 'a'\npassword_hash = 'HASH'\nallowed_from = ";
    let all = "[[mail.sender_rule]]\nmatch = '*'\nfrom = 'a@example.com'\n[[mail.sender_rule]]\n";
    expect(&[
        (&format!("{user}['.*@example.com'] #"), "user.allowed_from: regular expressions"),
        (&format!("{user}['*@localhost'] #"), "user.allowed_from: this is compared"),
        (
            &format!("{all}match = 'root@*' #\nfrom = 'b@example.com'"),
            "mail.sender_rule.match: never",
        ),
        ("[http]\nhosts = ['*.example.com'] #", "http.hosts: expected one host name"),
        ("[[listener]]\ntrusted_networks = ['0.0.0.0'] #", "listener.trusted_networks: no client"),
    ]);
}

#[test]
fn addresses_in_the_notation_of_other_servers() {
    for (alias, cure) in [
        ("root = ['/dev/null']", "root: the relay cannot discard"),
        ("root = ['|/usr/bin/logger']", "root: the relay cannot discard"),
        ("root = ['\"|logger -t mail\"']", "root: the relay cannot discard"),
        ("root = [':include:/etc/team']", "root: no file is included"),
        (r"root = ['\root']", "root: leave out the backslash"),
        ("root = ['ann, bob']", "root: give each address its own quotes"),
        ("root = ['*@example.com']", "root: an alias lists whole addresses"),
        ("'/^root/' = ['ann']", "/^root/: an alias is one name"),
        ("'@example.com' = ['ann']", "@example.com: an alias is one name"),
        ("'a@example.com.' = ['ann']", "a@example.com.: no recipient matches"),
    ] {
        let toml = format!("mail.default_domain = 'example.com'\nmail.aliases.{alias} #");
        expect(&[(&toml, &format!("mail.aliases.{cure}"))]);
    }
    let rule = "[[mail.sender_rule]]\nmatch = '*'\nfrom = ";
    expect(&[
        (&format!("{rule}'$1@example.com' #"), "mail.sender_rule.from: to keep the local part"),
        (&format!("{rule}'@example.com' #"), "mail.sender_rule.from: to keep the local part"),
        ("[mail]\ndefault_from = '*@example.com' #", "mail.default_from: `*` keeps"),
        ("[notices]\nfrom = '*@example.com' #\npostmaster = 'a@example.com'", "notices.from: "),
        ("[api]\nbase_url = 'https://example.com/v1/' #", "api.base_url: the relay adds /v1"),
    ]);
}
