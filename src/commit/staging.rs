//! The temporary folder in which an append to a bucket finishes its objects.

use std::fs::{self, File};
use std::path::Path;

use tempfile::TempDir;
use zarr_convert_kernels::error::{Error, Result};

use crate::store::Location;

/// Is removed when it is dropped, or after a kill by the next append to the same store.
pub(super) struct TemporaryFolder {
    folder: TempDir,
    /// The folder, locked to show that its run is alive.
    _lock: File,
}

impl TemporaryFolder {
    /// The caller holds the lock on `store`, so no other run is making a folder for it.
    pub fn create(temp_dir: &Path, store: &Location) -> Result<Self> {
        let prefix = format!("zarr-convert-append-{:016x}-", xxhash_rust::xxh3::xxh3_64(store.absolute().as_bytes()));
        let blame = |error| Error::from(error).at(temp_dir.display());
        let folder = tempfile::Builder::new().prefix(&prefix).tempdir_in(temp_dir).map_err(blame)?;
        let lock = File::open(folder.path()).map_err(blame)?;
        // Without locks, a dead run's folder cannot be told from that of one which has only stalled.
        if lock.try_lock().is_ok() {
            remove_abandoned(temp_dir, &prefix);
        }
        Ok(Self { folder, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Removes the folders with this prefix that no run has locked. Those of other users stay, which does no harm.
fn remove_abandoned(temp_dir: &Path, prefix: &str) {
    for entry in fs::read_dir(temp_dir).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(prefix)
            && entry.file_type().is_ok_and(|kind| kind.is_dir());
        if is_ours && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
            fs::remove_dir_all(entry.path()).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Opener;

    #[test]
    fn only_a_dead_runs_folder_for_the_same_store_is_removed() {
        let temp_dir = tempfile::tempdir().unwrap();
        let create = |store: &str| {
            let store = Opener::default().output(&temp_dir.path().join(store)).unwrap();
            TemporaryFolder::create(temp_dir.path(), &store).unwrap()
        };
        let killed = |TemporaryFolder { folder, _lock }| folder.keep();
        let (alive, dead, of_other_store) = (create("a"), killed(create("a")), killed(create("b")));
        fs::write(dead.join("object"), "1").unwrap();
        let next = create("a");
        let exist = [alive.path(), &dead, &of_other_store, next.path()].map(Path::exists);
        assert_eq!(exist, [true, false, true, true]);
    }
}
