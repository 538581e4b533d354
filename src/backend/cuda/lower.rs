//! A tape as one fused kernel, `(arena, len)`, in which each thread takes every so many elements.

use std::collections::BTreeMap;

use zarr_convert_kernels::dtype::{DType, Kind};
use zarr_convert_kernels::kernel::{CastTarget, Event, Op, Unary};

use super::element::{Figure, Notes, address, load, register_type};
use super::layout::{ArenaLayout, TALLY_BYTES};
use super::ptx::{PtxBuilder, PtxKernel, PtxValue, Type};
use super::{cast, float, integer};
use crate::backend::Program;
use crate::expr::{Slot, Tape};

/// What a slot holds.
#[derive(Clone, Copy)]
struct SlotValue<'a> {
    value: PtxValue<'a>,
    /// Whether float arithmetic made the value. More arithmetic does not care which NaN it is, so NaN is made canonical
    /// later.
    is_computed: bool,
}

impl<'a> SlotValue<'a> {
    fn canonical_value(self) -> PtxValue<'a> {
        if self.is_computed { self.value.canonical() } else { self.value }
    }
}

/// A thread's running figures for each output.
type Figures<'a> = BTreeMap<(usize, Figure), PtxValue<'a>>;

/// How many elements a thread loads before it computes one. A short tape waits on memory, which needs
/// many loads in flight. A long one does not, and copies of it would be slow to compile.
pub(super) fn elements_at_once(tape: &Tape) -> usize {
    if tape.steps.len() <= 8 { 4 } else { 1 }
}

/// Generates the kernel for a tape. `None` if the tape holds something that stays on the CPU.
pub(super) fn tape_kernel(program: &Program, layout: &ArenaLayout) -> Option<PtxKernel> {
    let builder = PtxBuilder::default();
    let (arena, len) = (builder.pointer("arena"), builder.parameter(Type::U32, "len"));
    let (thread, threads) = builder.thread();
    let (tape, first, mut figures) = (&program.tape, thread.variable(), Figures::new());
    let count = elements_at_once(tape) as u32;
    let inputs_at = |index| -> Option<Vec<_>> {
        tape.inputs.iter().zip(&layout.inputs).map(|(&dtype, &offset)| load(arena, offset, index, dtype)).collect()
    };
    builder.repeat(
        || first.lt(len),
        || {
            let indices: Vec<_> = (0..count).map(|n| first + threads * n).collect();
            // Loading the last element again needs no branch, which would make each load wait for the one before.
            let loaded: Vec<_> = indices.iter().map(|index| inputs_at(index.min(len - 1))).collect::<Option<_>>()?;
            for (&index, inputs) in indices.iter().zip(&loaded) {
                builder.when(index.lt(len), || element(program, layout, arena, index, inputs, &mut figures))?;
            }
            first.set(first + threads * count);
            Some(())
        },
    )?;
    // Integer sums and maxima are the same in any order.
    for ((output, figure), total) in figures {
        let opcode = if figure == Figure::MaxError { "max" } else { "add" };
        arena.accumulate(output * TALLY_BYTES + 8 * figure as usize, opcode, total);
    }
    Some(builder.finish("tape"))
}

