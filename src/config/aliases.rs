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
        for member in with_included(list, path)? {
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
    for (line, number) in text.lines().zip(1..) {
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
    let name = name.trim();
    let (local, domain) = address::split(name);
    let is_one_name = address::local_part(local).is_some() && !name.contains('*');
    (is_one_name && domain != Some("")).then(|| (address::key(name), list))
}

/// The members of `list`, with those of the files that it includes.
fn with_included(list: &str, path: &Path) -> anyhow::Result<Vec<String>> {
    let mut all = Vec::new();
    for member in members(list) {
        match member.trim_matches('"').strip_prefix(":include:") {
            Some(included) => {
                let (text, _) = file::read(&path.with_file_name(included.trim()))?;
                all.extend(entries(&text).iter().flat_map(|(_, line)| members(line)));
            }
            None => all.push(member),
        }
    }
    Ok(all)
}

/// Commas divide them, and between plain addresses spaces do too.
fn members(list: &str) -> Vec<String> {
    let mut is_quoted = false;
    let pieces = list.split(|c| {
        is_quoted ^= c == '"';
        c == ',' && !is_quoted
    });
    let each = pieces.map(str::trim).flat_map(|piece| match piece.split_once('<') {
        _ if piece.starts_with(['|', '/', ':']) || piece.starts_with("\"|") => vec![piece],
        Some((_, rest)) => Vec::from_iter(rest.split('>').next()),
        None if piece.contains(['"', '(']) => vec![piece],
        None => piece.split_whitespace().collect(),
    });
    // A backslash means the name's own mailbox, as does an alias that lists itself.
    each.map(|member| member.trim_start_matches('\\').to_owned()).collect()
}
