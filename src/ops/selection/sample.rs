//! `--preview`: a sample of the result as it is stored, the way up that a map is drawn.

use zarr_convert_kernels::dtype::{DType, Kind};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Op, Unary};

use super::take::take_variable;
use crate::conventions::ome_axes::AxisType;
use crate::conventions::{geo, omero};
use crate::dataset::{CfEncoding, Dataset, Member, Provenance, Variable};
use crate::expr::{AxisMap, Graph, Pick, derived};
use crate::ops::Context;
use crate::ops::encode::decode;
use crate::ops::pyramid::{is_new_overview, preview_level};
use crate::region;
use crate::report::SampleChannel;
use crate::source::Column;

/// A preview mixes at most this many channels.
const MOST_CHANNELS: usize = 6;

/// The physical values, as `float64`, of one plane with north at the top: the first, or the middle one of an image's
/// stack. The sample has at most `side` elements each way and about `most` in all, and its subject is a title. An
/// image's sample has a first dimension for the channels that are returned with it. With `reads_output` the values are
/// read back from the job's output, and else they are computed.
pub(crate) fn sample(
    context: &mut Context,
    dataset: &Dataset,
    side: u64,
    most: u64,
    reads_output: bool,
) -> Result<(Variable, Vec<SampleChannel>)> {
    let full = drawable(&context.graph, dataset)?;
    let level = preview_level(&context.graph, dataset, full, side);
    let (path, variable) = if reads_output || !is_new_overview(&context.graph, level.1) { level } else { full };
    let (cf, shape) = (variable.numeric()?, variable.shape());
    let (leading, plane) = variable.dims.split_at(shape.len() - 2);
    let image = variable.image_path().filter(|_| !dataset.is_array()).and_then(|image| dataset.groups.get(image));
    let (mut picks, mut channels) = (vec![Pick::At(0); leading.len()], Vec::new());
    for ((dim, pick), image) in leading.iter().zip(&mut picks).zip(std::iter::repeat_n(image, leading.len()).flatten())
    {
        match AxisType::of(&image.attributes, dim) {
            AxisType::Space => *pick = Pick::At(dim.len / 2),
            AxisType::Channel if dim.len > 1 => {
                let channel = |place: usize| SampleChannel {
                    label: dim
                        .axis
                        .labels
                        .get(place)
                        .filter(|label| !label.is_empty())
                        .cloned()
                        .unwrap_or(place.to_string()),
                    colour: omero::colour(&image.attributes, place, dim.len as usize).unwrap_or_default(),
                    range: omero::is_true_colour(variable).then_some([0.0, 255.0]),
                };
                channels = (0..MOST_CHANNELS.min(dim.len as usize)).map(channel).collect();
                *pick = Pick::all(channels.len() as u64);
            }
            _ => {}
        }
    }
    let most = most / channels.len().max(1) as u64;
    let thinning = (plane[0].len as f64 * plane[1].len as f64 / most.max(1) as f64).sqrt().ceil() as u64;
    let step = plane[0].len.max(plane[1].len).div_ceil(side).max(thinning);
    for (axis, dim) in plane.iter().enumerate() {
        let (len, step) = (dim.len.div_ceil(step), step as i64);
        let is_flipped =
            geo::y_axis(plane) == Some(axis) && ascends(context, dataset.coordinate(path, dim)?.map(|found| &**found))?;
        let (start, step) = if is_flipped { ((len - 1) * step as u64, -step) } else { (0, step) };
        picks.push(Pick::Slice { map: AxisMap { start, step, repeat: 1 }, len });
    }
    let graph = &mut context.graph;
    let stored = if reads_output { derived::output(graph, path, cf.dtype, &shape) } else { variable.node.clone() };
    let stored = graph.add(stored);
    let mut node = decode::physical(graph, stored, &cf.masking())?;
    if graph.dtype(node).kind() == Kind::Complex {
        node = graph.apply(Op::Unary(Unary::Abs, graph.dtype(node)), &[node]);
    }
    let node = graph.convert(node, DType::Float64);
    let units = variable.units.text().map_or(String::new(), |units| format!(" ({units})"));
    let whole = Variable {
        node: graph.node(node).clone(),
        cf: Some(CfEncoding::plain(DType::Float64, None)),
        subject: format!("{path}{units}").trim().into(),
        ..variable.clone()
    };
    let mut sample = take_variable(graph, &whole, &picks, None)?;
    if geo::named_plane(plane) == Some([1, 0]) && channels.is_empty() {
        sample.node = graph.transpose(&sample.node, &[1, 0])?;
        sample.dims.reverse();
    }
    Ok((sample, channels))
}

/// The last expression's result, or else the first of the data variables with the largest plane.
fn drawable<'a>(graph: &Graph, dataset: &'a Dataset) -> Result<Member<'a>> {
    let members: Vec<_> = dataset.members().map(|(path, variable)| (path, &**variable)).collect();
    let has_plane = |variable: &Variable| variable.dims.len() >= 2 && !variable.shape().contains(&0);
    let is_last_result = |variable: &Variable| {
        variable.provenance == Provenance::Computed
            && !is_new_overview(graph, variable)
            && variable.image_path().is_none()
    };
    let is_asked_for = |variable: &Variable| dataset.is_array() || is_last_result(variable);
    if let Some(&(path, variable)) = members.iter().rfind(|(_, variable)| is_asked_for(variable)) {
        let why = format!("--preview draws two dimensions, and the result has the shape {:?}", variable.shape());
        return if has_plane(variable) { Ok((path, variable)) } else { Err(Error::usage(why)) };
    }
    let area = |variable: &Variable| region::product(variable.dims.iter().rev().take(2).map(|dim| dim.len));
    let candidates = members.into_iter().filter(|(_, variable)| has_plane(variable) && variable.cf.is_some());
    let chosen = candidates.rev().max_by_key(|(_, variable)| (variable.is_data(), area(variable)));
    chosen.ok_or_else(|| Error::usage("--preview: the result has no numeric array of two or more dimensions"))
}

fn ascends(context: &Context, coordinate: Option<&Variable>) -> Result<bool> {
    let Some(column) = coordinate.map(|coordinate| Column::read(&context.sources, coordinate)).transpose()? else {
        return Ok(false);
    };
    Ok(match (column.number(0), column.number(column.len() - 1)) {
        (Some(first), Some(last)) => last.to_f64() > first.to_f64(),
        _ => false,
    })
}
