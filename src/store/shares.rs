//! A folder in which each part of a job leaves one object, for a later phase to merge. An object is called
//! `INDEX.COUNT.MEMORY.STARTED`, so that a listing tells which belong together and which are the latest.

use std::collections::BTreeMap;

use zarr_convert_kernels::error::Result;

use super::{Depth, Location};

#[derive(Clone, Copy)]
pub(crate) struct ShareName {
    pub index: u64,
    pub count: u64,
    /// The part's `--max-memory` or 0, which decides how the work is cut.
    pub memory: u64,
    /// When the part began, in nanoseconds since 1970.
    pub started: i64,
}

impl ShareName {
    pub fn location(self, folder: &Location) -> Location {
        folder.join(&format!("{}.{}.{}.{}", self.index, self.count, self.memory, self.started))
    }

    fn parse(name: &str) -> Option<Self> {
        let [index, count, memory, started] = Vec::from_iter(name.split('.'))[..] else { return None };
        let (index, count) = (index.parse().ok()?, count.parse().ok()?);
        (index < count).then_some(Self { index, count, memory: memory.parse().ok()?, started: started.parse().ok()? })
    }
}

/// The latest object of each part, by the parts' count and memory and then by index.
pub(crate) struct Shares(BTreeMap<(u64, u64), BTreeMap<u64, ShareName>>);

impl Shares {
    pub fn list(folder: &Location) -> Result<Self> {
        let mut sets = BTreeMap::<_, BTreeMap<_, ShareName>>::new();
        folder.list(Depth::Children, |entry| {
            if let Some(name) = ShareName::parse(entry.key) {
                let known = sets.entry((name.count, name.memory)).or_default().entry(name.index).or_insert(name);
                known.started = known.started.max(name.started);
            }
            Ok(true)
        })?;
        Ok(Self(sets))
    }

    /// The latest object of the part that has this name.
    pub fn of_part(&self, name: ShareName) -> Option<ShareName> {
        self.0.get(&(name.count, name.memory))?.get(&name.index).copied()
    }

    /// The latest set that has every part, and when its first part began.
    pub fn complete(&self) -> Option<(Vec<ShareName>, i64)> {
        let sets = self.0.iter().filter(|((count, _), set)| set.len() as u64 == *count).map(|(_, set)| set);
        sets.filter_map(|set| Some((set.values().copied().collect(), set.values().map(|name| name.started).min()?)))
            .max_by_key(|(_, started)| *started)
    }

    /// The parts that the most nearly complete set lacks, each as `INDEX/COUNT`.
    pub fn missing(&self) -> Vec<String> {
        let nearest = self.0.iter().min_by_key(|((count, _), set)| count - set.len() as u64);
        let Some((&(count, _), set)) = nearest else { return Vec::new() };
        (0..count).filter(|index| !set.contains_key(index)).map(|index| format!("{index}/{count}")).collect()
    }

    pub fn differ_in_memory(&self) -> bool {
        self.0.keys().zip(self.0.keys().skip(1)).any(|(one, next)| one.1 != next.1)
    }
}
