//! `to_units`: the same quantity in another unit.

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Binary;

use super::builder::Term;
use super::call::Call;
use super::compile::Compiler;
use super::diagnostic::{Locate, Stop};
use super::lineage::Lineage;
use super::operators::binary;
use super::shape::Value;
use crate::units::{Conversion, UnitFormula};

pub(super) fn convert(compiler: &mut Compiler, call: &Call) -> Result<Value, Stop> {
    let value = compiler.lower(call.required("a")?)?;
    let (units, _) = call.text("units", "degC")?.unwrap_or(("", call.span));
    converted(compiler, value, units.trim()).locate(call.span)
}

fn conversion(lineage: &Lineage, units: &str) -> Result<Conversion> {
    let Some(own) = lineage.known_units() else {
        return Err(Error::usage(match lineage.has_lost_units || lineage.operands.len() != 1 {
            true => "the units of this value are not known; convert its operands, and then compute",
            false => {
                "its input states no units; state them, as with --in-attr NAME@units=K, with no NAME@ if it has one variable"
            }
        }));
    };
    let (from, to) = (UnitFormula::parse(own), UnitFormula::parse(units));
    let Some(conversion) = from.conversion_to(&to) else {
        let as_water = |depth: &str| UnitFormula::parse(&format!("{depth} kg m-3"));
        let is_water = from.conversion_to(&as_water(units)).or(as_water(own).conversion_to(&to)).is_some();
        let water = if is_water {
            "; of water, 1 kg m-2 is 1 mm, so convert within one of those, and give --attr the other"
        } else {
            "; if its input's attribute is wrong, --in-attr NAME@units=... corrects it"
        };
        return Err(Error::usage(format!("{own:?} and {units:?} are not known to measure one quantity{water}")));
    };
    if (conversion.from, conversion.to) != (0.0, 0.0) && lineage.zero_points.is_none() {
        return Err(Error::usage(
            "it is not known whether this is a temperature or a difference of two\n\
             of a sum, convert the terms; of an input, say which with --in-attr 'NAME@units_metadata=temperature: difference', or on_scale",
        ));
    }
    Ok(conversion)
}

fn converted(compiler: &mut Compiler, value: Value, units: &str) -> Result<Value> {
    let Conversion { factor, from, to } = conversion(&value.lineage, units)?;
    let count = f64::from(value.lineage.zero_points.unwrap_or(0));
    let steps =
        [(Binary::Subtract, from * count, 0.0), (Binary::Multiply, factor, 1.0), (Binary::Add, to * count, 0.0)];
    let steps = Vec::from_iter(steps.into_iter().filter(|(_, term, neutral)| term != neutral));
    let is_blended = value.lineage.is_blended || !steps.is_empty();
    let mut value = if steps.is_empty() { value } else { compiler.as_floats(value, "to_units")? };
    let builder = &mut compiler.builder;
    if !steps.is_empty() {
        // One rounding at the end keeps 273.15 K at 0 °C as nearly as the type can.
        let (dtype, mut term) = (builder.dtype(value.term), Term::Node(builder.node(value.term, DType::Float64)?));
        for (op, number, _) in steps {
            term = binary(builder, op, term, Term::float(number))?;
        }
        value.term = Term::Node(builder.node(term, dtype)?);
    }
    Ok(Value {
        lineage: Lineage { units: Some(units.into()), has_new_units: true, is_blended, ..value.lineage },
        ..value
    })
}
