//! Recognises a goal that is made only of aggregates over one frame, for the kinds of pass that compute them.

use std::collections::BTreeSet;
use std::sync::Arc;

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Accumulator, Fold, Isa, LabelIndex};

use super::finish::{Finish, FinishInput};
use crate::backend::Program;
use crate::expr::derived::{AggregateKey, Derived, Method};
use crate::expr::{AxisId, AxisMap, Frame, Index, Membership, NodeId, Tape, aggregated_parts, first_reduced_axis};
use crate::plan::{Domain, Goal, GroupAxes, Link, Lowered, PassBuilder, Work};
use crate::{host, region};

/// One chunk of the targets may need this fraction of the budget, so that a few workers fit.
const BUDGET_SHARE: u64 = 8;
const USUAL_ROOM: u64 = 1 << 30;
/// A need this small fits any machine, which need not be asked what it has free.
const SMALL_NEED: u64 = 32 << 20;

/// What a pass runs for its aggregates.
pub(super) struct Aggregation {
    /// The methods, each with the type of its operand.
    pub methods: Vec<(Method, DType)>,
    /// The program that computes the operand of each method, and then the labels if there are any.
    pub program: Program,
    pub labels: Option<Arc<LabelIndex>>,
    pub finish: Finish,
}

impl Aggregation {
    pub fn folds(&self) -> impl Iterator<Item = (Fold, DType)> {
        folds_among(&self.methods)
    }

    /// Gives `reused` an accumulator for each fold, unless it has them from an earlier task of the pass.
    pub fn add_accumulators(&self, reused: &mut Vec<Accumulator>, isa: Isa) -> Result<()> {
        for (fold, dtype) in self.folds().skip(reused.len()) {
            reused.push(Accumulator::new(fold, dtype, isa)?);
        }
        Ok(())
    }

    /// For each operand of the pass, the targets that depend on it.
    pub fn dependents(&self) -> Vec<Vec<usize>> {
        let targets_of = |operand| {
            let targets = self.program.outputs_of(operand).iter().flat_map(|&output| self.finish.targets_of(output));
            Vec::from_iter(BTreeSet::from_iter(targets))
        };
        (0..self.program.tape.inputs.len()).map(targets_of).collect()
    }

    pub fn memory(&self) -> u64 {
        self.program.memory() + crate::backend::Machine::patch_memory(&self.program) + self.finish.memory()
    }

    /// The bytes of one element of each of the program's outputs.
    pub fn value_bytes(&self) -> u64 {
        self.program.tape.outputs.iter().map(|dtype| dtype.size() as u64).sum()
    }
}

pub(super) fn folds_among(methods: &[(Method, DType)]) -> impl Iterator<Item = (Fold, DType)> {
    methods
        .iter()
        .filter_map(|(method, dtype)| if let Method::Fold(fold) = method { Some((*fold, *dtype)) } else { None })
}

/// A goal made only of aggregates over one frame, before any pass is added for it.
pub(super) struct AggregateGoal {
    pub frame: Arc<Frame>,
    pub methods: Vec<(Method, DType)>,
    pub groups: GroupAxes,
    /// The operands of the methods and any labels, on the axes of the pass.
    pub args: Vec<NodeId>,
    reduced: Domain,
    finish: Finish,
}

impl AggregateGoal {
    /// Recognises an aggregate goal. `None` unless the roots take every result of one frame, and `accepts` allows that
    /// frame and its kind of method.
    pub fn of(
        builder: &mut PassBuilder,
        goal: &Goal,
        accepts: impl Fn(&Frame, &Method) -> bool,
    ) -> Result<Option<Self>> {
        let [(key, parts)] = &aggregated_parts(&builder.graph, goal.roots, goal.domain)[..] else { return Ok(None) };
        let is_all = goal.roots.iter().all(|root| parts.contains(root)) && accepts(&key.frame, &key.method);
        let Some(places) = places_in(key, goal.domain).filter(|_| is_all) else { return Ok(None) };
        let (tape, leaves) = Tape::compile(&builder.graph, goal.roots);
        let (mut methods, mut args, mut inputs) = (Vec::new(), Vec::new(), Vec::new());
        for leaf in leaves {
            let Some(Derived::Aggregate(aggregate)) = builder.graph.derived_of(builder.graph.node(leaf)) else {
                continue;
            };
            if let Method::Size { least } = aggregate.method {
                inputs.push(FinishInput::Size { least });
                continue;
            }
            inputs.push(FinishInput::Result(methods.len()));
            methods.push((aggregate.method.clone(), builder.graph.dtype(aggregate.arg)));
            args.push(aggregate.arg);
        }
        args.extend(key.labels);
        let first = args.iter().map(|&arg| first_reduced_axis(&builder.graph, arg)).max().unwrap_or(AxisId::MAX / 2);
        let (mut groups, mut reduced, mut change) = (GroupAxes::default(), Domain::new(), Vec::new());
        for (axis, &place) in key.frame.axes.iter().zip(&places) {
            if axis.membership == Membership::Kept {
                change.push(place.map_or(Index::At(0), |place| Index::Along(goal.domain[place].0, AxisMap::IDENTITY)));
                continue;
            }
            if axis.membership != Membership::All {
                groups.links.push(Link::new(place, goal.domain.len() + reduced.len(), axis.clone()));
            }
            let own = first + reduced.len() as AxisId;
            change.push(Index::along(own, AxisMap::IDENTITY, axis.len));
            reduced.push((own, axis.len));
        }
        change.reverse();
        groups.label_axis = key.frame.labels.as_ref().and_then(|(axis, _)| places[*axis]);
        let args = args.into_iter().map(|arg| builder.graph.substitute(arg, &change)).collect::<Result<_>>()?;
        let finish = Finish::new(Program::new(tape, builder.settings.isa)?, inputs);
        Ok(Some(Self { frame: key.frame.clone(), methods, groups, args, reduced, finish }))
    }

