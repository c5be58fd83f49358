//! Random sound messages read the same here as in CPython's `email` package.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::submission::converted;

/// `PYTHON_CASES` asks for more than the usual 300.
#[test]
fn subject_text_html_and_files_agree() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/convert/write_messages.py");
    let count = std::env::var("PYTHON_CASES").unwrap_or("300".into());
    let output = Command::new("python3").args([script, "2525", &count]).output().unwrap();
    assert!(output.status.success(), "{}", output.stderr.escape_ascii());
    let cases: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(cases.len().to_string(), count);
    for case in cases {
        let data = BASE64_STANDARD.decode(case["message"].as_str().unwrap()).unwrap();
        let content = converted(&data).unwrap().content;
        let files =
            Vec::from_iter(content.attachments.iter().map(|it| [&it.filename, &it.content]));
        assert_eq!(
            json!([content.subject, content.text, content.html, files]),
            json!([case["subject"], case["plain"], case["html"], case["files"]]),
            "{}",
            String::from_utf8_lossy(&data)
        );
    }
}
