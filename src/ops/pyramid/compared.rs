//! What `--compare` takes of a pyramid when the other side has other levels, or none.

use zarr_convert_kernels::error::Result;

use super::{DropLevels, Levels, has_images, image};
use crate::conventions::{extract, geo, multiscales};
use crate::dataset::Dataset;
use crate::ops::{Context, applied};

/// Both sides at their full levels, unless they have the same arrays. Beside an array, a side of one image is that array.
pub(crate) fn comparable(context: &mut Context, mut sides: [Dataset; 2]) -> Result<[Dataset; 2]> {
    let [one, other] = &sides;
    let are_alike = one.variables.len() == other.variables.len()
        && one.variables.keys().all(|path| other.variables.contains_key(path));
    let has_array = sides.iter().any(Dataset::is_array);
    let has_map_pyramid = sides
        .iter()
        .any(|side| side.groups.get("").is_some_and(|root| !multiscales::levels(&root.attributes).is_empty()));
    for side in sides.iter_mut().filter(|side| !are_alike && !side.is_array()) {
        let (mut full, was_image) =
            (applied(&DropLevels { with_labels: true, with_maps: true }, context, side.clone())?, has_images(side));
        image::add_levels(context, &mut full, Some(Levels::Count(1)), None)?;
        let is_pyramid = was_image || full.variables.len() < side.variables.len();
        if has_map_pyramid {
            geo::drop_restated(&mut full);
        }
        *side = match Vec::from_iter(full.data_variables())[..] {
            [(path, _)] if has_array && is_pyramid => extract(&full, path)?,
            _ => full,
        };
    }
    Ok(sides)
}
