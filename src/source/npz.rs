//! NumPy's `.npz` files: a zip file of `.npy` files.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::file::{FileTree, InputFile};
use super::npy;
use crate::store::{Depth, Opener, ancestors, split};
use crate::zarr::format::Attributes;

pub(super) const MAGIC: &[u8] = b"PK\x03\x04";

pub(super) fn read(opener: &Opener, file: &Arc<InputFile>) -> Result<FileTree> {
    let (zip, mut names) = (Opener::zip(&file.location, file.size)?, Vec::new());
    zip.list(Depth::All, |entry| {
        names.push(entry.key.to_owned());
        Ok(true)
    })?;
    let (mut tree, mut folders) = (FileTree::default(), std::collections::BTreeSet::new());
    for name in &names {
        let path = name.strip_suffix(".npy").ok_or_else(|| {
            Error::data(format!(
                "it is a zip file with {name:?}, so it is no .npz; a zip of Zarr needs the ending .zip"
            ))
        })?;
        let array = || {
            let member = InputFile::open(zip.join(name))?.ok_or_else(|| Error::data("not found"))?;
            npy::array(&member, &member.spooled(opener))
        };
        tree.arrays.push((path.to_owned(), array()));
        folders.extend(ancestors(split(path).0));
    }
    tree.groups.extend(folders.into_iter().map(|folder| (folder.to_owned(), Attributes::new())));
    Ok(tree)
}