    /// The bytes of one element of every operand.
    pub fn operand_bytes(&self, builder: &PassBuilder) -> u64 {
        Tape::compile(&builder.graph, &self.args).0.inputs.iter().map(|dtype| dtype.size() as u64).sum()
    }

    /// The number of results in a box of these extents, at one position along each axis that runs over groups.
    pub fn columns(&self, extents: &[u64]) -> u64 {
        region::product((0..extents.len()).filter(|&axis| !self.groups.contains(axis)).map(|axis| extents[axis]))
    }

    /// Adds the passes that the operands need. `lack` says what the GPU has no kernel for.
    pub fn lower<W: Work>(
        self,
        builder: &mut PassBuilder,
        goal: &Goal,
        lack: &str,
        work: impl FnOnce(Aggregation) -> W,
    ) -> Result<Option<Lowered>> {
        builder.warn_of_cpu(lack);
        let args = builder.after_reductions(&self.args, &[&goal.domain[..], &self.reduced].concat())?;
        let (tape, leaves) = Tape::compile(&builder.graph, &args);
        let (program, labels) = (Program::new(tape, builder.settings.isa)?, self.frame.labels.clone());
        let aggregation =
            Aggregation { methods: self.methods, program, labels: labels.map(|(_, index)| index), finish: self.finish };
        let dependents = aggregation.dependents();
        Ok(Some(Lowered {
            work: Arc::new(work(aggregation)),
            leaves,
            dependents,
            reduced: self.reduced,
            groups: self.groups,
        }))
    }
}

/// The place in the domain of each axis of the frame that has more than one result. `None` unless the frame and the
/// domain cover each other.
fn places_in(key: &AggregateKey, domain: &Domain) -> Option<Vec<Option<usize>>> {
    let place = |(index, len): (&Index, u64)| match *index {
        _ if len == 1 && matches!(index, Index::At(_)) => Some(None),
        Index::Along(axis, AxisMap::IDENTITY) => domain.iter().position(|known| *known == (axis, len)).map(Some),
        _ => None,
    };
    let places: Vec<_> = key.view.iter().zip(key.frame.result_shape()).map(place).collect::<Option<_>>()?;
    (0..domain.len()).all(|place| domain[place].1 == 1 || places.contains(&Some(place))).then_some(places)
}

/// Whether the budget lets one chunk of the targets take `bytes`.
pub(super) fn has_room(builder: &PassBuilder, bytes: u64) -> bool {
    let settings = builder.settings;
    match settings.sharing.as_ref().map_or(settings.max_memory, |sharing| sharing.memory) {
        Some(budget) => bytes <= budget / BUDGET_SHARE,
        // The parts of a job must agree, whatever machines they are on.
        None => {
            bytes <= USUAL_ROOM
                && (bytes <= SMALL_NEED || settings.sharing.is_some() || bytes <= host::free_memory() / BUDGET_SHARE)
        }
    }
}

/// `chunks`, halved until there is room for what they `need`. `None` if that changes nothing.
pub(super) fn smaller_chunks(builder: &PassBuilder, chunks: &[u64], need: impl Fn(&[u64]) -> u64) -> Option<Vec<u64>> {
    let mut smaller = chunks.to_vec();
    while !has_room(builder, need(&smaller)) {
        let halved = |axis: usize| {
            let mut halved = smaller.clone();
            halved[axis] = halved[axis].div_ceil(2);
            halved
        };
        let helps = |&axis: &usize| need(&halved(axis)) < need(&smaller) / 4 * 3;
        let Some(longest) = (0..smaller.len()).rev().filter(helps).max_by_key(|&axis| smaller[axis]) else { break };
        smaller = halved(longest);
    }
    (smaller != chunks).then_some(smaller)
}
