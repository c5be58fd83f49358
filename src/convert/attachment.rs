//! Files: their names and types within Bird's rules, and each invitation only once.

use std::borrow::Cow;
use std::collections::HashMap;

use base64::Engine;

use super::changes::Changes;
use super::content::Attachment;
use super::header::{field_line, lines};
use super::line::quoted;
use super::parameters::is_token;
use super::part::Part;
use super::unlabelled::Unlabelled;
use super::{line, text};

const MAX_NAME_CHARS: usize = 255;

pub struct File<'p> {
    pub name: Option<String>,
    /// The name as the digest covers it, whatever the listener's charset.
    pub canonical_name: Option<String>,
    /// With the parameters that a reader needs.
    pub content_type: String,
    /// The Content-ID as sent.
    pub id: Option<String>,
    /// The Content-Location, by which the HTML may also link to the file.
    pub location: Option<String>,
    /// The Content-ID for Bird, once the HTML is known to link to the file.
    pub inline_id: Option<String>,
    pub bytes: Cow<'p, [u8]>,
}

impl<'p> File<'p> {
    pub fn of(part: &Part, bytes: Cow<'p, [u8]>, unlabelled: Unlabelled) -> Self {
        let mut content_type = match part.media_type().split_once('/') {
            Some((kind, subtype)) if is_token(kind) && is_token(subtype) => part.media_type(),
            _ => "application/octet-stream",
        }
        .to_owned();
        if let Some(charset) = part.content_type.token("charset") {
            content_type += &format!("; charset={}", charset.to_ascii_lowercase());
        }
        if part.media_type() == "text/calendar"
            && let Some(method) = part.content_type.token("method").or_else(|| method(&bytes))
        {
            content_type += &format!("; method={}", method.to_ascii_uppercase());
        }
        Self {
            name: part.file_name(unlabelled),
            canonical_name: part.file_name(Unlabelled::lossless()),
            content_type,
            id: part.content_id(),
            location: part.url("Content-Location", unlabelled),
            inline_id: None,
            bytes,
        }
    }

    /// A body that is sent as a file.
    pub fn from_text(name: &str, media_type: &str, text: String) -> Self {
        Self::named(name, &format!("{media_type}; charset=utf-8"), text.into_bytes().into())
    }

    /// One that was no part of its own.
    pub fn named(name: &str, content_type: &str, bytes: Cow<'p, [u8]>) -> Self {
        Self {
            name: Some(name.into()),
            canonical_name: None,
            content_type: content_type.into(),
            id: None,
            location: None,
            inline_id: None,
            bytes,
        }
    }

    fn media_type(&self) -> &str {
        self.content_type.split(';').next().unwrap_or_default()
    }

    /// `number` counts the message's attachments from 1.
    pub fn into_attachment(self, number: usize, changes: &mut Changes) -> Attachment {
        let filename = match &self.name {
            Some(name) => {
                let fitted = fitted_name(name, self.media_type());
                if fitted != *name {
                    changes.note(format!("{} is renamed {}", quoted(name), quoted(&fitted)));
                }
                fitted
            }
            None => {
                let name = made_up_name(self.media_type(), number);
                changes.note(format!("a part with no name is attached as {}", quoted(&name)));
                name
            }
        };
        Attachment {
            filename,
            content: base64::engine::general_purpose::STANDARD.encode(&self.bytes),
            content_type: self.content_type,
            content_id: self.inline_id,
        }
    }
}

/// RFC 6047, 2.4: the parameter repeats the calendar's own METHOD, and readers go by the parameter.
fn method(calendar: &[u8]) -> Option<String> {
    let mut properties = lines(calendar).filter_map(field_line);
    let (_, value) = properties.find(|(name, _)| name.eq_ignore_ascii_case("METHOD"))?;
    Some(str::from_utf8(value).ok()?.trim().to_owned()).filter(|method| is_token(method))
}

/// nodemailer and Google Calendar send an invitation twice: as a nameless alternative, which has
/// the method, and as a file, which has the name.
pub fn merge_invitations(files: &mut Vec<File>, changes: &mut Changes) {
    let is_invitation = |file: &File| file.name.is_none() && file.media_type() == "text/calendar";
    if !files.iter().any(is_invitation) {
        return;
    }
    let mut seen = HashMap::new();
    for file in std::mem::take(files) {
        let start = file.bytes.trim_ascii_start().get(..15);
        if start.is_some_and(|start| start.eq_ignore_ascii_case(b"BEGIN:VCALENDAR")) {
            let hash = blake3::hash(text::with_lf(&file.bytes).trim_ascii());
            let index = *seen.entry(hash).or_insert(files.len());
            if let Some(first) = files.get_mut(index)
                && (is_invitation(first) || is_invitation(&file))
            {
                changes.note("an invitation that came twice is attached once");
                match is_invitation(first) {
                    true => first.name = file.name,
                    false => first.content_type = file.content_type,
                }
                continue;
            }
        }
        files.push(file);
    }
}

fn fitted_name(name: &str, media_type: &str) -> String {
    let mut name = name.replace(['/', '\\'], "_");
    // Thunderbird and Outlook name a forwarded message by its subject alone.
    if media_type == "message/rfc822" && !name.to_ascii_lowercase().ends_with(".eml") {
        name += ".eml";
    }
    if name.chars().count() <= MAX_NAME_CHARS {
        return name;
    }
    let extension = name.rfind('.').map(|at| &name[at..]).filter(|end| end.len() <= 16);
    let extension = extension.unwrap_or_default();
    format!("{}{extension}", line::cut(&name, MAX_NAME_CHARS - extension.len()))
}

fn made_up_name(media_type: &str, number: usize) -> String {
    let extension = match media_type {
        "text/calendar" => return "invite.ics".into(),
        "application/ms-tnef" | "application/vnd.ms-tnef" => return "winmail.dat".into(),
        "message/rfc822" | "message/global" => return format!("message-{number}.eml"),
        "message/delivery-status"
        | "message/global-delivery-status"
        | "message/disposition-notification"
        | "message/feedback-report"
        | "message/global-headers"
        | "text/rfc822-headers" => {
            return format!("{}.txt", media_type.rsplit('/').next().unwrap_or_default());
        }
        // For these, the first extension that mime_guess lists is not the usual one.
        "text/plain" => "txt",
        "image/jpeg" | "image/jpg" => "jpg",
        "audio/mpeg" => "mp3",
        "application/octet-stream" => "bin",
        _ => {
            let known = mime_guess::get_mime_extensions_str(media_type).unwrap_or_default();
            let subtype = media_type.rsplit('/').next().unwrap_or_default();
            let usual = known.iter().find(|extension| **extension == subtype).or(known.first());
            match usual.filter(|_| !media_type.contains('*')) {
                Some(extension) => extension,
                None if media_type.starts_with("text/") => "txt",
                None => "bin",
            }
        }
    };
    format!("attachment-{number}.{extension}")
}
