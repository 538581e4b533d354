//! A read-only store whose objects are held in a table, or are parts of other files.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::{ByteRange, Depth, Links, ListEntry, Location, Stamp, Store, Version, join};

#[derive(Clone)]
pub(super) enum Target {
    /// An object of the document's own.
    #[cfg_attr(not(feature = "icechunk"), expect(dead_code))]
    Own(Location),
    /// A path or URL as the document spells it, and what it says of that file's version.
    Named(Arc<str>, Option<Expected>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
#[cfg_attr(not(feature = "icechunk"), expect(dead_code))]
pub(super) enum Expected {
    Tag(String),
    /// The last time at which the file may have changed, in seconds since 1970.
    UnchangedSince(i64),
}

#[derive(Clone)]
pub(super) enum Reference {
    Inline(Vec<u8>),
    /// The bytes of a file from a start on and of a length, or all of them.
    Part(Target, Option<[u64; 2]>),
}

pub(super) trait Table: Send + Sync {
    fn get(&self, key: &str) -> Result<Option<Reference>>;

    /// Visits the keys in `folder` while `visit` gives true. With `is_deep` unset, one key of each folder is enough.
    fn visit(
        &self,
        folder: &str,
        is_deep: bool,
        visit: &mut dyn FnMut(&str, &Reference) -> Result<bool>,
    ) -> Result<bool>;

    fn memory(&self) -> u64;
}

type NamedFile = (Arc<str>, Option<Expected>);

pub(super) struct References<T> {
    table: T,
    /// The document as it is shown, and as a text that changes with its content.
    names: [String; 2],
    /// When the document last changed, if that is known.
    changed: i64,
    links: Links,
    is_remote: bool,
    opened: Mutex<HashMap<NamedFile, Location>>,
}

pub(super) fn changed_at(location: &Location) -> i64 {
    location.path().and_then(|path| path.metadata().ok()).map_or(0, |found| Stamp::of(&found).changed)
}

impl Expected {
    fn check(&self, file: &Location) -> Result<()> {
        let Some(Version { tag, modified }) = file.blame(file.store.version(&file.key))? else { return Ok(()) };
        let is_same = match self {
            Self::Tag(expected) => tag.is_some_and(|tag| tag.trim_matches('"') == expected.trim_matches('"')),
            Self::UnchangedSince(time) => modified <= *time,
        };
        if is_same { Ok(()) } else { Err(Error::data("it has changed since the references to it were made").at(file)) }
    }
}

impl<T: Table + 'static> References<T> {
    pub fn root(table: T, names: [String; 2], changed: i64, links: Links) -> Location {
        let is_remote = links.may_reach_network();
        Location {
            store: Arc::new(Self { table, names, changed, links, is_remote, opened: Mutex::default() }),
            key: String::new(),
        }
    }

    fn file(&self, target: &Target) -> Result<Location> {
        let key = match target {
            Target::Own(location) => return Ok(location.clone()),
            Target::Named(name, expected) => (name.clone(), expected.clone()),
        };
        if let Some(known) = self.opened.lock().get(&key) {
            return Ok(known.clone());
        }
        let file = self.links.open(&key.0)?;
        key.1.iter().try_for_each(|expected| expected.check(&file))?;
        Ok(self.opened.lock().entry(key).or_insert(file).clone())
    }

    fn stamp(&self, reference: &Reference) -> Stamp {
        match reference {
            Reference::Inline(bytes) => Stamp { size: bytes.len() as u64, changed: self.changed },
            Reference::Part(target, part) => {
                // A file that may not be followed fails only the runs that read it.
                let file = self.file(target).ok().filter(|_| matches!(target, Target::Named(..)));
                Stamp {
                    size: part.map_or(0, |[_, len]| len),
                    changed: self.changed.max(file.as_ref().map_or(0, changed_at)),
                }
            }
        }
    }
}

impl<T: Table + 'static> Store for References<T> {
    fn describe(&self, key: &str) -> String {
        join(&self.names[0], key)
    }

    fn absolute(&self, key: &str) -> String {
        join(&self.names[1], key)
    }

    fn read(&self, key: &str, span: ByteRange, buffer: &mut Buffer) -> Result<Option<u64>> {
        let (target, part) = match self.table.get(key)? {
            None => return Ok(None),
            Some(Reference::Inline(bytes)) => {
                let range = span.within(bytes.len() as u64)?;
                buffer.resize((range.end - range.start) as usize)?;
                buffer.copy_from_slice(&bytes[range.start as usize..range.end as usize]);
                return Ok(Some(bytes.len() as u64));
            }
            Some(Reference::Part(target, part)) => (self.file(&target)?, part),
        };
        let span = match part {
            Some([start, len]) => span
                .within(len)
                .map(|own| ByteRange::Range(start.saturating_add(own.start)..start.saturating_add(own.end)))?,
            None => span,
        };
        // A missing file must not pass for an absent chunk.
        let size = target.read(span, buffer)?.ok_or_else(|| Error::data("not found").at(&target))?;
        Ok(Some(part.map_or(size, |[_, len]| len)))
    }

    fn list(&self, folder: &str, depth: Depth, visit: &mut dyn FnMut(ListEntry) -> Result<bool>) -> Result<bool> {
        let mut folders = std::collections::HashSet::new();
        self.table.visit(folder, depth != Depth::Children, &mut |key, reference| {
            let key = super::relative(key, folder).unwrap_or(key);
            match key.split_once('/').filter(|_| depth == Depth::Children) {
                Some((name, _)) if folders.contains(name) => Ok(true),
                Some((name, _)) => {
                    folders.insert(name.to_owned());
                    visit(ListEntry { key: name, is_folder: true, stamp: None })
                }
                None => {
                    let stamp = (depth == Depth::AllWithStamps).then(|| self.stamp(reference));
                    visit(ListEntry { key, is_folder: false, stamp })
                }
            }
        })
    }

    fn is_remote(&self) -> bool {
        self.is_remote
    }

    fn memory(&self) -> u64 {
        self.table.memory()
    }
}
