//! Refuses to write OME metadata that does not describe the arrays beside it.

use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::ome;
use crate::conventions::ome_faults::{Fault, faults, has_negative_scale};
use crate::dataset::Dataset;
use crate::store::join;

pub(super) fn check(inputs: &[Dataset], result: &Dataset) -> Result<()> {
    if result.is_array() || !result.groups.values().any(|group| ome::is_image(&group.attributes)) {
        return Ok(());
    }
    // New levels would get metadata that is valid, but that comes from a guess at the input's.
    inputs.iter().try_for_each(|input| refuse(input, |fault| !fault.is_mended_by_pyramid))?;
    let descends = |dataset: &Dataset| dataset.groups.values().any(|group| has_negative_scale(&group.attributes));
    if let Some(input) = inputs.iter().find(|input| descends(input)).filter(|_| !descends(result)) {
        let why = "its OME metadata has a negative scale, so this job would mirror the image; correct that scale";
        return Err(Error::data(format!("{why}, or copy one level, as IN/0, and convert the copy")).at(&input.location));
    }
    refuse(result, |_| true)
}

fn refuse(dataset: &Dataset, counts: impl Fn(&Fault) -> bool) -> Result<()> {
    for group in dataset.groups.values().filter(|_| !dataset.is_array()) {
        let shape = |path: &str| dataset.member(&join(&group.path, path)).map(|level| level.shape());
        let Some(Fault { what, is_mended_by_pyramid }) = faults(&group.attributes, shape).into_iter().find(&counts)
        else {
            continue;
        };
        let way =
            if is_mended_by_pyramid { "describe the image anew with --pyramid N" } else { "give one level as IN" };
        let why = format!("its OME metadata {what}; correct that, or {way}");
        return Err(Error::data(why).at(dataset.location.join(&group.path)));
    }
    Ok(())
}
