//! An `--expr` with no name on one OME image gives an image, as `--each` does, if its result can be one.

use std::sync::Arc;

use zarr_convert_kernels::error::Result;

use super::{EACH_NAME, bind};
use crate::conventions::{ome, ome_axes};
use crate::dataset::{ARRAY, Dataset, VariablePath};
use crate::expr::Expression;
use crate::ops::{Context, Operation, Outcome, apply_all};

/// Two lists of operations for one job: one gives an OME image, and the other plain arrays.
pub(crate) struct ImageOrArrays {
    pub image: Vec<Box<dyn Operation>>,
    pub arrays: Vec<Box<dyn Operation>>,
    pub expressions: Arc<[Expression]>,
    /// True if the job has `--select` or `--sel`.
    pub selects: bool,
}

/// An input that is one image.
struct InputImage<'a> {
    /// The image's index among the inputs.
    input: usize,
    dataset: &'a Dataset,
    /// The path of the image's array at full size.
    full: &'a VariablePath,
}

impl<'a> InputImage<'a> {
    fn only_one_of(datasets: &'a [Dataset]) -> Option<Self> {
        let mut own = datasets.iter().enumerate().filter(|(_, dataset)| dataset.binding.is_none());
        let (input, dataset) = own.next().filter(|(_, dataset)| own.next().is_none() && !dataset.is_array())?;
        let is_of_root = |path: Option<&str>| path == Some("");
        let is_one_image = dataset.data_variables().all(|(_, variable)| is_of_root(variable.image_path()));
        let (full, _) = dataset.data_variables().find(|(_, variable)| variable.full_image_path().is_some())?;
        is_one_image.then_some(Self { input, dataset, full })
    }

    /// Whether the expressions use the image at full size, and name the input's other arrays as `--each` would.
    fn is_subject_of(&self, uses: &[bind::Use]) -> bool {
        let own = || uses.iter().filter(|used| used.input == self.input);
        let suits = |used: &bind::Use| match self.dataset.variables[&used.path].is_data() {
            true => used.path == *self.full,
            false => self.dataset.resolve(self.full, used.name).as_ref() == Some(&used.path),
        };
        own().any(|used| used.path == *self.full) && own().all(suits)
    }
}

impl ImageOrArrays {
    /// The image, if all that is known before the expressions are compiled lets the result be one.
    fn candidate<'a>(&self, context: &Context, datasets: &'a [Dataset]) -> Result<Option<InputImage<'a>>> {
        let Some(image) = InputImage::only_one_of(datasets) else { return Ok(None) };
        let is_name_taken = datasets.iter().flat_map(|input| &input.binding).any(|binding| binding.name == EACH_NAME);
        let can_follow =
            image.dataset.groups.get("").is_some_and(|root| ome::can_follow(&root.attributes, self.selects));
        let uses = bind::uses(&context.sources, datasets, &self.expressions, "OUT")?;
        Ok((!is_name_taken && can_follow && image.is_subject_of(&uses)).then_some(image))
    }
}

impl Operation for ImageOrArrays {
    fn before_joining(&self, context: &mut Context, dataset: Dataset) -> Result<Dataset> {
        self.arrays.iter().try_fold(dataset, |dataset, operation| operation.before_joining(context, dataset))
    }

    fn apply(&self, context: &mut Context, datasets: Vec<Dataset>) -> Result<Outcome> {
        let (warnings, sources) = (context.warnings.clone(), context.sources.len());
        // The result as a plain array shows which dimensions it has.
        let outcome = apply_all(&self.arrays, context, datasets.clone())?;
        let (Outcome::Ready(results), Some(image)) = (&outcome, self.candidate(context, &datasets)?) else {
            return Ok(outcome);
        };
        let array = results.first().and_then(|result| result.variables.get(ARRAY));
        if !array.is_some_and(|array| ome_axes::are_image_dimensions(&image.dataset.groups[""].attributes, &array.dims))
        {
            return Ok(outcome);
        }
        context.warnings = warnings;
        context.sources.truncate(sources);
        apply_all(&self.image, context, datasets)
    }
}
