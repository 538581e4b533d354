//! A result that is written under an image's `labels`, as a label image with that image's levels.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Kind};
use zarr_convert_kernels::error::{Error, Result};

use super::old_levels;
use crate::dataset::pyramid::ImageLevel;
use crate::dataset::{CfEncoding, Dataset, Dimension, Provenance, Role, Variable, VariablePath};
use crate::ops::Context;
use crate::source::{self, Sources};
use crate::zarr::{Document, Group, ParentGroup};

#[derive(Clone)]
pub(crate) struct LabelledImage {
    pub(super) group: Group,
    /// The image's level 0, which records how the lower levels shrink each dimension.
    pub(super) full: Arc<Variable>,
}

impl LabelledImage {
    pub fn open(parent: &ParentGroup) -> Result<Self> {
        let top = Document::read(&parent.location)?.ok_or_else(|| Error::data("not found").at(&parent.location))?;
        let mut image = source::open_group(&mut Sources::new(), parent.location.clone(), top, &[])?;
        old_levels::drop_image_levels(&mut image, false)?;
        let full =
            image.variables.values().find(|variable| variable.level_zero().is_some_and(|level| level.image.is_empty()));
        let full =
            full.cloned().ok_or_else(|| Error::data("the image has no level 0 to label").at(&parent.location))?;
        Ok(Self { group: parent.group.clone(), full })
    }

    /// A dataset of one image whose levels are still to be made.
    pub(super) fn label_image(
        &self,
        context: &mut Context,
        dataset: &Dataset,
        has_own_levels: bool,
    ) -> Result<Dataset> {
        if has_own_levels {
            return Err(Error::usage("a label image gets the levels of its image, so it takes no --pyramid"));
        }
        let is_main = |variable: &&Arc<Variable>| {
            variable.pyramid.as_ref().is_none_or(|level| level.is_level_zero || dataset.is_array())
        };
        let mut main = Vec::from_iter(dataset.data_variables().map(|(_, variable)| variable).filter(is_main));
        let is_copy = main.is_empty();
        main.extend(dataset.variables.values().filter(|variable| is_copy && variable.level_zero().is_some()));
        let [own] = main[..] else {
            return Err(Error::usage(format!("a label image is one array, and the result has {}", main.len())));
        };
        self.of_result(context, dataset, (**own).clone(), dataset.groups.get("").filter(|_| is_copy))
    }

    /// A dataset of `own` as this image's label image. `copied` is its group, if it is one already.
    pub(super) fn of_result(
        &self,
        context: &mut Context,
        dataset: &Dataset,
        mut own: Variable,
        copied: Option<&Arc<Group>>,
    ) -> Result<Dataset> {
        to_integers(context, &mut own)?;
        own.dims = self.match_dimensions(&own.dims)?;
        own.pyramid = Some(ImageLevel {
            old_levels: self.full.level_zero().and_then(|level| level.old_levels),
            ..ImageLevel::new(String::new(), true)
        });
        own.role = Role::Classes;
        // A label image that is copied keeps its colours. Any other result takes only its axes from the image.
        let mut group = copied.map_or_else(|| self.group.clone(), |own| (**own).clone());
        if copied.is_none() {
            crate::conventions::ome::keep_only_levels(&mut group.attributes);
        }
        let mut label = Dataset::new(dataset.location.clone(), dataset.format);
        label.groups.insert(String::new(), Arc::new(Group { path: String::new(), is_consolidated: false, ..group }));
        label.variables.insert(VariablePath::member("0"), Arc::new(own));
        Ok(label)
    }

    /// The image's own dimensions in place of `dims`, which match them by name, or without names from the last.
    fn match_dimensions(&self, dims: &[Dimension]) -> Result<Vec<Dimension>> {
        let theirs = &self.full.dims;
        let place = |(axis, dim): (usize, &Dimension)| {
            let found = match &dim.name {
                Some(_) => theirs.iter().find(|theirs| theirs.name == dim.name),
                None => theirs.get((theirs.len() + axis).checked_sub(dims.len())?),
            };
            let found = found.filter(|found| found.len == dim.len || dim.len == 1)?;
            Some(Dimension { len: dim.len, chunk: dim.chunk, object: dim.object, ..found.clone() })
        };
        dims.iter().enumerate().map(place).collect::<Option<_>>().ok_or_else(|| {
            let shown = |dims: &[Dimension]| {
                Vec::from_iter(dims.iter().map(|dim| {
                    format!("{}{}", dim.name.as_ref().map_or(String::new(), |name| format!("{name}: ")), dim.len)
                }))
                .join(", ")
            };
            Error::usage(format!(
                "a label image has the grid of its image, ({}), and the result has ({})",
                shown(theirs),
                shown(dims)
            ))
        })
    }
}

/// OME allows only integers in a label image, so booleans become 0 and 1.
pub(super) fn to_integers(context: &mut Context, labels: &mut Variable) -> Result<()> {
    let dtype = labels.numeric()?.dtype;
    if dtype == DType::Bool {
        let flags = context.graph.add(labels.node.clone());
        let numbers = context.graph.convert(flags, DType::UInt8);
        (labels.node, labels.cf) = (context.graph.node(numbers).clone(), Some(CfEncoding::plain(DType::UInt8, None)));
        labels.provenance =
            if labels.provenance == Provenance::Stored { Provenance::Converted } else { labels.provenance };
    } else if dtype.kind() != Kind::Integer || dtype.bits() < 8 {
        return Err(Error::usage(format!(
            "a label image holds integers, and the result is {dtype}; add --dtype u8, u16 or u32"
        )));
    }
    Ok(())
}
