//! `--compare`: whether two inputs mean the same, however they are stored.

use std::sync::Arc;

use indexmap::IndexSet;
use serde::Serialize;
use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Binary, Fold};

use super::difference::{Compared, difference};
use super::{Findings, attributes, each_input, stats};
use crate::conventions::cf::flags::{self, FlagMeanings};
use crate::conventions::{cf, mappings};
use crate::dataset::{Dataset, Variable, VariablePath};
use crate::exec::Monitor;
use crate::expr::{AxisMap, Graph, Index, Node, NodeId, Source, axis_of, nodes};
use crate::job::{Job, OpenJob};
use crate::ops::{Context, Coordinate, comparable};
use crate::plan::Measurement;
use crate::region;
use crate::source::Positions;

#[derive(Serialize)]
pub(crate) struct Comparison {
    pub equal: bool,
    pub arrays: Vec<ArrayComparison>,
    /// How the groups differ.
    pub differences: Vec<String>,
}

#[derive(Default, Serialize)]
pub(crate) struct ArrayComparison {
    pub path: String,
    pub equal: bool,
    /// The number of elements whose values or masks differ. `None` if an array is absent, or the shapes differ.
    pub differing: Option<u64>,
    /// The greatest distance between two values that are not missing. For times it is in seconds.
    #[serde(serialize_with = "stats::number")]
    pub max_error: Option<Number>,
    pub first: Option<Vec<u64>>,
    /// How the arrays differ in anything but values.
    pub differences: Vec<String>,
}

/// An array whose elements a pass compares.
struct Pending {
    place: usize,
    variable: Arc<Variable>,
    differs: NodeId,
    error: NodeId,
}

/// Compares the job's two inputs. `tolerance` is for data variables, and coordinates are equal within a
/// thousandth of their step.
pub(crate) fn compare(job: &Job, tolerance: f64, monitor: &Monitor) -> Result<Vec<Findings<Comparison>>> {
    each_input(job, true, monitor, |open, inputs| {
        if inputs.len() != 2 {
            let join = if inputs.len() > 2 { "; --concat DIM joins all but the last" } else { "" };
            return Err(Error::usage(format!("--compare takes two inputs, and these are {}{join}", inputs.len())));
        }
        let sides = [open.apply(inputs[..1].to_vec())?, open.apply(inputs[1..].to_vec())?];
        let mut sides = comparable(&mut open.context, sides)?;
        // CF's parameters only repeat what a grid mapping's WKT says.
        sides.iter_mut().for_each(mappings::add_cf_parameters);
        let mut differences = compare_groups(&sides);
        if sides[0].is_array() != sides[1].is_array() {
            differences =
                vec!["one is an array and the other a group; name an array in it, as in in.nc/tas".to_owned()];
            return Ok(Comparison { equal: false, arrays: Vec::new(), differences });
        }
        let arrays = compare_arrays(open, &sides, tolerance)?;
        Ok(Comparison { equal: differences.is_empty() && arrays.iter().all(|array| array.equal), arrays, differences })
    })
}

pub(crate) fn compare_arrays(open: &mut OpenJob, sides: &[Dataset; 2], tolerance: f64) -> Result<Vec<ArrayComparison>> {
    let mut paths: IndexSet<&VariablePath> = sides.iter().flat_map(|side| side.variables.keys()).collect();
    // An array that is given alone may have come without its coordinates.
    paths.retain(|path| sides.iter().all(|side| !side.is_array() || side.variables.contains_key(*path)));
    let (mut arrays, mut pending) = (Vec::new(), Vec::new());
    for path in paths {
        let (array, elements) = compare_pair(&mut open.context, sides, path, tolerance)?;
        let variable = || sides[0].variables[path].clone();
        pending.extend(elements.map(|[differs, error]| Pending {
            place: arrays.len(),
            variable: variable(),
            differs,
            error,
        }));
        arrays.push(array);
    }
    count_differences(open, pending, &mut arrays)?;
    arrays.iter_mut().for_each(|array| array.equal = array.differing == Some(0) && array.differences.is_empty());
    Ok(arrays)
}

fn compare_groups(sides: &[Dataset; 2]) -> Vec<String> {
    let paths: IndexSet<&String> =
        sides.iter().filter(|side| !side.is_array()).flat_map(|side| side.groups.keys()).collect();
    let lines = |path: &String| match sides.each_ref().map(|side| side.groups.get(path)) {
        [Some(one), Some(other)] => {
            attributes::group_differences([one, other], sides.iter().any(|side| side.file_format.is_some()))
        }
        [one, _] => vec![format!("it is only in {}", sides[usize::from(one.is_none())].location)],
    };
    paths.into_iter().flat_map(|path| lines(path).into_iter().map(move |line| format!("{path}/: {line}"))).collect()
}

