//! Tells a finished file from one that is still being written.
//!
//! A file is finished once it has stayed the same for a while, by the relay's own clock: a share's
//! may be wrong. Of a writer on this machine the kernel also says when it closes the file, so that one
//! may pause for longer.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{FileType, Stat};

/// How long a file that is open or empty may stay the same before it is taken all the same.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

pub struct Watch {
    /// `None` if the kernel will not watch this folder.
    events: Option<OwnedFd>,
    /// Written to, and not closed since.
    open: HashSet<OsString>,
    /// What each file looked like, and since when.
    seen: HashMap<OsString, (Stat, Instant)>,
}

impl Watch {
    pub fn new(folder: &Path) -> Self {
        let flags = WatchFlags::MODIFY
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::MOVED_FROM
            | WatchFlags::DELETE;
        let events = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok();
        let events = events.filter(|events| inotify::add_watch(events, folder, flags).is_ok());
        Self { events, open: HashSet::new(), seen: HashMap::new() }
    }

    /// Those of the folder's present `files` that are finished, the oldest first.
    pub fn finished(&mut self, files: Vec<(OsString, Stat)>, settle: Duration) -> Vec<OsString> {
        self.read_events();
        let (now, earlier) = (Instant::now(), std::mem::take(&mut self.seen));
        let looks = |it: &Stat| (it.st_ino, it.st_size, it.st_mtime, it.st_mtime_nsec);
        let mut finished = Vec::new();
        for (name, stat) in files {
            let unchanged = earlier.get(&name).filter(|(old, _)| looks(old) == looks(&stat));
            let since = unchanged.map_or(now, |(_, since)| *since);
            let is_empty = stat.st_size == 0 && FileType::from_raw_mode(stat.st_mode).is_file();
            let is_paused = is_empty || self.open.contains(&name);
            if now - since >= if is_paused { settle.max(LONGEST_PAUSE) } else { settle } {
                finished.push((stat.st_mtime, stat.st_mtime_nsec, name.clone()));
            }
            self.seen.insert(name, (stat, since));
        }
        finished.sort();
        finished.into_iter().map(|(.., name)| name).collect()
    }

    fn read_events(&mut self) {
        let Some(events) = &self.events else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(events, &mut buffer);
        while let Ok(event) = reader.next() {
            match event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())) {
                Some(name) if event.events().contains(ReadFlags::MODIFY) => {
                    self.open.insert(name.into());
                }
                Some(name) => _ = self.open.remove(name),
                // Events were dropped, perhaps a close among them.
                None => self.open.clear(),
            }
        }
    }
}
