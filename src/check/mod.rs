//! The check that every result passes before it is planned: whether it can be true where it is going.

mod ome;
mod parent_groups;
mod pyramid;

use zarr_convert_kernels::error::{Error, Result};

pub(crate) use self::pyramid::check_growth;
use crate::commit::Destination;
use crate::dataset::Dataset;
use crate::ops::{Context, check_transforms};
use crate::output::Layout;

/// Refuses a result that its destination cannot hold truthfully. `destination` is `None` if the result is printed.
pub(crate) fn check(
    context: &mut Context,
    (inputs, result): (&[Dataset], &Dataset),
    layout: &Layout,
    destination: Option<&Destination>,
) -> Result<()> {
    if result.is_converted_group() && destination.is_none() {
        return Err(Error::usage("- prints one array: give an array as IN, or name one with --expr"));
    }
    layout.check(inputs, result, result.is_converted_group())?;
    let Some(destination) = destination else { return Ok(()) };
    if let (Some(of_group), Some(asked)) = (destination.format(), layout.format)
        && of_group != asked
    {
        return Err(Error::usage(match destination.is_versioned {
            true => "Icechunk holds only Zarr v3",
            false => "the output is inside a group of the other Zarr format, where no reader would find it",
        }));
    }
    ome::check(inputs, result)?;
    check_transforms(&context.sources, result)?;
    parent_groups::check(context, result, &destination.parents)
}

/// Refuses a result that no file can hold truthfully. Each format has its own limits too.
pub(crate) fn check_for_file(
    context: &Context,
    (inputs, result): (&[Dataset], &Dataset),
    layout: &Layout,
) -> Result<()> {
    layout.check(inputs, result, false)?;
    check_transforms(&context.sources, result)
}
