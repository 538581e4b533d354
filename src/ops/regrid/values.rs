//! An input's variable as the values that are resampled: in one type, with one gap for all that is missing.

use std::path::Path;

use xxhash_rust::xxh3::xxh3_128;
use zarr_convert_kernels::dtype::{Kind, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Binary, Event, Fault, Isa, Op};

use super::coding::{Absence, Coding};
use super::inputs::OpenInput;
use super::locate::Located;
use crate::backend::Program;
use crate::conventions::bands::Transparency;
use crate::dataset::{CfEncoding, Dimension, Variable, VariablePath};
use crate::expr::{Graph, Index, Node, NodeId, Pick, Source, Tape, axis_of, either, nodes};
use crate::ops::concat::large::exact;
use crate::ops::encode::decode;
use crate::source::regridded::{InputCost, Load, Values};

/// A map's axes in the order in which it is resampled: the others, the rows, the columns.
pub(super) fn order(variable: &Variable, Located { axes, .. }: &Located) -> Vec<usize> {
    (0..variable.dims.len()).filter(|axis| !axes.contains(axis)).chain([axes[1], axes[0]]).collect()
}

pub(super) fn other_dims<'a>(variable: &'a Variable, located: &Located) -> Vec<&'a Dimension> {
    order(variable, located)[..variable.dims.len() - 2].iter().map(|&axis| &variable.dims[axis]).collect()
}

pub(super) fn cost(input: &OpenInput, path: &VariablePath, located: &Located) -> Result<InputCost> {
    let variable = &input.dataset.variables[path];
    let of = |own: &Variable| {
        let Node::Load { source: Source::Input(source), view, .. } = &own.node else {
            return Err(Error::usage(format!("{} is computed, so it cannot be regridded", own.subject)));
        };
        let (layout, read) = (input.sources[*source].layout(), input.sources[*source].read_cost());
        let extent = |&axis: &usize| {
            let is_along =
                |index: &Index| matches!(index, Index::Along(own, _) if *own == axis_of(axis, variable.dims.len()));
            view.iter().position(is_along).map_or(1, |own| layout.chunks[own].longest())
        };
        let chunk = order(variable, located).iter().map(extent).collect();
        Ok(InputCost { chunk, chunk_bytes: layout.chunk_bytes(), item: layout.fill.len() as u64, read })
    };
    let (mut cost, keys) = (of(variable)?, Transparency::of(variable).map_or(0, |own| own.keys.len() as u64));
    cost.item *= 1 + keys;
    if let Some((_, mask)) = input.dataset.mask(path) {
        let of_mask = InputCost { chunk: cost.chunk.clone(), ..of(mask)? };
        cost = InputCost { item: cost.item + of_mask.item, ..cost.worst(&of_mask) };
    }
    Ok(cost)
}

/// The values of the map at `path` of the input at `place`. With `band`, only the first along that axis is taken.
pub(super) fn values(
    (place, input): (&Path, &OpenInput),
    (path, located): (&VariablePath, &Located),
    coding: &Coding,
    band: Option<usize>,
) -> Result<Values> {
    let (graph, own) = (&mut Graph::default(), &input.dataset.variables[path]);
    let order = order(own, located);
    let dims = order.iter().map(|&axis| own.dims[axis].clone()).collect();
    let variable = Variable { node: graph.transpose(&own.node, &order)?, dims, ..(**own).clone() };
    let masked = input.dataset.mask(path).map(|(_, mask)| decode::is_masked(graph, &variable, mask)).transpose()?;
    // An alpha band is missing with its colours, so that both are resampled from the same pixels.
    let clear = Transparency::of(&variable).map(|own| decode::is_clear(graph, &variable, &own)).transpose()?;
    let (stored, hidden) = (graph.add(variable.node.clone()), either(graph, masked, clear));
    let mut root = converted(graph, stored, variable.numeric()?, hidden, coding)?;
    if let Some(band) = band {
        let mut picks = variable.all();
        picks[band] = Pick::At(0);
        let node = graph.take(&graph.node(root).clone(), &picks)?;
        root = graph.add(node);
    }
    let (tape, leaves) = Tape::compile(graph, &[root]);
    let load = |&leaf: &NodeId| match graph.node(leaf) {
        Node::Load { source: Source::Input(number), view, .. } => {
            Ok(Load { number: *number, source: input.sources[*number].clone(), view: view.clone() })
        }
        _ => Err(Error::usage(format!("{} is computed, so it cannot be regridded", own.subject))),
    };
    let program = (leaves != [root]).then(|| Program::new(tape, Isa::detect()?)).transpose()?;
    Ok(Values {
        id: xxh3_128(place.as_os_str().as_encoded_bytes()),
        loads: leaves.iter().map(load).collect::<Result<_>>()?,
        program,
    })
}

fn converted(
    graph: &mut Graph,
    stored: NodeId,
    cf: &CfEncoding,
    hidden: Option<NodeId>,
    coding: &Coding,
) -> Result<NodeId> {
    let (dtype, gap) = (coding.gap.dtype(), graph.constant(coding.gap));
    let is_gap = |marker: &Scalar| *marker == coding.gap || marker.number().is_nan();
    if hidden.is_none()
        && cf.dtype == dtype
        && !(coding.is_physical && cf.is_packed())
        && cf.limits() == [None; 2]
        && coding.absence != Absence::AskedMarker
        && cf.masking().markers().iter().all(is_gap)
        && (cf.dtype.has_nan() || coding.absence != Absence::Marker || !cf.masking().markers().is_empty())
    {
        return Ok(stored);
    }
    let marked = decode::is_missing(graph, stored, cf)?;
    let missing = either(graph, marked, hidden);
    let mut values = stored;
    if coding.is_physical && cf.is_packed() {
        values = decode::physical(graph, stored, &cf.masking())?;
    } else if let Some(missing) = missing.filter(|_| cf.is_wide_integer()) {
        // A marker may be too large for the floats, in which only a valid value must be exact.
        let zero = graph.number(cf.dtype, Number::Int(0))?;
        values = nodes::select(graph, missing, zero, stored)?;
    }
    values = graph.cast(values, dtype, exact());
    let has_new_marker = !cf.masking().markers().iter().any(|own| own.number().same(coding.stored_gap.number()));
    if has_new_marker
        && matches!(coding.absence, Absence::Marker | Absence::AskedMarker)
        && coding.cf.dtype.kind() == Kind::Integer
        && let Some(marker) = Scalar::exact(cf.dtype, coding.stored_gap.number())
        && let Some(mut is_on_marker) = decode::is_marked(graph, stored, &[marker])?
    {
        if let Some(missing) = missing {
            let is_valid = nodes::not(graph, missing)?;
            is_on_marker = nodes::binary(graph, Binary::And, is_on_marker, is_valid)?;
        }
        values = graph.note(Event::Fault(Fault::OnMarker), is_on_marker, values);
    }
    Ok(missing.map_or(values, |missing| graph.apply(Op::Select(dtype), &[missing, gap, values])))
}
