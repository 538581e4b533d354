//! An `--expr` with no name on one OME image gives an image, as `--each` does, if its result can be one.

use std::sync::Arc;

use zarr_convert_kernels::error::Result;

use super::{EACH_NAME, bind};
use crate::conventions::{extract, ome, ome_axes};
use crate::dataset::{ARRAY, Binding, Dataset, VariablePath};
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

    /// Whether the expressions use the image at full size, and name the input's other arrays, as `--each` would. An
    /// input after the first `inputs` is that array too.
    fn is_subject_of(&self, uses: &[bind::Use], inputs: usize) -> bool {
        let is_subject = |used: &bind::Use| {
            used.input >= inputs
                || (used.input == self.input && used.path == *self.full && (used.is_band || used.name == EACH_NAME))
        };
        let is_other_operand = |used: &bind::Use| {
            used.input != self.input
                || (!self.dataset.variables[&used.path].is_data()
                    && self.dataset.resolve(self.full, used.name).as_ref() == Some(&used.path))
        };
        uses.iter().any(is_subject) && uses.iter().all(|used| is_subject(used) || is_other_operand(used))
    }

    /// The array at full size under the name that `--each` gives it, if the expressions name one of its channels.
    fn for_channel_names(&self, expressions: &[Expression]) -> Result<Option<Dataset>> {
        let channels =
            Vec::from_iter(self.dataset.variables[self.full].dims.iter().flat_map(|dim| &dim.axis.labels[..]));
        if !expressions.iter().flat_map(Expression::names).any(|name| channels.iter().any(|channel| *channel == name)) {
            return Ok(None);
        }
        let binding = Some(Binding { name: EACH_NAME.to_owned(), subscript: None, is_band: false });
        Ok(Some(Dataset { binding, ..extract(self.dataset, self.full)? }))
    }
}

impl ImageOrArrays {
    /// The image, if its metadata and the other inputs let the result be one.
    fn candidate<'a>(&self, datasets: &'a [Dataset]) -> Option<InputImage<'a>> {
        let image = InputImage::only_one_of(datasets)?;
        let is_name_taken = datasets.iter().flat_map(|input| &input.binding).any(|binding| binding.name == EACH_NAME);
        (!is_name_taken && ome::can_follow(&image.dataset.groups.get("")?.attributes, self.selects)).then_some(image)
    }
}

impl Operation for ImageOrArrays {
    fn before_joining(&self, context: &mut Context, dataset: Dataset) -> Result<Dataset> {
        self.arrays.iter().try_fold(dataset, |dataset, operation| operation.before_joining(context, dataset))
    }

    fn apply(&self, context: &mut Context, datasets: Vec<Dataset>) -> Result<Outcome> {
        let Some(image) = self.candidate(&datasets) else { return apply_all(&self.arrays, context, datasets) };
        let (warnings, sources, mut inputs) = (context.warnings.clone(), context.sources.len(), datasets.clone());
        // Among several inputs, a channel's name is known only as that of the subject of `--each`.
        if datasets.len() > 1 {
            inputs.extend(image.for_channel_names(&self.expressions)?);
        }
        // A trial as a plain array shows which dimensions the result has.
        let trial = apply_all(&self.arrays, context, inputs.clone())?;
        let Outcome::Ready(results) = &trial else { return Ok(trial) };
        let (uses, root) = (bind::uses(&context.sources, &inputs, &self.expressions)?, &image.dataset.groups[""]);
        let array = results.first().and_then(|result| result.variables.get(ARRAY));
        if !image.is_subject_of(&uses, datasets.len())
            || !array.is_some_and(|array| ome_axes::are_image_dimensions(&root.attributes, &array.dims))
        {
            return Ok(trial);
        }
        context.warnings = warnings;
        context.sources.truncate(sources);
        apply_all(&self.image, context, datasets)
    }
}
