//! Masks that only some inputs have. An input without one is all valid.

use std::collections::HashMap;
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::{Concatenation, JoinMode};
use crate::conventions::masks;
use crate::dataset::{Dataset, Dimension, Provenance, Variable};
use crate::ops::Context;

/// The mask that an input gives a variable: its name there, and the index of its reference.
#[derive(Clone, PartialEq)]
pub(super) struct MaskLink {
    pub name: String,
    pub place: usize,
}

impl Concatenation<'_> {
    /// The mask of each joined variable that has one, by the index of the variable's reference. Fails if it would hide
    /// values of an input that does not ask for that.
    pub(super) fn mask_links(&self) -> Result<HashMap<usize, MaskLink>> {
        let mut links = HashMap::new();
        for place in 0..self.references.len() {
            let all = || self.inputs.iter().filter_map(|input| Some((input, input.kept.get(&place)?.mask.as_ref())));
            let Some((masked, link)) = all().find_map(|(input, link)| Some((input, link?))) else { continue };
            let mask = &self.references[link.place].variable;
            let has_part_for_each = self.modes[link.place] == JoinMode::Large
                && (self.axes.dimension.is_none() || self.axes.axis_in(mask).is_some());
            let misfit = all().find(|(input, own)| match own {
                Some(own) => *own != link,
                None => !has_part_for_each || input.kept.contains_key(&link.place),
            });
            if let Some((other, _)) = misfit {
                let why = format!(
                    "{} has the mask {:?}, which is not that of {}",
                    masked.location, link.name, other.location
                );
                return Err(Error::data(format!(
                    "{why}; first turn what masks hide into missing values, with --each a --dtype f32"
                )));
            }
            links.insert(place, link.clone());
        }
        Ok(links)
    }
}

/// Gives a result a mask that hides nothing, wherever only the store that it is appended to has one.
pub(crate) fn match_masks(context: &mut Context, store: &Dataset, result: &mut Dataset) -> Result<()> {
    for (path, old) in store.members() {
        let Some(new) = result.variables.get(path).cloned() else { continue };
        match (store.mask(path), result.mask(path)) {
            (None, Some(_)) => {
                let why = format!("{} has a mask, and {} has no place for one", new.subject, old.subject);
                return Err(Error::data(format!("{why}; write a new store with --concat")));
            }
            (Some((name, mask)), None) => {
                let Some(place) = store.resolve(path, name).filter(|place| !result.variables.contains_key(place))
                else {
                    continue;
                };
                let fitted = |dim: &Dimension| {
                    let own = new.dims.iter().find(|own| own.name == dim.name);
                    Dimension { len: own.map_or(dim.len, |own| own.len), ..dim.clone() }
                };
                let valid = context.graph.constant(masks::valid_code(mask)?);
                let (node, dims) = (context.graph.node(valid).clone(), mask.dims.iter().map(fitted).collect());
                let subject = result.location.join(name).to_string().into();
                let clear = Variable { node, dims, subject, provenance: Provenance::Converted, ..mask.clone() };
                result.variables.insert(place, Arc::new(clear));
            }
            _ => {}
        }
    }
    Ok(())
}
