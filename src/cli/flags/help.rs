//! The parts of the help that belong to no single flag.

pub(super) const EXAMPLES: &str = "\
Convert, rechunk and compute on Zarr, NetCDF and TIFF, without changing a value silently.

Examples:
  zarr-convert --info in.nc
  zarr-convert in.nc out.zarr --sel time=2021-06..2021-08,lat=35..70,lon=-10..40
  zarr-convert in.zarr out.zarr --dtype f32
  zarr-convert nir.tif red.tif ndvi.zarr --expr \"ndvi=(a-b)/(a+b)\" --dtype i16 --pack scale=1e-4
  zarr-convert era5.zarr series.zarr --chunks time=-1,lat=20,lon=20 --max-memory 2GiB
  zarr-convert 'days/*.nc' monthly.zarr --concat time --each \"mean(a, every='month')\"
  zarr-convert sst.zarr - --expr \"nanmean(sst)\"
  zarr-convert --compare in.nc out.zarr";

/// What `-h` prints after the examples.
const USUAL_FLAGS: &str = "\
Usage: zarr-convert [OPTIONS] IN... OUT

  --info, --stats         Describe IN; give each variable's count, range, mean and std
  --compare A B           Tell whether two inputs hold the same
  --sel DIM=LABELS        Take dates, degrees or names: time=2021-06, lat=30..60, band=[B04,B08]
  --select DIM=START:END  Take positions
  --concat, --append DIM  Join many inputs, such as 'days/*.nc'; add to the end of OUT
  --update DIM            Add to OUT, and replace the labels that it has
  --var, --drop GLOB      Keep or leave out variables
  --expr [NAME=]EXPR      Compute, in Python's syntax; an OUT of - prints the result
  --each EXPR             Compute on every variable: \"mean(a, axis='time', every='month')\"
  --dtype TYPE            Cast to u8, i16, f32 and so on; a value that does not fit is an error
  --chunks, --shards S    512,512 or time=-1,lat=32 or 8MiB
  --pyramid N|auto        Add lower levels, as GeoZarr for a map and as OME-Zarr for an image
  --max-memory SIZE       Bound the memory, as in 2GiB
  --overwrite, --resume   Replace OUT; go on with a run that stopped
  --dry-run               Print the plan, and write nothing

--help lists every flag.";

pub(super) const EXIT: &str =
    "Exit status: 0 done; 1 the data or a store is at fault; 2 the command is; 128+N on signal N.";

/// The text of `-h`.
pub(in crate::cli) fn short_help() -> String {
    format!("{EXAMPLES}\n\n{USUAL_FLAGS}\n")
}
