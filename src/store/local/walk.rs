//! Lists a folder and those below it. Version 3 gives each row of chunks a folder, so small folders are read ahead on
//! all the job's threads.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use rayon::prelude::*;
use zarr_convert_kernels::error::{Error, Result, printable};

use super::{Local, MAX_FOLDER_DEPTH, broken_link};
use crate::store::{Depth, ListEntry, Stamp, WORK_DIR_SUFFIX, join, split};

/// This many folders are read ahead at once, if they have at most this many entries.
const FOLDERS_AHEAD: usize = 128;
const ENTRIES_AHEAD: usize = 64;
/// Fewer folders are not worth waking a thread for.
const LEAST_SHARED: usize = 16;

struct Entry {
    key: String,
    is_folder: bool,
    stamp: Option<Stamp>,
}

pub(super) struct Walk<'a> {
    pub store: &'a Local,
    pub top: &'a Path,
    pub depth: Depth,
}

impl Walk<'_> {
    /// Visits the entries of these folders, and then those below them. False if `visit` has stopped it.
    pub fn visit(&self, folders: &[String], visit: &mut dyn FnMut(ListEntry) -> Result<bool>) -> Result<bool> {
        for folders in folders.chunks(FOLDERS_AHEAD) {
            // A folder that is large or fails is read again below, in its turn.
            let read_ahead = |folder: &String| {
                let entries: Vec<_> = self.entries(folder).ok()?.take(ENTRIES_AHEAD + 1).collect::<Result<_>>().ok()?;
                (entries.len() <= ENTRIES_AHEAD).then_some(entries)
            };
            let mut ahead = Vec::new();
            if folders.len() >= LEAST_SHARED {
                folders.par_iter().map(read_ahead).collect_into_vec(&mut ahead);
            }
            // Subfolders are visited after their folder is closed, so that depth costs no open files.
            let (mut ahead, mut below) = (ahead.into_iter(), Vec::new());
            for folder in folders {
                let entries: Box<dyn Iterator<Item = Result<Entry>>> = match ahead.next().flatten() {
                    Some(entries) => Box::new(entries.into_iter().map(Ok)),
                    None => Box::new(self.entries(folder)?),
                };
                for entry in entries {
                    let Entry { key, is_folder, stamp } = entry?;
                    if !visit(ListEntry { key: &key, is_folder, stamp })? {
                        return Ok(false);
                    }
                    if is_folder && self.depth != Depth::Children && !split(&key).1.ends_with(WORK_DIR_SUFFIX) {
                        below.push(key);
                    }
                }
                if below.len() > FOLDERS_AHEAD && !self.visit(&std::mem::take(&mut below), visit)? {
                    return Ok(false);
                }
            }
            if !self.visit(&below, visit)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn entries(&self, folder: &str) -> Result<impl Iterator<Item = Result<Entry>>> {
        let blame = move |error: Error| if folder.is_empty() { error } else { error.at(printable(folder)) };
        if folder.matches('/').count() > MAX_FOLDER_DEPTH {
            return Err(blame(Error::data("the folders nest without end")));
        }
        let entries = match fs::read_dir(self.top.join(folder)) {
            Err(error) if error.kind() == ErrorKind::NotFound && folder.is_empty() => None,
            entries => Some(entries.map_err(|error| blame(error.into()))?),
        };
        Ok(entries.into_iter().flatten().map(move |entry| {
            let entry = entry.map_err(|error| blame(error.into()))?;
            let name = entry.file_name();
            let name = name.to_str().ok_or_else(|| blame(Error::data(format!("the name {name:?} is not UTF-8"))))?;
            let key = join(folder, name);
            let (is_folder, stamp) = self.examine(&entry).map_err(|error| error.at(printable(&key)))?;
            Ok(Entry { key, is_folder, stamp })
        }))
    }

    /// Whether an entry is a folder, and its stamp if that is asked for.
    fn examine(&self, entry: &fs::DirEntry) -> Result<(bool, Option<Stamp>)> {
        let kind = entry.file_type()?;
        let is_folder = if kind.is_symlink() { self.follow(&entry.path())? } else { kind.is_dir() };
        let metadata = (self.depth == Depth::AllWithStamps).then(|| fs::metadata(entry.path())).transpose()?;
        Ok((is_folder, metadata.as_ref().map(Stamp::of)))
    }

    /// Whether the link leads to a folder.
    fn follow(&self, link: &Path) -> Result<bool> {
        let target = fs::canonicalize(link).map_err(broken_link)?;
        match &self.store.replaced {
            Some(replaced) if target.starts_with(replaced) && !link.starts_with(replaced) => {
                Err(Error::usage("this input is a link into the output, which would swallow it"))
            }
            _ => Ok(target.is_dir()),
        }
    }
}
