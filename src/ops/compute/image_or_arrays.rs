//! An `--expr` with no name on one OME image gives an image, as `--each` does, if its result can be one.

use zarr_convert_kernels::error::Result;

use crate::dataset::Dataset;
use crate::ops::{Context, Operation};

pub(crate) struct ImageOrArrays {
    pub image: Vec<Box<dyn Operation>>,
    pub arrays: Vec<Box<dyn Operation>>,
}

fn apply_all(operations: &[Box<dyn Operation>], context: &mut Context, datasets: Vec<Dataset>) -> Result<Vec<Dataset>> {
    operations.iter().try_fold(datasets, |datasets, operation| operation.apply(context, datasets))
}

fn is_one_image(datasets: &[Dataset]) -> bool {
    let [dataset] = Vec::from_iter(datasets.iter().filter(|dataset| dataset.binding.is_none()))[..] else {
        return false;
    };
    let mut images =
        dataset.data_variables().map(|(_, variable)| variable.level.as_ref().map(|level| &level.image[..]));
    !dataset.is_array() && images.next() == Some(Some("")) && images.all(|image| image == Some(""))
}

impl Operation for ImageOrArrays {
    fn before_joining(&self, context: &mut Context, dataset: Dataset) -> Result<Dataset> {
        self.arrays.iter().try_fold(dataset, |dataset, operation| operation.before_joining(context, dataset))
    }

    fn apply(&self, context: &mut Context, datasets: Vec<Dataset>) -> Result<Vec<Dataset>> {
        if is_one_image(&datasets) {
            let warnings = context.warnings.clone();
            let image = apply_all(&self.image, context, datasets.clone());
            if image.is_ok() || context.scans.is_waiting() {
                return image;
            }
            // The result is no image, or the expression has a mistake that the other way reports too.
            (context.warnings, context.computes_apart) = (warnings, false);
        }
        apply_all(&self.arrays, context, datasets)
    }
}
