//! `--preview`: draws the sample that a job has taken of its result.

mod draw;

use std::path::Path;

use zarr_convert_kernels::error::{Error, Result};

use self::draw::{MOST_COLUMNS, MOST_ROWS, Picture};
use crate::report::Sample;

/// The most elements along either side of a sample, so that it fits the picture either way round.
pub(super) const SAMPLE_SIDE: u64 = if MOST_ROWS < MOST_COLUMNS { MOST_ROWS } else { MOST_COLUMNS } as u64;

pub(super) fn check_path(file: &Path) -> Result<()> {
    if !file.extension().is_some_and(|end| end.eq_ignore_ascii_case("png")) || crate::store::is_url(file) {
        return Err(Error::usage("--preview takes the path of a local file that ends in .png"));
    }
    Ok(())
}

/// Draws `sample` to `file`. An expression, if there is one, replaces the sample's own title.
pub(super) fn write(file: &Path, sample: Sample, expression: Option<&String>) -> Result<()> {
    let picture = Picture {
        values: sample.values,
        columns: sample.columns,
        channels: sample.channels,
        title: expression.cloned().unwrap_or(sample.title),
    };
    let write = || {
        file.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        std::fs::write(file, picture.png()?)
    };
    write().map_err(|error| Error::from(error).at(file.display()))
}
