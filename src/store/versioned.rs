//! What a versioned repository needs of a store, on a disk as in a bucket.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use zarr_convert_kernels::error::{Error, Result};

use super::Location;

/// The largest object that a bucket copies in one request.
const MOST_COPIED_BYTES: u64 = 5_000_000_000;

/// What tells one content of an object from another.
pub(crate) struct Version {
    /// The entity tag.
    pub tag: Option<String>,
    /// When the object last changed, in seconds since 1970.
    pub modified: i64,
}

impl Version {
    /// A file's version. Its tag is the one that Icechunk gives it.
    pub(super) fn of_file(path: &Path) -> Option<Self> {
        let found = path.metadata().ok()?;
        let tag =
            format!("{:x}-{:x}-{:x}", found.ino(), found.mtime() * 1_000_000 + found.mtime_nsec() / 1000, found.len());
        Some(Self { tag: Some(tag), modified: found.mtime() })
    }
}

#[cfg_attr(not(feature = "icechunk"), expect(dead_code))]
impl Location {
    /// Replaces the object in one step if it holds `expected`, or with `None` if it is absent. False if it does not.
    pub fn swap(&self, expected: Option<&[u8]>, content: &[u8]) -> Result<bool> {
        let Some(path) = self.path() else { return self.blame(self.store.swap(&self.key, expected, content)) };
        let folder = path.parent().unwrap_or(&path);
        let lock =
            fs::create_dir_all(folder).and_then(|()| File::open(folder)).and_then(|lock| lock.lock().map(|()| lock));
        let _lock = lock.map_err(|error| {
            Error::data(format!("it cannot be locked, so a commit could undo another: {error}")).at(folder.display())
        })?;
        if self.get(u64::MAX)?.as_deref() != expected {
            return Ok(false);
        }
        self.put(content, true).map(|()| true)
    }

    /// Gives an object of `size` bytes another name on the same disk or in the same bucket. The old name may stay.
    pub fn transfer_to(&self, to: &Self, size: u64) -> Result<()> {
        match (self.path(), to.path()) {
            (Some(from), Some(path)) => to.blame(
                fs::create_dir_all(path.parent().unwrap_or(&path))
                    .and_then(|()| fs::rename(from, &path))
                    .map_err(Error::from),
            ),
            _ if size > MOST_COPIED_BYTES => self.copy_to(to),
            _ => self.blame(self.store.copy(&self.key, &to.key)),
        }
    }
}
