//! Reads the message from standard input, and adds the headers that local programs leave out.

use std::io::BufRead;

use super::failure::{ExitStatus, Failure};
use crate::convert::{LocalMessage, MAX_MESSAGE_BYTES, without_line_end};

pub fn read(input: impl BufRead, dot_ends: bool) -> Result<LocalMessage, Failure> {
    let max = MAX_MESSAGE_BYTES;
    let (mut input, mut data) = (input.take(max + 1), Vec::new());
    loop {
        let start = data.len();
        let read =
            input.read_until(b'\n', &mut data).map_err(|e| ExitStatus::IoError.because(e))?;
        if read == 0 || dot_ends && without_line_end(&data[start..]) == b"." {
            data.truncate(start);
            break;
        }
    }
    if input.limit() == 0 {
        return Err(ExitStatus::DataError.because(format!("the message is over {max} bytes")));
    }
    Ok(LocalMessage::parse(&data)?)
}

pub fn complete(message: &mut LocalMessage, sender: &str, full_name: Option<&str>, host: &str) {
    // Without it, the relay could take a second, equal cron mail for a retry of the first.
    if !message.has(&["Message-ID"]) {
        message.add("Message-ID", &format!("<{}@{host}>", ulid::Ulid::generate()));
    }
    if let Some(name) = full_name.filter(|_| !sender.is_empty() && !message.has(&["From"])) {
        let name = name.replace(char::is_control, " ").replace('\\', r"\\").replace('"', "\\\"");
        message.add("From", &format!("\"{name}\" <{sender}>"));
    }
}
