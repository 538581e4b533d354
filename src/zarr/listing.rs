//! Which of an array's objects are stored.

use roaring::RoaringTreemap;
use zarr_convert_kernels::error::{Error, Result};

use super::format::{ArrayMeta, nczarr};
use crate::store::{Depth, Location, METADATA_NAMES, is_stray};

pub(crate) struct Listing {
    /// The stored objects, by their numbers in C order.
    pub objects: RoaringTreemap,
    /// The other files in the array's folder.
    pub files: Vec<String>,
}

/// Whether a file serves only the program that wrote the store: an unfinished file of zarr-python's or TensorStore's, or
/// netCDF-C's own metadata.
pub(super) fn is_writers_file(key: &str) -> bool {
    key.ends_with(".partial") || key.ends_with(".__lock") || nczarr::FILES.contains(&key)
}

fn looks_like_chunk(key: &str) -> bool {
    let numbers = key.strip_prefix("c/").or_else(|| key.strip_prefix("c.")).unwrap_or(key);
    key == "c"
        || numbers.split(['.', '/']).all(|part| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit()))
}

impl Listing {
    /// Lists an array's folder. `None` if the store cannot list, or there are more than `limit` objects.
    pub(super) fn read(location: &Location, meta: &ArrayMeta, limit: u64) -> Result<Option<Self>> {
        let mut listing = Self { objects: RoaringTreemap::new(), files: Vec::new() };
        let (objects, mut seen) = (meta.object_grid(), 0);
        let (mut unreachable, mut versions) = (None, 0);
        let complete = location.list(Depth::All, |entry| {
            let key = entry.key;
            match meta.object_at(key, &objects) {
                Some(_) if entry.is_folder => return Err(Error::data(format!("{key} is a folder, not a chunk"))),
                Some(object) => drop(listing.objects.insert(object)),
                // A key past the edge is what is left when an array shrinks.
                None if entry.is_folder || is_stray(key) || meta.keys.parse(key, objects.len()).is_some() => {}
                None if METADATA_NAMES.contains(&key) => versions += u32::from(matches!(key, "zarr.json" | ".zarray")),
                None if looks_like_chunk(key) => unreachable = Some(key.to_owned()),
                None if is_writers_file(key) => {}
                None => listing.files.push(key.to_owned()),
            }
            seen += 1;
            Ok(seen <= limit)
        })?;
        // With both versions' metadata in one folder, each may have chunks of its own.
        if let Some(key) = unreachable.filter(|_| versions < 2 || listing.objects.is_empty()) {
            let example = meta.keys.key(&vec![0; meta.shape.len()]);
            let why = format!(
                "this looks like a chunk, but the metadata names chunks like {example}, so it cannot be reached"
            );
            return location.join(&key).blame(Err(Error::data(why)));
        }
        listing.files.sort();
        Ok(complete.then_some(listing))
    }
}
