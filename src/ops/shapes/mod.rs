//! Polygons as operands, and `--points`.

mod operand;
mod points;

use std::collections::HashMap;
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

pub(crate) use self::operand::ShapeOperands;
pub(crate) use self::points::SamplePoints;
use super::regrid::locate::Locator;
use crate::dataset::{ARRAY, Dataset};
use crate::expr::derived::Derived;
use crate::expr::zonal::Map;
use crate::expr::{AxisMap, Dim, Graph, Index, Node, NodeId, Source, axis_of};
use crate::regrid::{Anchor, LONGEST_BLOCK, PixelGrid};
use crate::shapes::Features;
use crate::source::Sources;

/// Blocks are widened until they have this many rows where chunks are strips, and so many elements where they are small.
const STRIP_ROWS: u64 = 64;
const BLOCK_ELEMENTS: u64 = 1 << 18;
/// The side of a block, and its length along other axes, where no input's chunks decide them.
const USUAL_SIDE: u64 = 512;

/// The polygons that `-i` names, each with the grid that they were put on.
pub(crate) type NamedFeatures = HashMap<String, (Arc<Features>, Arc<PixelGrid>)>;

/// The positions along an axis at which a load's chunks start.
fn chunk_starts(sources: &Sources, graph: &Graph, node: NodeId, (axis, len): (u32, u64)) -> Option<Vec<u64>> {
    let Node::Load { source, view, .. } = graph.node(node) else { return None };
    let (own, map) = view.iter().enumerate().find_map(|(own, index)| match index {
        Index::Along(along, map) if *along == axis => Some((own, *map)),
        _ => None,
    })?;
    let (mut source, mut positions) = (*source, Vec::from_iter((0..len).map(|at| map.at(at))));
    while let Source::Derived(number) = source {
        let Derived::Taken { arg, axis, positions: list } = graph.derived(number) else { return None };
        positions.iter_mut().filter(|_| *axis == own).for_each(|at| *at = list.at(*at as usize));
        source = if let Node::Load { source, .. } = graph.node(*arg) { *source } else { return None };
    }
    let layout = if let Source::Input(number) = source { sources[number].layout() } else { return None };
    let chunk = |at: u64| layout.chunks[own].chunk_at(positions[at as usize]);
    Some((0..len).filter(|&at| at == 0 || chunk(at) != chunk(at - 1)).collect())
}

/// Whether a selection has left out rows or columns between others, whose pixels would then seem larger than they are.
fn has_gaps(cut: &PixelGrid, whole: &PixelGrid) -> bool {
    let along = |axis: usize| {
        let centre = |at: u64| [0, 1].map(|own| if own == axis { at as f64 + 0.5 } else { 0.5 });
        let place = |at: u64| whole.to_pixel(cut.to_world(centre(at), Anchor::Centres), Anchor::Centres)[axis];
        // The last column of a global grid is next to its first.
        let seam = whole.period().filter(|_| axis == 0).map_or(f64::INFINITY, |period| period as f64 - 1.5);
        (1..cut.size[axis]).any(|at| (1.5..seam).contains(&(place(at) - place(at - 1)).abs()))
    };
    cut.fingerprint != whole.fingerprint && (along(0) || along(1))
}

/// A node's blocks, which follow the chunks of the input that has the most of its axes.
fn map_of(sources: &Sources, (graph, node): (&Graph, NodeId), shape: Vec<u64>, plane: [usize; 2]) -> Map {
    let of_load = |load| {
        Vec::from_iter(
            (0..shape.len()).map(|axis| chunk_starts(sources, graph, load, (axis_of(axis, shape.len()), shape[axis]))),
        )
    };
    let loads = graph.reachable(&[node], false).into_iter().rev().map(of_load);
    let known = loads.max_by_key(|starts| starts.iter().flatten().count()).unwrap_or_default();
    let usual = |axis: usize| {
        (0..shape[axis].max(1)).step_by(if plane.contains(&axis) { USUAL_SIDE as usize } else { 1 }).collect()
    };
    let mut starts =
        Vec::from_iter((0..shape.len()).map(|axis| {
            known.get(axis).cloned().flatten().filter(|own| !own.is_empty()).unwrap_or_else(|| usual(axis))
        }));
    let side = |starts: &[Vec<u64>], axis: usize| shape[axis].div_ceil(starts[axis].len() as u64).max(1);
    let size = |starts: &[Vec<u64>]| crate::region::product((0..shape.len()).map(|axis| side(starts, axis)));
    let widen = |starts: &mut [Vec<u64>], axis: usize, factor: u64| {
        // The first chunk may be cut short, so it stays on its own.
        starts[axis] = starts[axis]
            .iter()
            .enumerate()
            .filter(|(n, _)| *n == 0 || (*n as u64 - 1).is_multiple_of(factor.max(1)))
            .map(|(_, start)| *start)
            .collect();
    };
    if starts[plane[0]].len() == 1 {
        let factor = (STRIP_ROWS / side(&starts, plane[1])).min(16 * BLOCK_ELEMENTS / size(&starts));
        widen(&mut starts, plane[1], factor);
    }
    if let Some(axis) = (0..shape.len()).rev().find(|axis| !plane.contains(axis) && starts[*axis].len() > 2) {
        let factor = BLOCK_ELEMENTS / size(&starts);
        widen(&mut starts, axis, factor);
    }
    for axis in plane {
        let ends = starts[axis].iter().skip(1).chain([&shape[axis]]);
        starts[axis] = starts[axis]
            .iter()
            .zip(ends)
            .flat_map(|(&start, &end)| (start..end).step_by(LONGEST_BLOCK as usize))
            .collect();
    }
    Map { shape, plane, starts }
}

/// The map of a node on `dims`, and the grid of the polygons that it has met there, which are the operand of this
/// number. `whole` is their grid before any selection.
pub(super) fn map_under(
    sources: &Sources,
    (graph, node, dims): (&Graph, NodeId, &[Dim]),
    (operand, polygons, whole): (usize, &Dataset, &PixelGrid),
) -> Result<(Map, Arc<PixelGrid>)> {
    let located = Locator::default().maps(sources, polygons).shift_remove(ARRAY).transpose()?;
    let located =
        located.ok_or_else(|| Error::usage("the selection leaves the polygons no map with rows and columns"))?;
    if has_gaps(&located.grid, whole) {
        return Err(Error::usage("the selection skips rows or columns, and polygons need a map without gaps"));
    }
    let place = |axis: usize| {
        let is_own = |dim: &Dim| {
            dim.origins.iter().any(|own| (own.operand, own.axis, own.map) == (operand, axis, AxisMap::IDENTITY))
        };
        dims.iter().position(is_own).filter(|&place| dims[place].len == polygons.variables[ARRAY].dims[axis].len)
    };
    let [Some(columns), Some(rows)] = located.axes.map(place) else {
        return Err(Error::usage(
            "these values are not on the polygons' grid, which is that of the first input\n\
             for another grid add --like, and in place of a subscript use --select or --sel",
        ));
    };
    if [columns, rows].iter().flat_map(|&axis| dims[axis].references).flatten().any(|own| own.map != AxisMap::IDENTITY)
    {
        return Err(Error::usage(
            "a subscript has moved the values from under the polygons; use --select or --sel, which cut both",
        ));
    }
    Ok((map_of(sources, (graph, node), dims.iter().map(|dim| dim.len).collect(), [columns, rows]), located.grid))
}
