//! The functions that are neither reductions nor plain arithmetic, each with its parameters.

use super::call::Call;
use super::compile::Compiler;
use super::diagnostic::{Stop, TextSpan};
use super::parse::Argument;
use super::shape::Value;
use super::{along, filling, interp, neighbours, reclassify, to_units};

type Lowering = fn(&mut Compiler, &Call) -> Result<Value, Stop>;

/// Each function's name, its parameters, how many of those must be given, and what builds it.
#[rustfmt::skip]
pub(super) const FUNCTIONS: [(&str, &[&str], usize, Lowering); 12] = [
    ("cumsum", &["a", "axis", "every", "closed", "offset"], 1, along::cumulative_sum),
    ("nancumsum", &["a", "axis", "every", "closed", "offset"], 1, along::cumulative_sum),
    ("diff", &["a", "n", "axis"], 1, along::differences),
    ("shift", &["a", "n", "axis"], 2, along::shift),
    ("ffill", &["a", "axis", "limit"], 1, filling::with_nearest),
    ("bfill", &["a", "axis", "limit"], 1, filling::with_nearest),
    ("fill_gaps", &["a", "axis", "max_gap"], 1, filling::with_lines),
    ("interp", &["a", "x", "at", "axis"], 3, interp::by_variable),
    ("gaussian", &["a", "sigma", "axis"], 2, neighbours::gaussian),
    ("gradient", &["a", "axis"], 1, neighbours::gradient),
    ("lookup", &["a", "table", "default"], 2, reclassify::lookup),
    ("to_units", &["a", "units"], 2, to_units::convert),
];

pub(super) fn parameters(name: &str) -> Option<&'static [&'static str]> {
    FUNCTIONS.iter().find(|(known, ..)| *known == name).map(|(_, parameters, ..)| *parameters)
}

/// Adds a call. `None` if the name is not one of these functions.
pub(super) fn call(
    compiler: &mut Compiler,
    name: &str,
    arguments: &[Argument],
    span: &TextSpan,
) -> Option<Result<Value, Stop>> {
    if name == "interp" && interp::is_by_coordinate(arguments) {
        return Some(interp::by_coordinates(compiler, arguments));
    }
    let &(_, parameters, required, lower) = FUNCTIONS.iter().find(|(known, ..)| *known == name)?;
    Some(Call::new(name, (parameters.to_vec(), required), arguments, span).and_then(|call| lower(compiler, &call)))
}
