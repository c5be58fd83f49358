//! Shows an arriving message on a terminal, with nothing in it that a terminal would obey.

use bytesize::ByteSize;

use super::inbox::Received;
use crate::process::streams;

const BODY_LINES: usize = 20;
const LINE_CHARACTERS: usize = 200;

pub fn show(message: &Received) {
    let mail = &message.mail;
    let mut lines = vec![format!("--- {} at {:.0}", message.id, message.time)];
    lines.push(format!("From: {}", mail.from));
    for (name, list) in
        [("To", &mail.to), ("Cc", &mail.cc), ("Bcc", &mail.bcc), ("Reply-To", &mail.reply_to)]
    {
        if !list.is_empty() {
            let list: Vec<_> = list.iter().map(ToString::to_string).collect();
            lines.push(format!("{name}: {}", list.join(", ")));
        }
    }
    lines.push(format!("Subject: {}", mail.subject));
    lines.extend(mail.html.iter().map(|html| format!("HTML: {}", ByteSize(html.len() as u64))));
    for file in &mail.attachments {
        let size = ByteSize(file.content.len() as u64);
        lines.push(format!("Attachment: {} ({size})", file.filename));
    }
    lines.push(String::new());
    let mut body = mail.text.as_ref().or(mail.html.as_ref()).map_or("", |b| b.trim_end()).lines();
    // Indented, so that a body cannot pass for the next message.
    lines.extend(body.by_ref().take(BODY_LINES).map(|line| format!("  {}", shortened(line))));
    match body.count() {
        0 => {}
        more => lines.push(format!("({more} more lines)")),
    }
    let text: String = lines.iter().map(|line| printable(line) + "\n").collect();
    streams::STDOUT.print(text + "\n");
}

fn shortened(line: &str) -> String {
    match line.char_indices().nth(LINE_CHARACTERS) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line.into(),
    }
}

fn printable(line: &str) -> String {
    let mut text = String::with_capacity(line.len());
    for c in line.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (c.is_control() && c != '\t') {
            text.extend(c.escape_default());
        } else {
            text.push(c);
        }
    }
    text
}
