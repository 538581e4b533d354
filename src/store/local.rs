//! A folder on a file system.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{CWD, OFlags, RenameFlags, renameat_with};
use rustix::io::Errno;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::file_sink::FileSink;
use super::{ByteRange, Depth, Disk, ListEntry, Sink, Stamp, Store, WORK_DIR_SUFFIX, join};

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

    /// Whether the link leads to a folder.
    fn follow(&self, link: &Path) -> Result<bool> {
        let target = fs::canonicalize(link).map_err(broken_link)?;
        match &self.replaced {
            Some(replaced) if target.starts_with(replaced) && !link.starts_with(replaced) => {
                Err(Error::usage("this input is a link into the output, which would swallow it"))
            }
            _ => Ok(target.is_dir()),
        }
    }

    fn walk(
        &self,
        top: &Path,
        folder: &str,
        depth: Depth,
        visit: &mut dyn FnMut(ListEntry) -> Result<bool>,
    ) -> Result<bool> {
        let blame = |error: Error| {
            if folder.is_empty() { error } else { error.at(zarr_convert_kernels::error::printable(folder)) }
        };
        if folder.matches('/').count() > MAX_FOLDER_DEPTH {
            return Err(blame(Error::data("the folders nest without end")));
        }
        let entries = match fs::read_dir(top.join(folder)) {
            Err(error) if error.kind() == ErrorKind::NotFound && folder.is_empty() => return Ok(true),
            entries => entries.map_err(|error| blame(error.into()))?,
        };
        // Subfolders are visited after this folder is closed, so that depth costs no open files.
        let mut folders = Vec::new();
        for entry in entries {
            let entry = entry.map_err(|error| blame(error.into()))?;
            let name = entry.file_name();
            let name = name.to_str().ok_or_else(|| blame(Error::data(format!("the name {name:?} is not UTF-8"))))?;
            let key = join(folder, name);
            let examine = || -> Result<_> {
                let kind = entry.file_type()?;
                let is_folder = if kind.is_symlink() { self.follow(&entry.path())? } else { kind.is_dir() };
                let metadata = (depth == Depth::AllWithStamps).then(|| fs::metadata(entry.path())).transpose()?;
                Ok((is_folder, metadata.as_ref().map(Stamp::of)))
            };
            let (is_folder, stamp) =
                examine().map_err(|error| error.at(zarr_convert_kernels::error::printable(&key)))?;
            if !visit(ListEntry { key: &key, is_folder, stamp })? {
                return Ok(false);
            }
            if is_folder && depth != Depth::Children && !name.ends_with(WORK_DIR_SUFFIX) {
                folders.push(key);
            }
        }
        for folder in folders {
            if !self.walk(top, &folder, depth, visit)? {
                return Ok(false);
            }
        }
        Ok(true)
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
        self.walk(&self.path(folder), "", depth, visit)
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
        unless_missing(fs::remove_dir_all(self.path(folder)))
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
