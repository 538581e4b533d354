//! From `OUT` and `--format` to an output of files, refusing the flags that only Zarr takes.

use std::path::Path;

use zarr_convert_kernels::error::{Error, Result};

use super::flags::Flags;
use super::operations;
use crate::job::FileOutput;
use crate::ops::export::Missing;
use crate::output::{FileFlags, NamePattern, file_format};

/// `None` if the result is stored as Zarr, or printed as JSON. `out` is `None` for `-`.
pub(super) fn files(flags: &Flags, out: Option<&Path>) -> Result<Option<FileOutput>> {
    let pattern = out.map(NamePattern::parse).transpose()?.flatten();
    let format = file_format(out, flags.format.as_deref())?;
    if out.is_none() && flags.format.is_some() && format.is_none_or(|format| format.flag != "csv") {
        return Err(Error::usage("- prints JSON, or CSV with --format csv; any other format needs a name as OUT"));
    }
    let Some(format) = format else {
        return match pattern {
            Some(_) => {
                Err(Error::usage("a {field} in OUT needs a format of one file: .nc, .tif, .ome.tif, .npy or .csv"))
            }
            None => Ok(None),
        };
    };
    let for_zarr = [
        ("--update", flags.update.is_some(), "update a Zarr store and convert that, or join all with --concat"),
        ("--append", flags.append.is_some(), "append to a Zarr store and convert that, or join all with --concat"),
        ("--shards", flags.shards.is_some(), "leave it out"),
        ("--zarr-format", flags.zarr_format.is_some(), "leave it out"),
        ("--fill-value", flags.fill_value.is_some(), "--nodata sets the marker"),
    ];
    if let Some((flag, _, way)) = for_zarr.into_iter().find(|(_, is_given, _)| *is_given) {
        return Err(Error::usage(format!("{flag} is for Zarr, and OUT is {}; {way}", format.name)));
    }
    if out.is_none() && flags.json && !flags.dry_run {
        return Err(Error::usage("--format csv and --json would both print to stdout; give a file as OUT"));
    }
    let missing = match () {
        () if flags.raw && !flags.computes() => Missing::Stored,
        () if flags.nodata.is_some() => Missing::Marked { is_typed: flags.dtype.is_some() },
        () if flags.dtype.is_some() => Missing::Typed,
        () => Missing::Decoded,
    };
    Ok(Some(FileOutput { format, pattern, flags: FileFlags { pyramid: operations::pyramid(flags)?, missing } }))
}
