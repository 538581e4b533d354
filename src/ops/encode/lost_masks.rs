//! An array that is written alone leaves its mask behind, so what the mask hides is marked in the array itself.

use std::sync::Arc;

use zarr_convert_kernels::dtype::Scalar;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Event, Fault, Op};

use super::decode;
use crate::conventions::roles;
use crate::dataset::{ARRAY, Dataset, Provenance};
use crate::ops::{Context, Operation, Outcome};

pub(crate) struct ApplyLostMasks;

impl Operation for ApplyLostMasks {
    fn apply(&self, context: &mut Context, mut datasets: Vec<Dataset>) -> Result<Outcome> {
        for dataset in &mut datasets {
            let Some((name, mask)) = dataset.mask(ARRAY) else { continue };
            let (graph, name, mut array) = (&mut context.graph, name.to_owned(), (*dataset.variables[ARRAY]).clone());
            let Some(hidden) = decode::hidden_by(graph, &array, Some(mask))? else { continue };
            let (values, mut cf) = (graph.add(array.node.clone()), array.numeric()?.clone());
            if cf.markers().is_empty() {
                cf.validity.undeclared = cf.validity.undeclared.or(Scalar::nan(cf.dtype));
            }
            let node = match cf.masking().markers().first() {
                Some(&marker) => {
                    let marker = graph.constant(marker);
                    graph.apply(Op::Select(cf.dtype), &[hidden, marker, values])
                }
                None => graph.note(Event::Fault(Fault::NoMarker), hidden, values),
            };
            array.attributes.shift_remove(crate::conventions::cf::UNSIGNED);
            (array.node, array.cf, array.provenance) = (graph.node(node).clone(), Some(cf), Provenance::Converted);
            let mut array = Arc::new(array);
            roles::drop_links(&mut array, |linked| linked == name);
            dataset.variables.insert(crate::dataset::VariablePath::Array, array);
        }
        Ok(Outcome::Ready(datasets))
    }
}
