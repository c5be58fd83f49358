//! Reads what `strace -f -y -xx` wrote.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// A system call that succeeded.
pub struct Call {
    pub name: String,
    /// The lines on which it began and ended, which order it against other threads' calls.
    pub began: usize,
    pub ended: usize,
    /// What its first descriptor stands for.
    pub file: PathBuf,
    /// Its string arguments: paths, or data.
    pub strings: Vec<Vec<u8>>,
    pub may_create: bool,
}

fn unescape(text: &str) -> Vec<u8> {
    let byte = |digits: &str| u8::from_str_radix(digits.get(..2)?, 16).ok();
    text.split("\\x").skip(1).filter_map(byte).collect()
}

fn path(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

impl Call {
    fn parse(text: &str, began: usize, ended: usize) -> Option<Self> {
        let (name, rest) = text.split_once('(')?;
        let (arguments, result) = rest.rsplit_once(" = ")?;
        let file = arguments.split(['<', '>']).nth(1).unwrap_or_default();
        (!result.starts_with(['-', '?'])).then(|| Self {
            name: name.into(),
            began,
            ended,
            file: path(&unescape(file)),
            strings: arguments.split('"').skip(1).step_by(2).map(unescape).collect(),
            may_create: arguments.contains("O_CREAT"),
        })
    }

    pub fn holds(&self, bytes: &[u8]) -> bool {
        self.strings.iter().any(|string| memchr::memmem::find(string, bytes).is_some())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.strings.concat()).into_owned()
    }

    /// Its last string, as a path.
    pub fn target(&self) -> PathBuf {
        path(self.strings.last().map_or(&[], |string| string))
    }

    pub fn writes(&self) -> bool {
        crate::WRITES.split(',').chain(["sendto"]).any(|name| name == self.name)
    }

    pub fn syncs(&self, file: &Path) -> bool {
        ["fsync", "fdatasync"].contains(&self.name.as_str()) && self.file == file
    }
}

/// In the order in which they ended.
pub fn read(trace: &Path) -> Vec<Call> {
    let text = std::fs::read_to_string(trace).unwrap();
    let mut unfinished = HashMap::new();
    let mut calls = Vec::new();
    for (number, line) in text.lines().enumerate() {
        let (thread, line) = line.split_once(' ').unwrap();
        let line = line.trim_start();
        if let Some(start) = line.strip_suffix(" <unfinished ...>") {
            unfinished.insert(thread, (number, start));
        } else if let Some((_, end)) = line.split_once(" resumed>") {
            let Some((began, start)) = unfinished.remove(thread) else { continue };
            calls.extend(Call::parse(&format!("{start}{end}"), began, number));
        } else {
            calls.extend(Call::parse(line, number, number));
        }
    }
    calls
}
