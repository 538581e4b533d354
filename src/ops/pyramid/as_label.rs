//! `--as-label`: the result of `--each` becomes a label image of each image, and the images stay as they are.

use std::collections::HashSet;
use std::sync::Arc;

use zarr_convert_kernels::dtype::Number;
use zarr_convert_kernels::error::{Error, Result};

use super::{LabelledImage, as_images, has_images, image, old_levels, plate};
use crate::conventions::{cf, ome};
use crate::dataset::{CfEncoding, Dataset, Provenance};
use crate::expr::{nodes, split_nullable};
use crate::ops::{Context, Operation, Outcome, apply_all};
use crate::store::{ancestors, join};
use crate::zarr::Group;

pub(crate) struct AsLabel {
    pub name: String,
    /// The operations that compute the labels from the images, and encode them.
    pub operations: Vec<Box<dyn Operation>>,
}

/// Makes missing labels 0 before they are encoded, as viewers would show a marker as one more object.
pub(crate) struct MissingAsBackground;

impl Operation for MissingAsBackground {
    fn apply(&self, context: &mut Context, mut datasets: Vec<Dataset>) -> Result<Outcome> {
        let (graph, variables) = (&mut context.graph, datasets.iter_mut().flat_map(|own| own.variables.values_mut()));
        for labels in variables.filter(|own| own.is_data() && own.provenance == Provenance::Computed).map(Arc::make_mut)
        {
            let (node, is_nullable) = (graph.add(labels.node.clone()), labels.numeric()?.validity.is_nullable);
            let (values, missing) = match split_nullable(graph, node).filter(|_| is_nullable) {
                Some(parts) => parts,
                None if graph.dtype(node).has_nan() => (node, nodes::is_nan(graph, node)?),
                None => continue,
            };
            let (dtype, background) = (graph.dtype(values), graph.number(graph.dtype(values), Number::Int(0))?);
            let filled = nodes::select(graph, missing, background, values)?;
            (labels.node, labels.is_masked) = (graph.node(filled).clone(), false);
            cf::replace_encoding(labels, Some(CfEncoding::plain(dtype, None)));
        }
        Ok(Outcome::Ready(datasets))
    }
}

impl Operation for AsLabel {
    fn apply(&self, context: &mut Context, datasets: Vec<Dataset>) -> Result<Outcome> {
        let (named, own): (Vec<_>, Vec<_>) = datasets.into_iter().partition(|input| input.binding.is_some());
        let Ok([mut images]) = <[Dataset; 1]>::try_from(own) else {
            return Err(Error::usage("--as-label takes one IN; name other operands with -i"));
        };
        if !has_images(&images) {
            images = as_images(context, images)?;
            image::add_levels(context, &mut images, None, None)?;
        }
        let mut full = images.clone();
        old_levels::drop_image_levels(&mut full, false)?;
        context.makes_labels = true;
        let outcome = apply_all(&self.operations, context, [full.clone()].into_iter().chain(named).collect());
        context.makes_labels = false;
        let computed = match outcome? {
            Outcome::Ready(mut computed) => computed.swap_remove(0),
            Outcome::Needs { scans, .. } => return Ok(Outcome::Needs { scans, draft: None }),
        };
        let mut labels = Vec::new();
        for (path, result) in computed.data_variables().filter(|(_, own)| own.provenance == Provenance::Computed) {
            let old = full.variables.get(path).and_then(|own| Some((own, full.groups.get(own.full_image_path()?)?)));
            let (old, group) =
                old.ok_or_else(|| Error::usage("--as-label labels images, and this is none").at(&result.subject))?;
            let image = LabelledImage { group: (**group).clone(), full: old.clone() };
            let label =
                image.of_result(context, &images, (**result).clone(), None).map_err(|error| error.at(&old.subject))?;
            labels.push((join(&group.path, ome::LABELS), label));
        }
        let replaced = HashSet::<_>::from_iter(labels.iter().map(|(folder, _)| join(folder, &self.name)));
        let is_kept = |path: &str| !ancestors(path).any(|folder| replaced.contains(folder));
        images.variables.retain(|path, _| is_kept(path));
        images.groups.retain(|path, _| is_kept(path));
        images.files.retain(|path| is_kept(path));
        for (folder, label) in labels {
            let empty = Group {
                path: folder.clone(),
                format: images.format,
                attributes: Default::default(),
                is_consolidated: false,
            };
            ome::list_label(Arc::make_mut(images.groups.entry(folder.clone()).or_insert(Arc::new(empty))), &self.name);
            plate::graft(&mut images, &join(&folder, &self.name), label);
        }
        Ok(Outcome::Ready(vec![images]))
    }
}