/// Compares two arrays as far as metadata and small arrays allow. For numbers it also returns the nodes for where they
/// differ, and by how much.
fn compare_pair(
    context: &mut Context,
    sides: &[Dataset; 2],
    path: &VariablePath,
    tolerance: f64,
) -> Result<(ArrayComparison, Option<[NodeId; 2]>)> {
    let mut found = ArrayComparison { path: path.to_string(), ..ArrayComparison::default() };
    let [one, other] = match sides.each_ref().map(|side| side.variables.get(path)) {
        [Some(one), Some(other)] => [one, other],
        [one, _] => {
            found.differences.push(format!("it is only in {}", sides[usize::from(one.is_none())].location));
            return Ok((found, None));
        }
    };
    let times = sides.each_ref().map(|side| side.time_units(path));
    let are_times = matches!(times, [Some(one), Some(other)] if one.calendar.shares_days_with(other.calendar));
    let is_packed = [one, other].iter().any(|side| side.cf.as_ref().is_some_and(|cf| cf.is_packed()));
    // Times are compared as instants, and the valid range is in stored values.
    let is_ignored = |key: &str| {
        (are_times && cf::is_time_units(key))
            || (is_packed && cf::is_valid_range(key))
            || (key == "units" && one.units.is_same(&other.units))
            || (flags::is_flag_attribute(key) && FlagMeanings::of(one) == FlagMeanings::of(other))
    };
    found.differences = attributes::differences([&one.attributes, &other.attributes], is_ignored);
    let names = [one, other].map(|side| Vec::from_iter(side.dimension_names()));
    if names[0] != names[1] && names.iter().all(|names| !names.is_empty()) {
        found.differences.push(format!("the dimensions are {:?} and {:?}", names[0], names[1]));
    }
    if one.shape() != other.shape() {
        found.differences.push(format!("the shapes are {:?} and {:?}", one.shape(), other.shape()));
        return Ok((found, None));
    }
    if Coordinate::agrees_in(&context.sources, sides, path)? {
        let max_error = one.cf.is_some().then_some(Number::Float(0.0));
        return Ok((ArrayComparison { differing: Some(0), max_error, ..found }, None));
    }
    if one.cf.is_some() && other.cf.is_some() && (!are_times || times[0] == times[1] && one.dims.len() > 1) {
        let graph = &mut context.graph;
        let mut values = [Compared::new(graph, &sides[0], path)?, Compared::new(graph, &sides[1], path)?];
        // A coordinate that one side holds as float32 is the same if it rounds to that.
        if !one.is_data() && values.iter().any(|side| graph.dtype(side.values) == DType::Float32) {
            let [one, other] = values;
            values = [one.narrowed(graph)?, other.narrowed(graph)?];
        }
        return Ok((found, Some(difference(graph, values, if one.is_data() { tolerance } else { 0.0 })?)));
    }
    let read = [
        Coordinate::read_path(&context.sources, &sides[0], path)?,
        Coordinate::read_path(&context.sources, &sides[1], path)?,
    ];
    let (all, mut differing, mut worst) = (region::whole(&one.shape()), 0, 0);
    for i in 0..region::volume(&all) {
        let is_same = match read.each_ref().map(|side| side.time_at(i)) {
            [Some(one), Some(other)] if are_times => {
                worst = one.abs_diff(other).max(worst);
                one == other
            }
            [None, None] if are_times => true,
            _ => read[0].column.content(i) == read[1].column.content(i),
        };
        if !is_same {
            differing += 1;
            found.first.get_or_insert_with(|| region::nth(&all, i).to_vec());
        }
    }
    let max_error = are_times.then_some(Number::Float(worst as f64 / 1e9));
    Ok((ArrayComparison { differing: Some(differing), max_error, ..found }, None))
}

fn folded(graph: &mut Graph, variable: &Variable, folds: &[(Fold, NodeId)]) -> Result<Measurement> {
    let mut nodes = Vec::new();
    for &(fold, node) in folds {
        let (arg, over) = nodes::for_fold(graph, node, &variable.shape(), None)?;
        nodes.push(Node::Fold { fold, arg, over });
    }
    Ok(Measurement { subject: variable.subject.clone(), shape: Vec::new(), nodes })
}

/// Counts the differing elements. Arrays that differ are read a second time, for the first place where they do.
fn count_differences(open: &mut OpenJob, mut pending: Vec<Pending>, arrays: &mut [ArrayComparison]) -> Result<()> {
    let count = |array: &Pending| {
        folded(
            &mut open.context.graph,
            &array.variable,
            &[(Fold::Count, array.differs), (Fold::Max { skip_nan: true }, array.error)],
        )
    };
    let counts = pending.iter().map(count).collect::<Result<Vec<_>>>()?;
    for (array, found) in pending.iter().zip(open.measure(&counts)?) {
        arrays[array.place].differing = Some(found[0][0].bits() as u64);
        arrays[array.place].max_error = Some(Number::Float(found[1][0].number().to_f64().max(0.0)));
    }
    pending.retain(|array| arrays[array.place].differing != Some(0));
    let first = |array: &Pending| {
        let (context, last) = (&mut open.context, Number::Int(i64::MAX.into()));
        let (ordinal, none) = (ordinals(context, &array.variable.shape())?, context.graph.number(DType::Int64, last)?);
        let candidates = nodes::select(&mut context.graph, array.differs, ordinal, none)?;
        folded(&mut context.graph, &array.variable, &[(Fold::Min { skip_nan: false }, candidates)])
    };
    let firsts = pending.iter().map(first).collect::<Result<Vec<_>>>()?;
    for (array, found) in pending.iter().zip(open.measure(&firsts)?) {
        arrays[array.place].first =
            Some(region::nth(&region::whole(&array.variable.shape()), found[0][0].bits() as u64).to_vec());
    }
    Ok(())
}

/// Each element's place in C order.
fn ordinals(Context { graph, sources, .. }: &mut Context, shape: &[u64]) -> Result<NodeId> {
    let mut ordinal = graph.number(DType::Int64, Number::Int(0))?;
    for (axis, &len) in shape.iter().enumerate() {
        let view = vec![Index::along(axis_of(axis, shape.len()), AxisMap::IDENTITY, len)];
        let position = graph.add(Node::Load { source: Source::Input(sources.len()), view, dtype: DType::Int64 });
        sources.push(Arc::new(Positions::new(len)));
        let len = graph.number(DType::Int64, Number::Int(len.into()))?;
        let before = nodes::binary(graph, Binary::Multiply, ordinal, len)?;
        ordinal = nodes::binary(graph, Binary::Add, before, position)?;
    }
    Ok(ordinal)
}
