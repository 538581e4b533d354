//! The tape: a graph as a straight list of operations on a few reused registers.

use std::collections::HashMap;

use smallvec::SmallVec;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::kernel::{CastRule, Op};

use super::graph::{Graph, Node, NodeId};

/// Constants past this many are made again where they are used, or they would crowd the cache.
const PINNED_CONSTANTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    Input(usize),
    Register(usize),
    Output(usize),
}

/// A step never writes a slot that it reads.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub op: Op,
    pub args: SmallVec<[(Slot, DType); 3]>,
    pub target: Slot,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tape {
    pub inputs: Vec<DType>,
    pub outputs: Vec<DType>,
    /// The bytes of one element of each register.
    pub registers: Vec<usize>,
    /// Steps that fill registers with constants, and need to run only once.
    pub prelude: Vec<Step>,
    pub steps: Vec<Step>,
}

impl Tape {
    /// The tape for `roots`, and the loads and reductions that are its inputs.
    pub fn compile(graph: &Graph, roots: &[NodeId]) -> (Self, Vec<NodeId>) {
        let order = graph.reachable(roots, false);
        let mut writer = TapeBuilder { graph, tape: Self::default(), slots: HashMap::new(), free: Vec::new() };
        let mut last_use = HashMap::new();
        let mut leaves = Vec::new();
        for &id in &order {
            match graph.node(id) {
                Node::Apply { op: Op::Constant(_), .. } => writer.pin(id),
                Node::Apply { args, .. } => last_use.extend(args.iter().map(|&arg| (arg, id))),
                Node::Load { .. } | Node::Fold { .. } => {
                    writer.slots.insert(id, Slot::Input(leaves.len()));
                    writer.tape.inputs.push(graph.dtype(id));
                    leaves.push(id);
                }
            }
        }
        for &id in &order {
            if let Node::Apply { op, args } = graph.node(id)
                && !args.is_empty()
            {
                let output = roots.iter().position(|&root| root == id).map(Slot::Output);
                let target = writer.step(*op, args, output, |arg| last_use[&arg] == id);
                writer.slots.insert(id, target);
            }
        }
        for (n, &root) in roots.iter().enumerate() {
            let dtype = graph.dtype(root);
            writer.tape.outputs.push(dtype);
            if writer.slots.get(&root) != Some(&Slot::Output(n)) {
                let copy = Op::Cast { from: dtype, to: dtype, rule: CastRule::default() };
                writer.step(copy, &[root], Some(Slot::Output(n)), |_| false);
            }
        }
        (writer.tape, leaves)
    }

    /// Whether the tape only copies its one input.
    pub fn is_copy(&self) -> bool {
        self.steps.len() == 1 && matches!(self.final_copies()[..], [(0, _)])
    }

    /// The steps at the end that only copy an input to an output, as pairs of an input's and an output's number.
    pub fn final_copies(&self) -> Vec<(usize, usize)> {
        let copy = |step: &Step| match (step.op, &step.args[..], step.target) {
            (Op::Cast { from, to, rule }, &[(Slot::Input(input), _)], Slot::Output(output)) => {
                (from == to && rule == CastRule::default()).then_some((input, output))
            }
            _ => None,
        };
        self.steps.iter().rev().map_while(copy).collect()
    }

    /// The type in which the last step that changes values does its work.
    pub fn intermediate(&self) -> Option<DType> {
        self.steps.iter().rev().find_map(|step| match step.op {
            Op::Constant(_) | Op::Note(..) | Op::Select(_) | Op::Compare(..) => None,
            Op::Cast { from, to, .. } => Some(from.intermediate(to)),
            Op::Pack { .. } => Some(DType::Float64),
            op => Some(op.dtype()).filter(|&dtype| dtype != DType::Bool),
        })
    }
}

struct TapeBuilder<'a> {
    graph: &'a Graph,
    tape: Tape,
    slots: HashMap<NodeId, Slot>,
    free: Vec<usize>,
}

impl TapeBuilder<'_> {
    /// Allocates a register. It reuses the one freed last, which is the most likely to be in the cache.
    fn register(&mut self, dtype: DType) -> Slot {
        let reusable = self.free.iter().rposition(|&register| self.tape.registers[register] == dtype.size());
        Slot::Register(reusable.map(|at| self.free.remove(at)).unwrap_or_else(|| {
            self.tape.registers.push(dtype.size());
            self.tape.registers.len() - 1
        }))
    }

    fn constant(&mut self, id: NodeId) -> Option<Step> {
        let value = self.graph.as_constant(id)?;
        Some(Step { op: Op::Constant(value), args: SmallVec::new(), target: self.register(value.dtype()) })
    }

    fn pin(&mut self, id: NodeId) {
        if self.tape.prelude.len() < PINNED_CONSTANTS
            && let Some(step) = self.constant(id)
        {
            self.slots.insert(id, step.target);
            self.tape.prelude.push(step);
        }
    }

    fn step(&mut self, op: Op, args: &[NodeId], output: Option<Slot>, dies: impl Fn(NodeId) -> bool) -> Slot {
        let (mut slots, mut done) = (SmallVec::new(), Vec::new());
        for &arg in args {
            let slot = if let Some(&slot) = self.slots.get(&arg) {
                done.extend(Some(slot).filter(|_| dies(arg) && self.graph.as_constant(arg).is_none()));
                slot
            } else {
                let Some(fill) = self.constant(arg) else { continue };
                done.push(fill.target);
                self.tape.steps.push_mut(fill).target
            };
            slots.push((slot, self.graph.dtype(arg)));
        }
        let target = output.unwrap_or_else(|| self.register(op.dtype()));
        self.tape.steps.push(Step { op, args: slots, target });
        for slot in done {
            if let Slot::Register(register) = slot
                && !self.free.contains(&register)
            {
                self.free.push(register);
            }
        }
        target
    }
}
