//! Finds the GRIB files that are read as one input, whose fields are then sorted all at once.

use std::path::{Path, PathBuf};

use zarr_convert_kernels::error::Result;

use super::grib::is_index_name;
use crate::store::{Depth, Location, is_stray, is_url, split};

/// A folder that shows no GRIB file among this many entries is not searched further.
const MOST_OTHER_ENTRIES: usize = 10_000;

/// The endings of files that lie beside GRIB files and are named after them.
#[rustfmt::skip]
const OTHER_ENDINGS: [&str; 12] =
    [".md5", ".sha1", ".sha256", ".sha512", ".txt", ".log", ".inv", ".ctl", ".json", ".xml", ".nc", ".tif"];

/// The files below `folder` that are named like GRIB, and a warning about any others. `typed` is the folder's path.
pub(super) fn in_folder(folder: &Location, typed: &Path) -> Result<(Vec<PathBuf>, Option<String>)> {
    let (mut keys, mut others, mut seen) = (Vec::new(), Vec::new(), 0);
    folder.list(Depth::All, |entry| {
        let name = split(entry.key).1.to_lowercase();
        let is_hidden = entry.key.split('/').any(|part| part.starts_with('.')) || is_stray(entry.key);
        if !entry.is_folder && !is_hidden && !is_index_name(&name) {
            match (name.contains("grb") || name.contains("grib"))
                && !OTHER_ENDINGS.iter().any(|end| name.ends_with(end))
            {
                true => keys.push(entry.key.to_owned()),
                false if others.len() < 3 => others.push(entry.key.to_owned()),
                false => {}
            }
        }
        seen += 1;
        Ok(!keys.is_empty() || seen < MOST_OTHER_ENTRIES)
    })?;
    keys.sort();
    let text = typed.to_string_lossy();
    let (start, query) = text.split_at(text.find('?').filter(|_| is_url(typed)).unwrap_or(text.len()));
    let path = |key: &String| PathBuf::from(format!("{}/{key}{query}", start.trim_end_matches('/')));
    let warning = (!others.is_empty())
        .then(|| format!("{folder}: files that are not named like GRIB are left out, such as {}", others.join(", ")));
    Ok((keys.iter().map(path).collect(), warning))
}
