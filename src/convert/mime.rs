//! A message's tree of parts, as mail-parser finds it. Each body is a slice of the message, not yet decoded.

use mail_parser::Message;
use typed_arena::Arena;

use super::changes::Changes;
use super::header::{Header, field_line, has_prefix, lines};
use super::part::Part;
use super::rejection::Rejection;
use super::screen::{PARSER, Screened, Usage};
use super::transfer::{self, Decoded};

/// Holds the multiparts that had to be decoded before they could be divided.
pub type Store = Arena<Vec<u8>>;

/// The message's own header and its body. Fails if no upstream could be given it.
pub fn top(data: &[u8]) -> Result<(Header<'_>, &[u8]), Rejection> {
    let (header, body) = Header::split(data);
    Usage::default().add(data.len() - body.len(), 0)?;
    header.check_line_ends()?;
    header.check_hides_bcc(body)?;
    super::address::check_address_count(&header)?;
    Ok((header, body))
}

pub fn parse<'a>(
    data: &'a [u8],
    store: &'a Store,
    changes: &mut Changes,
) -> Result<Part<'a>, Rejection> {
    let usage = &mut Usage::default();
    let mut root = tree(data, 0, usage, changes)?;
    mend(&mut root, 0, Some(store), usage, changes)?;
    Ok(root)
}

fn tree<'a>(
    data: &'a [u8],
    depth: usize,
    usage: &mut Usage,
    changes: &mut Changes,
) -> Result<Part<'a>, Rejection> {
    let screened = Screened::new(data, depth, usage, changes)?;
    let mut root = Part::read(data, false);
    if let Some(message) = PARSER.parse(&screened.copy) {
        add_children(&mut root, 0, &message, &screened, data);
    }
    Ok(root)
}

/// `index` is that of the `parent` among the parts of the `message`.
fn add_children<'a>(
    parent: &mut Part<'a>,
    index: u32,
    message: &Message,
    screened: &Screened,
    data: &'a [u8],
) {
    for &index in message.parts[index as usize].sub_parts().unwrap_or_default() {
        let found = &message.parts[index as usize];
        let range = screened.range(found.offset_header as usize, found.offset_end as usize);
        let mut child = Part::read(&data[range.clone()], parent.media_type() == "multipart/digest");
        child.is_unclosed = range.end == data.len();
        add_children(&mut child, index, message, screened, data);
        parent.children.push(child);
    }
}

/// Deals with each multipart in which no parts were found. With a `store`, it is tried once more.
fn mend<'a>(
    part: &mut Part<'a>,
    depth: usize,
    mut store: Option<&'a Store>,
    usage: &mut Usage,
    changes: &mut Changes,
) -> Result<(), Rejection> {
    part.header.check_line_ends()?;
    if part.is_multipart() && part.children.is_empty() {
        if let Some((store, again)) = store.take().and_then(|store| Some((store, rewritten(part)?)))
        {
            changes.note("a multipart was encoded as a whole, or did not name its true boundary");
            (part.children, part.is_rewritten) =
                (tree(store.alloc(again), depth, usage, changes)?.children, true);
        }
        if part.children.is_empty() {
            changes.note("a multipart with no parts is read as plain text");
            part.content_type.value = "text/plain".into();
        }
    }
    part.children.iter_mut().try_for_each(|child| mend(child, depth + 1, store, usage, changes))
}

/// The multipart decoded, as SAP needs, under a header that names the boundary which it really uses.
fn rewritten(part: &Part) -> Option<Vec<u8>> {
    let Decoded::Sound(body) = transfer::decode(part) else { return None };
    let mut rest =
        lines(&body).map(<[u8]>::trim_ascii_end).skip_while(|line| !line.starts_with(b"--"));
    let delimiter = rest.next().filter(|line| line.iter().any(u8::is_ascii_alphanumeric))?;
    let has_header =
        rest.next().and_then(field_line).is_some_and(|(name, _)| has_prefix(name, "content-"));
    let is_boundary = has_header || rest.any(|line| line.strip_prefix(delimiter) == Some(b"--"));
    let boundary =
        percent_encoding::percent_encode(&delimiter[2..], percent_encoding::NON_ALPHANUMERIC);
    is_boundary.then(|| {
        [format!("Content-Type: multipart/mixed; boundary*=''{boundary}\r\n\r\n").as_bytes(), &body]
            .concat()
    })
}
