//! The log's files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rustix::fs::{Advice, fadvise};

use super::directory::{DAMAGED, SEGMENTS, make_directory, private, sync};

/// [`Store`](super::Store) explains the methods.
pub struct Segments {
    /// The spool's.
    path: PathBuf,
    folder: File,
}

impl Segments {
    pub fn open(spool: &Path) -> io::Result<Self> {
        let folder = spool.join(SEGMENTS);
        make_directory(&folder)?;
        // A relay that was killed may have left its last write in the page cache alone.
        let files = fs::read_dir(&folder)?.map(|file| Ok(file?.path()));
        files.collect::<io::Result<Vec<_>>>()?.iter().max().map(|last| sync(last)).transpose()?;
        sync(&folder)?;
        Ok(Self { path: spool.into(), folder: File::open(folder)? })
    }

    fn segment(&self, folder: &str, number: u64) -> PathBuf {
        self.path.join(folder).join(format!("{number:012}.seg"))
    }

    pub fn lengths(&self) -> io::Result<BTreeMap<u64, u64>> {
        let mut segments = BTreeMap::new();
        for file in fs::read_dir(self.path.join(SEGMENTS))? {
            let file = file?;
            let name = file.file_name();
            let number = name.to_str().and_then(|name| name.strip_suffix(".seg"));
            if let Some(Ok(number)) = number.map(str::parse) {
                segments.insert(number, file.metadata()?.len());
            }
        }
        Ok(segments)
    }

    pub fn read(&self, segment: u64, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len as usize];
        File::open(self.segment(SEGMENTS, segment))?.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    pub fn read_ahead(&self, segment: u64, offset: u64, len: u64) {
        // Any fault shows at the read itself.
        if let Some(len) = NonZeroU64::new(len)
            && let Ok(file) = File::open(self.segment(SEGMENTS, segment))
        {
            let _ = fadvise(file, offset, Some(len), Advice::WillNeed);
        }
    }

    pub fn append(&self, segment: u64, offset: u64, pieces: &[Bytes]) -> io::Result<()> {
        let path = self.segment(SEGMENTS, segment);
        let mut file = private().write(true).create(offset == 0).open(path)?;
        if offset == 0 {
            self.folder.sync_all()?;
        }
        file.seek(SeekFrom::Start(offset))?;
        let mut slices: Vec<_> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
        let mut slices = slices.as_mut_slice();
        while slices.iter().any(|slice| !slice.is_empty()) {
            match file.write_vectored(slices) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => IoSlice::advance_slices(&mut slices, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        file.sync_data()
    }

    pub fn set_aside(&self, segment: u64) -> io::Result<()> {
        let aside = self.segment(DAMAGED, segment);
        make_directory(&self.path.join(DAMAGED))?;
        let copied = fs::copy(self.segment(SEGMENTS, segment), &aside).and_then(|_| sync(&aside));
        unless_missing(copied)?;
        sync(&self.path.join(DAMAGED))
    }

    pub fn remove(&self, segments: &[u64]) -> io::Result<()> {
        for segment in segments {
            unless_missing(fs::remove_file(self.segment(SEGMENTS, *segment)))?;
        }
        // A segment that came back after a power cut would mislead `queue recover`.
        self.folder.sync_all()
    }

    pub fn free_bytes(&self) -> io::Result<u64> {
        let volume = rustix::fs::fstatvfs(&self.folder)?;
        Ok(volume.f_bavail.saturating_mul(volume.f_frsize))
    }
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
