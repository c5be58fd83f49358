//! A disk in memory, on which the power can fail at any point of a write.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use bird_relay::spool::{Changes, Pairs, Store};
use bytes::Bytes;
use parking_lot::Mutex;

#[derive(Default)]
pub struct Disk(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    values: BTreeMap<Vec<u8>, Vec<u8>>,
    segments: BTreeMap<u64, Vec<u8>>,
    cut: Option<fastrand::Rng>,
    /// Present while reads are being counted.
    cache: Option<Cache>,
}

/// A page cache that holds only what was asked for ahead.
#[derive(Default)]
pub struct Cache {
    /// Each hint's segment and bytes.
    pub hints: Vec<(u64, Range<u64>)>,
    /// Reads that lay within a hint.
    pub hits: usize,
}

impl Disk {
    /// One of the next writes stops somewhere on its way. `None` restores the power.
    pub fn cut_power(&self, rng: Option<fastrand::Rng>) {
        self.0.lock().cut = rng;
    }

    pub fn lose_index(&self) {
        self.0.lock().values.clear();
    }

    /// What `work` asks for ahead, and how many of its reads that serves.
    pub async fn with_empty_cache(&self, work: impl Future) -> Cache {
        self.0.lock().cache = Some(Cache::default());
        work.await;
        self.0.lock().cache.take().unwrap()
    }

    /// `write` gets the dice if the power fails during it.
    fn write(
        &self,
        write: impl FnOnce(&mut Contents, Option<&mut fastrand::Rng>),
    ) -> io::Result<()> {
        let contents = &mut *self.0.lock();
        let Some(mut rng) = contents.cut.take() else {
            write(contents, None);
            return Ok(());
        };
        // So that the steps of a checkpoint or a cleaning meet it too, and not only commits.
        let fails = rng.u8(..3) > 0;
        if !fails || rng.u8(..4) > 0 {
            write(contents, fails.then_some(&mut rng));
        }
        contents.cut = Some(rng);
        if fails { Err(io::Error::other("the power failed")) } else { Ok(()) }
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
        let mut contents = self.0.lock();
        if let Some(Cache { hints, hits }) = &mut contents.cache {
            let covers = |(own, at): &(u64, Range<u64>)| {
                *own == segment && at.start <= offset && offset + len <= at.end
            };
            *hits += usize::from(hints.iter().any(covers));
        }
        let bytes = contents.segments.get(&segment).ok_or(io::ErrorKind::NotFound)?;
        let bytes = bytes.get(offset as usize..(offset + len) as usize);
        Ok(bytes.ok_or(io::ErrorKind::UnexpectedEof)?.to_vec())
    }

    fn read_ahead(&self, segment: u64, offset: u64, len: u64) {
        if let Some(cache) = &mut self.0.lock().cache {
            cache.hints.push((segment, offset..offset + len));
        }
    }

    fn write_index(&self, changes: &Changes) -> io::Result<()> {
        self.write(|contents, _| {
            for (key, value) in changes {
                match value {
                    Some(value) => {
                        assert!(value.len() <= 6000, "sled would not sync this value");
                        contents.values.insert(key.clone(), value.clone())
                    }
                    None => contents.values.remove(key),
                };
            }
        })
    }

    fn shrink_index(&self, _spare: u64) -> io::Result<()> {
        Ok(())
    }

    fn append(&self, number: u64, offset: u64, pieces: &[Bytes]) -> io::Result<()> {
        self.write(|contents, cut| {
            let (segment, mut bytes) =
                (contents.segments.entry(number).or_default(), pieces.concat());
            assert_eq!(segment.len() as u64, offset, "segment {number} is append-only");
            if let Some(rng) = cut {
                // It stops short, or some of its sectors never arrive.
                let at = rng.usize(..bytes.len());
                let end = (at + 512).min(bytes.len());
                match rng.u8(..3) {
                    0 => bytes.truncate(at),
                    1 => bytes[at..end].fill(0),
                    _ => {}
                }
            }
            segment.extend(bytes);
        })
    }

    fn set_aside(&self, segment: u64) -> io::Result<()> {
        panic!("nothing damages segment {segment}")
    }

    fn remove(&self, segments: &[u64]) -> io::Result<()> {
        self.write(|contents, cut| {
            let count = cut.map_or(segments.len(), |rng| rng.usize(..=segments.len()));
            contents.segments.retain(|number, _| !segments[..count].contains(number));
        })
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(u64::MAX)
    }
}
