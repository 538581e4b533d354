//! `--in-nodata`: marks values as missing in inputs that do not say so themselves.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};

use crate::dataset::{Dataset, Variable};
use crate::ops::{Context, Operation, Outcome};

pub(crate) struct InNodata(pub Vec<Number>);

impl InNodata {
    /// Adds the numbers to the variable's markers. Returns a message for each number that its type cannot hold.
    fn mark(&self, variable: &mut Arc<Variable>) -> Result<Vec<String>> {
        let (mut cf, mut unfit) = (variable.numeric()?.clone(), Vec::new());
        for &number in &self.0 {
            match Scalar::nearest(cf.dtype, number) {
                Some(marker) if cf.markers().iter().any(|known| known.number().same(marker.number())) => {}
                Some(marker) if cf.validity.markers.fill.is_none() => cf.validity.markers.fill = Some(marker),
                Some(marker) => cf.validity.markers.missing.push(marker),
                None => unfit.push(format!(
                    "--in-nodata {number} is not a value of {}, the type of {}",
                    cf.dtype, variable.subject
                )),
            }
        }
        cf.validity.undeclared = cf.validity.undeclared.filter(|fill| !cf.markers().contains(fill));
        if cf.validity.markers.fill.is_some() {
            // The attribute that would declare the default fill is taken now, so it is a marker like the others.
            cf.declare_marker();
        }
        let variable = Arc::make_mut(variable);
        variable.has_new_markers = cf.validity.markers != variable.numeric()?.validity.markers;
        variable.cf = Some(cf);
        Ok(unfit)
    }
}

impl Operation for InNodata {
    /// Marks each input before joining, because the numbers are stored values, which joining may turn into physical
    /// ones.
    fn before_joining(&self, context: &mut Context, mut dataset: Dataset) -> Result<Dataset> {
        for variable in dataset.variables.values_mut().filter(|variable| variable.is_data() && variable.cf.is_some()) {
            context.warnings.extend(self.mark(variable)?);
        }
        Ok(dataset)
    }

    fn apply(&self, context: &mut Context, mut datasets: Vec<Dataset>) -> Result<Outcome> {
        let count = datasets.len();
        for dataset in &mut datasets {
            let input = dataset.location.to_string();
            for variable in dataset.variables.values_mut().filter(|variable| variable.is_data()) {
                // Only joined inputs have new markers by now, and they were marked before.
                let unfit = if variable.has_new_markers { Vec::new() } else { self.mark(variable)? };
                let subject = &variable.subject;
                for why in unfit {
                    // Among several arrays, the number may be meant for another array.
                    if count == 1 && **subject == input {
                        return Err(Error::usage(why));
                    }
                    context.warn(why);
                }
            }
        }
        Ok(Outcome::Ready(datasets))
    }
}
