//! Tells the jobs whose values follow from rules of meaning, which a release may correct. Work that was done under other
//! rules must not become a part of such a job, so its digest has the version of the rules.

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::kernel::{Binary, Compare, Event, Op};

use crate::conventions::{bands, cf};
use crate::dataset::{Dataset, Provenance, Variable};
use crate::expr::{Graph, Node};
use crate::ops::is_band;

/// The version of the rules. Release 0.3.0 had none.
const VERSION: u32 = 1;

/// The version of the rules that `result` depends on. `None` for copies, casts and plain arithmetic.
pub(super) fn version(graph: &Graph, inputs: &[Dataset], result: &Dataset) -> Option<u32> {
    let variables = || inputs.iter().flat_map(|input| input.variables.values());
    let has_meaning = variables()
        .any(|variable| variable.is_xarray_variable || has_markers(variable) || variable.image_path().is_some());
    let changed =
        Vec::from_iter(result.members().map(|(_, variable)| variable).filter(|variable| {
            variable.provenance != Provenance::Stored || graph.output_under(&variable.node).is_some()
        }));
    // A join matches bands by their names.
    let has_bands = |input: &Dataset| input.variables.values().flat_map(|variable| &variable.dims).any(is_band);
    let is_matched = inputs.iter().any(|input| input.joined > 0 && has_bands(input));
    let is_hidden = !changed.is_empty() && variables().any(|variable| has_more_than_markers(variable));
    let is_derived = has_meaning && changed.iter().any(|variable| !is_arithmetic(graph, &variable.node));
    (is_matched || is_hidden || is_derived).then_some(VERSION)
}

fn has_markers(variable: &Variable) -> bool {
    variable.cf.as_ref().is_some_and(|cf| !cf.markers().is_empty())
}

/// Whether anything but a declared marker can make the variable's values missing.
fn has_more_than_markers(variable: &Variable) -> bool {
    let is_limited = variable.cf.as_ref().is_some_and(|cf| cf.limits() != [None; 2] || cf.validity.mask.is_some());
    is_limited || bands::Transparency::of(variable).is_some() || cf::has_gdal_marker(&variable.encoding)
}

/// Whether a node tests no value but for a marker, and has no group, window, level or reordered operand under it.
fn is_arithmetic(graph: &Graph, node: &Node) -> bool {
    let roots = match node {
        // The last step of a cast only counts missing values.
        Node::Apply { op: Op::Note(Event::Nodata, _), args } => &args[1..],
        Node::Apply { args, .. } => &args[..],
        Node::Fold { arg, .. } => std::slice::from_ref(arg),
        Node::Load { .. } => &[],
    };
    let is_plain = |node: &Node| match node {
        Node::Apply { op: Op::Compare(Compare::Equal, ..), args } => matches!(graph.node(args[0]), Node::Load { .. }),
        Node::Apply { op: Op::Compare(..), .. } => false,
        Node::Apply {
            op: Op::Binary(Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight, dtype),
            ..
        } => *dtype == DType::Bool,
        node => graph.derived_of(node).is_none(),
    };
    is_plain(node) && graph.ancestors(roots.iter().copied()).into_iter().all(|id| is_plain(graph.node(id)))
}
