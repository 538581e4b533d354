//! A folder on a file system.

mod remove;
mod walk;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{CWD, OFlags, RenameFlags, renameat_with};
use rustix::io::Errno;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use self::walk::Walk;
use super::file_sink::FileSink;
use super::{ByteRange, Depth, Disk, ListEntry, Sink, Store};

/// A limit on depth that no real store reaches: only a loop of links goes this deep.
const MAX_FOLDER_DEPTH: usize = 128;

pub(super) struct Local {
    pub root: PathBuf,
    /// The root as the user wrote it.
    pub shown: PathBuf,
    /// A folder that the run will replace.
    pub replaced: Option<PathBuf>,
}

/// The absolute path with every link followed, as far as it exists.
pub(crate) fn resolve(path: &Path) -> Result<PathBuf> {
    let blame = |error: Error| error.at(path.display());
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path).map_err(|error| blame(error.into()))?.components() {
        if part == Component::ParentDir {
            resolved.pop();
            continue;
        }
        resolved.push(part);
        if resolved.is_symlink() {
            resolved = fs::canonicalize(&resolved).map_err(|error| blame(broken_link(error)))?;
        }
    }
    Ok(resolved)
}

fn broken_link(error: io::Error) -> Error {
    Error::data(format!("a dangling link: {error}"))
}

fn unless_missing(result: io::Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

impl Local {
    fn open(&self, key: &str) -> Result<Option<(File, u64)>> {
        let path = self.path(key);
        // Without `O_NONBLOCK`, opening a named pipe would wait for ever.
        match File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(&path) {
            Ok(file) => {
                let metadata = file.metadata()?;
                if metadata.is_file() { Ok(Some((file, metadata.len()))) } else { Err(Error::data("not a file")) }
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let nearest = path.ancestors().find_map(|path| Some((path, fs::symlink_metadata(path).ok()?)));
                match nearest {
                    Some((link, metadata)) if metadata.is_symlink() && !link.exists() => Err(broken_link(error)),
                    _ => Ok(None),
                }
            }
            Err(error) => Err(error.into()),
        }
    }
}

impl Store for Local {
    fn describe(&self, key: &str) -> String {
        if key.is_empty() { self.shown.display().to_string() } else { self.shown.join(key).display().to_string() }
    }

    fn read(&self, key: &str, span: ByteRange, buffer: &mut Buffer) -> Result<Option<u64>> {
        let Some((file, size)) = self.open(key)? else { return Ok(None) };
        let range = span.within(size)?;
        buffer.resize((range.end - range.start) as usize)?;
        file.read_exact_at(buffer, range.start)?;
        Ok(Some(size))
    }

    fn stream(&self, key: &str, _limit: u64) -> Result<Option<(Box<dyn Read>, u64)>> {
        Ok(self.open(key)?.map(|(file, size)| (Box::new(file) as Box<dyn Read>, size)))
    }

    fn list(&self, folder: &str, depth: Depth, visit: &mut dyn FnMut(ListEntry) -> Result<bool>) -> Result<bool> {
        Walk { store: self, top: &self.path(folder), depth }.visit(&[String::new()], visit)
    }

    fn create(&self, key: &str, atomic: bool) -> Result<Box<dyn Sink>> {
        let path = self.path(key);
        let folder = path.parent().unwrap_or(&self.root);
        let start = || FileSink::create(&path, folder, atomic);
        // Trying first costs one failed call for each folder, and nothing for each file.
        Ok(Box::new(match start() {
            Err(error) if error.kind() == ErrorKind::NotFound => fs::create_dir_all(folder).and_then(|()| start()),
            started => started,
        }?))
    }

    fn remove(&self, key: &str) -> Result<()> {
        unless_missing(fs::remove_file(self.path(key)))
    }

    fn remove_all(&self, folder: &str) -> Result<()> {
        unless_missing(remove::remove_folder(&self.path(folder)))
    }

    fn disk(&self) -> Option<&dyn Disk> {
        Some(self)
    }
}

/// The errors that a file system gives for a flag that it does not support.
const UNSUPPORTED: [Errno; 3] = [Errno::INVAL, Errno::NOSYS, Errno::NOTSUP];

impl Disk for Local {
    fn path(&self, key: &str) -> PathBuf {
        if key.is_empty() { self.root.clone() } else { self.root.join(key) }
    }

    fn above(&self) -> Option<(Arc<dyn Store>, String)> {
        let (root, name) = (self.root.parent()?.to_owned(), self.root.file_name()?.to_str()?.to_owned());
        Some((Arc::new(Self { shown: root.clone(), root, replaced: None }), name))
    }

    fn above_as_typed(&self) -> Result<Option<(Arc<dyn Store>, String)>> {
        let (Some(shown), Some(name)) = (self.shown.parent(), self.shown.file_name().and_then(|name| name.to_str()))
        else {
            return Ok(None);
        };
        let folder = Self { root: resolve(&shown.join("."))?, shown: shown.to_owned(), replaced: None };
        Ok(Some((Arc::new(folder), name.to_owned())))
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        let (from, to) = (self.path(from), self.path(to));
        match renameat_with(CWD, &from, CWD, &to, RenameFlags::NOREPLACE) {
            // A plain rename of a folder replaces only an empty one.
            Err(error) if UNSUPPORTED.contains(&error) => Ok(fs::rename(from, to)?),
            done => Ok(done.map_err(io::Error::from)?),
        }
    }

    fn replace(&self, from: &str, to: &str) -> Result<()> {
        let (from, to) = (self.path(from), self.path(to));
        if to.exists() {
            File::open(&from)?.sync_data()?;
        }
        to.parent().map_or(Ok(()), fs::create_dir_all)?;
        Ok(fs::rename(from, to)?)
    }

    fn exchange(&self, one: &str, other: &str) -> Result<bool> {
        match renameat_with(CWD, self.path(one), CWD, self.path(other), RenameFlags::EXCHANGE) {
            Ok(()) => Ok(true),
            Err(error) if UNSUPPORTED.contains(&error) => Ok(false),
            Err(error) => Err(io::Error::from(error).into()),
        }
    }

    fn sync(&self, key: &str) -> Result<()> {
        let file = File::open(self.path(key))?;
        #[cfg(target_os = "linux")]
        rustix::fs::syncfs(&file).map_err(io::Error::from)?;
        #[cfg(not(target_os = "linux"))]
        rustix::fs::sync();
        Ok(file.sync_all()?)
    }
}
