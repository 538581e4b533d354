//! Checks the objects of an unfinished output against its journal.

use std::collections::HashMap;
use std::sync::Arc;

use zarr_convert_kernels::error::Result;

use super::journal::Arrays;
use crate::plan::Output;
use crate::store::{Depth, Location, WORK_DIR_SUFFIX, ancestors, relative, split};

/// Removes from `data` all that the journal does not vouch for. Returns an output whose objects are not all there at
/// their recorded size.
pub(super) fn audit(data: &Location, outputs: &[Arc<Output>], arrays: &Arrays) -> Result<Option<String>> {
    let mut found: HashMap<&str, _> = outputs.iter().map(|output| (output.path.as_str(), (output, 0, 0))).collect();
    let mut strays = Vec::new();
    data.list(Depth::AllWithStamps, |entry| {
        if entry.is_folder || relative(entry.key, WORK_DIR_SUFFIX).is_some() {
            return Ok(true);
        }
        let owner = ancestors(split(entry.key).0).find(|folder| found.contains_key(folder));
        let vouched = owner.and_then(|path| {
            let (output, count, bytes) = found.get_mut(path)?;
            let object = output.array.object_at(relative(entry.key, path)?)?;
            arrays.get(path)?.written.contains(object).then(|| {
                *count += 1;
                *bytes += entry.stamp.map_or(0, |stamp| stamp.size);
            })
        });
        strays.extend(vouched.is_none().then(|| entry.key.to_owned()));
        Ok(true)
    })?;
    data.remove_each(&strays)?;
    let is_whole = |path: &str| {
        found
            .get(path)
            .is_some_and(|(_, count, bytes)| (*count, *bytes) == (arrays[path].written.len(), arrays[path].bytes))
    };
    Ok(arrays.keys().find(|path| !is_whole(path)).map(|path| data.join(path).to_string()))
}
