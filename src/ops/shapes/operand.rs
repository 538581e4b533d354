//! `-i NAME=SHAPES[PROPERTY]`: polygons as an array on the grid of the other operands.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::extract;
use crate::dataset::{Binding, Dataset};
use crate::ops::regrid::locate::{Locator, NO_MAP};
use crate::ops::regrid::plane::plane_operand;
use crate::ops::{Context, Operation, Outcome};
use crate::shapes::Features;
use crate::source::Burned;
use crate::store::split;

pub(crate) struct ShapeOperands {
    pub named: Vec<(String, Arc<Features>)>,
    /// The names in the expressions and in `--var`. The first that is a map's decides the grid.
    pub used: Vec<String>,
}

impl Operation for ShapeOperands {
    fn apply(&self, context: &mut Context, mut inputs: Vec<Dataset>) -> Result<Outcome> {
        let (locator, mut maps) = (Locator::default(), Vec::new());
        for input in &inputs {
            let (is_main, given) = (input.main_data_test(), input.binding.as_ref().map(|own| own.name.as_str()));
            for (path, located) in locator.maps(&context.sources, input) {
                let variable = &input.variables[&path];
                let place = self.used.iter().position(|name| split(name).1 == split(&path).1 || given == Some(name));
                // An input without a name stands for `a`, or for its bands.
                let rank = (variable.is_overview(), given.is_some(), place.unwrap_or(usize::MAX), !is_main(variable));
                maps.push((rank, input, path, located));
            }
        }
        let (_, input, path, located) = maps
            .into_iter()
            .min_by_key(|(rank, ..)| *rank)
            .ok_or_else(|| Error::usage(NO_MAP.lines().next().unwrap_or_default()))?;
        let (model, located) = (extract(input, &path)?, located?);
        for (name, features) in &self.named {
            let source = |chunks| Arc::new(Burned::new(features.clone(), located.grid.clone(), chunks)) as _;
            let binding = Some(Binding { name: name.clone(), subscript: None, is_band: false });
            inputs.push(Dataset {
                binding,
                ..plane_operand(context, (model.clone(), &located), source, &features.file)?
            });
            context.warnings.extend(features.warning.clone());
            context.features.insert(name.clone(), (features.clone(), located.grid.clone()));
        }
        Ok(Outcome::Ready(inputs))
    }
}
