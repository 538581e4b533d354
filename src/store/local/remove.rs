//! Removes a folder on all the job's threads.

use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::{fs, io};

use rayon::prelude::*;
use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, openat, unlinkat};

use super::MAX_FOLDER_DEPTH;

/// The most names that are held at once.
const BATCH: usize = 1024;

pub(super) fn remove_folder(path: &Path) -> io::Result<()> {
    if let Ok(folder) = open_folder(CWD, path) {
        empty(&folder, 0);
    }
    // This meets again whatever the threads could not remove, and reports it.
    fs::remove_dir_all(path)
}

/// Never follows a link, so nothing outside the folder is removed.
fn open_folder(parent: impl AsFd, name: impl rustix::path::Arg) -> rustix::io::Result<OwnedFd> {
    openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

fn empty(folder: &OwnedFd, depth: usize) {
    let entries = Dir::read_from(folder).into_iter().flatten().map_while(Result::ok);
    let mut names = entries.map(|entry| entry.file_name().to_owned()).filter(|name| ![c".", c".."].contains(&&**name));
    let remove = |name: &CString| {
        if unlinkat(folder, name, AtFlags::empty()).is_err()
            && depth < MAX_FOLDER_DEPTH
            && let Ok(inner) = open_folder(folder, name)
        {
            empty(&inner, depth + 1);
            unlinkat(folder, name, AtFlags::REMOVEDIR).ok();
        }
    };
    while let batch = Vec::from_iter(names.by_ref().take(BATCH))
        && !batch.is_empty()
    {
        batch.par_iter().for_each(remove);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_goes_whole_and_what_its_links_lead_to_stays() {
        let root = tempfile::tempdir().unwrap();
        let (old, kept) = (root.path().join("old"), root.path().join("kept"));
        for folder in [old.join("c/0"), old.join("c/1"), kept.clone()] {
            fs::create_dir_all(&folder).unwrap();
            (0..BATCH + 2).for_each(|name| fs::write(folder.join(name.to_string()), "1").unwrap());
        }
        for link in [old.join("c/2"), root.path().join("link")] {
            std::os::unix::fs::symlink(&kept, link).unwrap();
        }
        ["old", "link"].iter().for_each(|name| remove_folder(&root.path().join(name)).unwrap());
        assert_eq!([root.path(), &kept].map(|folder| fs::read_dir(folder).unwrap().count()), [1, BATCH + 2]);
    }
}