/// Computes and stores one element, and adds to the figures.
fn element<'a>(
    program: &Program,
    layout: &ArenaLayout,
    arena: PtxValue<'a>,
    index: PtxValue<'a>,
    inputs: &[PtxValue<'a>],
    figures: &mut Figures<'a>,
) -> Option<()> {
    let tape = &program.tape;
    let place = |slot| match slot {
        Slot::Input(n) => n,
        Slot::Output(n) => tape.inputs.len() + n,
        Slot::Register(n) => tape.inputs.len() + tape.outputs.len() + n,
    };
    let mut slots: Vec<_> = inputs.iter().map(|&value| Some(SlotValue { value, is_computed: false })).collect();
    slots.resize(place(Slot::Register(tape.registers.len())), None);
    let prelude = tape.prelude.iter().map(|step| (step, &[][..]));
    for (step, owners) in prelude.chain(tape.steps.iter().zip(program.owners.iter().map(|owners| &owners[..]))) {
        let is_arithmetic = matches!(step.op, Op::Unary(..) | Op::Binary(..));
        let argument = |held: SlotValue<'a>| if is_arithmetic { held.value } else { held.canonical_value() };
        let args: Vec<_> =
            step.args.iter().map(|&(slot, _)| slots[place(slot)].map(argument)).collect::<Option<_>>()?;
        let mut notes = Notes::new();
        let value = apply(step.op, &args, arena, &mut notes)?;
        let held = SlotValue { value, is_computed: is_arithmetic && value.ty.is_float() };
        slots[place(step.target)] = Some(held);
        if let Slot::Output(n) = step.target {
            let (size, stored) = (
                tape.outputs[n].size(),
                if value.ty == Type::Pred { value.to(Type::U32) } else { held.canonical_value() },
            );
            address(arena, index, size).store(layout.outputs[n], size, stored);
        }
        // Any fault sends the whole batch to the CPU, so one count serves every output.
        let faults = notes.extract_if(.., |(figure, _)| *figure == Figure::Faults).map(|(_, flag)| flag);
        let fault = faults.reduce(|one, other| one | other).map(|flag| (0, Figure::Faults, flag));
        let others = notes.iter().flat_map(|&(figure, noted)| owners.iter().map(move |&owner| (owner, figure, noted)));
        for (owner, figure, noted) in others.chain(fault) {
            let ty = if figure == Figure::MaxError { Type::U64 } else { Type::U32 };
            let total = *figures.entry((owner, figure)).or_insert_with(|| arena.builder.zeroed(ty));
            total.set(if figure == Figure::MaxError { total.max(noted.bits()) } else { total + noted.to(ty) });
        }
    }
    Some(())
}

fn apply<'a>(op: Op, args: &[PtxValue<'a>], anchor: PtxValue<'a>, notes: &mut Notes<'a>) -> Option<PtxValue<'a>> {
    let ty = register_type(op.dtype())?;
    let is_real = |dtype| matches!(dtype, DType::Float32 | DType::Float64);
    match (op, args) {
        (Op::Constant(value), []) => Some(cast::constant(anchor, value.dtype(), ty, value.bits()).variable()),
        (Op::Cast { from, to, rule }, &[x]) => cast::cast(x, from, CastTarget::new(to, rule), notes),
        (Op::Pack { to, scale, offset, rule, .. }, &[x]) => {
            cast::pack(x, [scale, offset].map(|number| number.number().to_f64()), CastTarget::new(to, rule), notes)
        }
        (Op::KeepBits { dtype, bits, overflow }, &[x]) => cast::keep_bits(x, dtype, bits, overflow, notes),
        (Op::Unary(Unary::Invert, DType::Bool), &[x]) => Some(!x),
        (Op::Unary(op, dtype), &[x]) if dtype.kind() == Kind::Integer => integer::unary(op, x, dtype),
        (Op::Unary(op, dtype), &[x]) if is_real(dtype) => float::unary(op, x, notes),
        (Op::Binary(op, DType::Bool), &[x, y]) => integer::bitwise(op, x, y),
        (Op::Binary(op, dtype), &[x, y]) if dtype.kind() == Kind::Integer => integer::binary(op, [x, y], dtype, notes),
        (Op::Binary(op, dtype), &[x, y]) if is_real(dtype) => float::binary(op, x, y),
        (Op::Checked { op, .. }, &[x, y]) => integer::checked(op, [x, y], ty, notes),
        (Op::Compare(op, ..), &[x, y]) => Some(integer::compare(op, x, y)),
        (Op::Select(_), &[condition, yes, no]) => Some(condition.choose(yes, no)),
        (Op::Note(event, _), &[flag, value]) => {
            let figure = match event {
                Event::Nodata => Figure::Nodata,
                Event::Clamped => Figure::Clamped,
                Event::Unmasked => Figure::Unmasked,
                Event::Fault(_) => Figure::Faults,
            };
            notes.push((figure, flag));
            Some(value)
        }
        _ => None,
    }
}
