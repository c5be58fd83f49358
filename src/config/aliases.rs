//! Reads a file in the format of aliases(5). Other programs write to it too, so an entry that the
//! relay cannot follow is reported and left out, and does not stop the relay.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use super::file;
use crate::convert::unsupported_target;
use crate::mail::address;

#[derive(Default)]
pub(super) struct AliasFile {
    aliases: BTreeMap<String, Vec<String>>,
    /// Each starts with `FILE:LINE`.
    left_out: Vec<String>,
}

pub(super) fn read(path: &Path) -> anyhow::Result<AliasFile> {
    let mut file = AliasFile::default();
    for (line, entry) in entries(&file::read(path)?.0) {
        let mut leave_out = |what| file.left_out.push(format!("{}:{line}: {what}", path.display()));
        let Some((name, list)) = name_and_list(&entry) else {
            leave_out("this line is left out: expected `name: address, address`".into());
            continue;
        };
        if file.aliases.contains_key(&name) {
            leave_out(format!("this line is left out: an earlier one has the alias {name}"));
            continue;
        }
        let mut targets = Vec::new();
        let members = with_included(list, path).unwrap_or_else(|error| {
            // Were only the other members to get it, nobody would notice who did not.
            leave_out(format!("every member of {name} is left out: {error:#}"));
            Vec::new()
        });
        for member in members {
            match unsupported_target(&member) {
                Some(why) => leave_out(format!("a member of {name} is left out: {why}")),
                None => targets.push(member),
            }
        }
        // One with no members stays, so that its mail is refused and not given a domain.
        file.aliases.insert(name, targets);
    }
    Ok(file)
}

impl AliasFile {
    /// Those that are there already win. Gives what was left out.
    pub fn add_to(self, aliases: &mut BTreeMap<String, Vec<String>>) -> Vec<String> {
        let taken = HashSet::<String>::from_iter(aliases.keys().map(|name| address::key(name)));
        aliases.extend(self.aliases.into_iter().filter(|(name, _)| !taken.contains(name)));
        self.left_out
    }
}

/// Each with the number of its first line. A line that starts with a space continues the one before.
fn entries(text: &str) -> Vec<(usize, String)> {
    let mut entries: Vec<(usize, String)> = Vec::new();
    for (line, number) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
        // Postfix takes a comment after the members for more members, which nobody means.
        let mut starts = line.match_indices('#').map(|(at, _)| &line[..at]);
        let before_comment = starts.find(|it| it.is_empty() || it.ends_with([' ', '\t']));
        match (before_comment.unwrap_or(line), entries.last_mut()) {
            (line, _) if line.trim().is_empty() => {}
            (line, Some((_, last))) if line.starts_with([' ', '\t']) => last.push_str(line),
            (line, _) => entries.push((number, line.into())),
        }
    }
    entries
}

fn name_and_list(entry: &str) -> Option<(String, &str)> {
    let (name, list) = entry.split_once(':')?;
    let name = unquoted(name.trim());
    let (local, domain) = address::split(name);
    let is_one_name = address::local_part(local).is_some() && !name.contains('*');
    (is_one_name && domain != Some("")).then(|| (address::key(name), list))
}

/// The members of `list`, with those of the files that it includes.
fn with_included(list: &str, path: &Path) -> anyhow::Result<Vec<String>> {
    let mut all = Vec::new();
    for member in members(list) {
        match member.strip_prefix(":include:") {
            Some(included) => {
                let (text, _) = file::read(&path.with_file_name(included.trim()))?;
                all.extend(entries(&text).iter().flat_map(|(_, line)| members(line)));
            }
            None => all.push(member),
        }
    }
    Ok(all)
}

fn unquoted(text: &str) -> &str {
    let inside = text.strip_prefix('"').and_then(|text| text.strip_suffix('"'));
    inside.filter(|inside| !inside.contains('"')).unwrap_or(text)
}

/// What lies between the commas of `list`, without comments in brackets. Neither counts in quotes.
fn pieces(list: &str) -> Vec<String> {
    let (mut pieces, mut piece, mut is_quoted, mut depth) = (Vec::new(), String::new(), false, 0);
    // A bracket that is never closed must not hide the members after it.
    let is_balanced = list.matches('(').count() <= list.matches(')').count();
    for c in list.chars() {
        is_quoted ^= c == '"' && depth == 0;
        match c {
            '(' if !is_quoted && is_balanced => depth += 1,
            ')' if depth > 0 => depth -= 1,
            _ if depth > 0 => {}
            ',' if !is_quoted => pieces.push(std::mem::take(&mut piece)),
            _ => piece.push(c),
        }
    }
    pieces.push(piece);
    pieces
}

/// Commas divide them, and between plain addresses spaces do too.
fn members(list: &str) -> Vec<String> {
    let of_piece = |piece: &String| {
        let (piece, inside) = (piece.trim(), unquoted(piece.trim()));
        let found = match piece.rsplit_once('<') {
            _ if inside.starts_with(['|', '/', ':']) || piece.starts_with("\"|") => vec![inside],
            _ if inside != piece && inside.contains('@') => return members(inside),
            Some((_, rest)) => Vec::from_iter(rest.split('>').next()),
            None if piece.contains('"') => vec![if inside.contains(' ') { piece } else { inside }],
            None => piece.split_whitespace().collect(),
        };
        // A backslash means the name's own mailbox, as does an alias that lists itself.
        found.iter().map(|member| member.trim_start_matches('\\').to_owned()).collect()
    };
    pieces(list).iter().flat_map(of_piece).collect()
}
