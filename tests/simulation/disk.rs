//! A disk in memory, on which the power can fail at any point of a commit.

use std::collections::BTreeMap;
use std::io;

use bird_relay::spool::{Commit, Pairs, Store};
use parking_lot::Mutex;

#[derive(Default)]
pub struct Disk(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    values: BTreeMap<Vec<u8>, Vec<u8>>,
    segments: BTreeMap<u64, Vec<u8>>,
    cut: Option<fastrand::Rng>,
}

impl Disk {
    /// The next commit stops somewhere on its way. `None` restores the power.
    pub fn cut_power(&self, rng: Option<fastrand::Rng>) {
        self.0.lock().cut = rng;
    }
}

impl Store for Disk {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        Ok(self.0.lock().values.get(key).cloned())
    }

    fn scan(&self, from: &[u8], to: &[u8]) -> Pairs<'_> {
        let (mut from, to) = (from.to_vec(), to.to_vec());
        Box::new(std::iter::from_fn(move || {
            let contents = self.0.lock();
            let (key, value) = contents.values.range(from.clone()..).next()?;
            from = [key, &[0][..]].concat();
            (*key < to).then(|| Ok((key.clone(), value.clone())))
        }))
    }

    fn segments(&self) -> io::Result<BTreeMap<u64, u64>> {
        Ok(self.0.lock().segments.iter().map(|(n, bytes)| (*n, bytes.len() as u64)).collect())
    }

    fn read(&self, segment: u64, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        let contents = self.0.lock();
        let bytes = contents.segments.get(&segment).ok_or(io::ErrorKind::NotFound)?;
        let bytes = bytes.get(offset as usize..(offset + len) as usize);
        Ok(bytes.ok_or(io::ErrorKind::UnexpectedEof)?.to_vec())
    }

    fn commit(&self, commit: &Commit) -> io::Result<()> {
        let Contents { values, segments, cut } = &mut *self.0.lock();
        let stage = cut.as_mut().map(|rng| rng.u8(..3));
        let power_cut = || Err(io::Error::other("the power failed"));
        for (number, append) in &commit.appends {
            let segment = segments.entry(*number).or_default();
            assert_eq!(segment.len() as u64, append.offset, "segment {number} is append-only");
            let bytes = append.pieces.concat();
            let torn = stage == Some(0) && cut.as_mut().is_some_and(|rng| rng.bool());
            match cut.as_mut().filter(|_| torn) {
                Some(rng) => {
                    segment.extend(&bytes[..rng.usize(..=bytes.len())]);
                    return power_cut();
                }
                None => segment.extend(bytes),
            }
        }
        if matches!(stage, Some(0 | 1)) {
            return power_cut();
        }
        for (key, value) in &commit.values {
            match value {
                Some(value) => {
                    assert!(value.len() <= 4096, "sled would not sync this value");
                    values.insert(key.clone(), value.clone())
                }
                None => values.remove(key),
            };
        }
        if stage.is_some() {
            return power_cut();
        }
        segments.retain(|number, _| !commit.unlinks.contains(number));
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(u64::MAX)
    }
}
