//! Whole tapes and reductions through `Machine`, over several batches.

use zarr_convert_kernels::dtype::DType::{self, *};
use zarr_convert_kernels::dtype::{Number, Scalar};
use zarr_convert_kernels::kernel::{Accumulator, Binary, CastRule, Fold, Isa, Op, Overflow, Tally, Unary};

use super::{double, noise, offloaded, queue, single, step};
use crate::backend::{Failure, Machine, Program, States, Strided};
use crate::expr::{Slot, Tape};

/// The program on the CPU, and on the device in batches of `batch`.
fn both(tape: &Tape, folds: &[(Fold, DType)], batch: usize) -> [(Machine, Program); 2] {
    let (mut machine, mut program) = (Machine::default(), offloaded(tape.clone(), folds));
    machine.batcher.queue = Some(queue());
    program.offload.as_mut().unwrap().layout.batch = batch;
    [(Machine::default(), Program::new(tape.clone(), Isa::detect().unwrap()).unwrap()), (machine, program)]
}

fn rows<B>(bytes: B, pitch: usize, dtype: DType) -> Strided<B> {
    Strided { bytes, offset: 0, strides: [(pitch * dtype.size()) as isize, dtype.size() as isize][..].into() }
}

/// `sin(a) / b * 100`, as it is, and packed into `int8` under `overflow`.
fn formula(overflow: Overflow) -> Tape {
    let float = |slot| (slot, Float32);
    let [hundred, first, second] = [0, 1, 2].map(Slot::Register);
    let rule = CastRule { overflow, nan: Scalar::nearest(Int8, Number::Int(-7)), ..CastRule::default() };
    let pack = Op::Pack { from: Float32, to: Int8, scale: double(0.5), offset: double(1.0), rule };
    Tape {
        inputs: vec![Float32, Int16],
        outputs: vec![Float32, Int8],
        registers: vec![4; 4],
        prelude: vec![step(Op::Constant(Scalar::nearest(Float32, Number::Int(100)).unwrap()), &[], hundred)],
        steps: vec![
            step(Op::Unary(Unary::Sin, Float32), &[float(Slot::Input(0))], first),
            step(Op::Cast { from: Int16, to: Float32, rule: CastRule::default() }, &[(Slot::Input(1), Int16)], second),
            step(Op::Binary(Binary::Divide, Float32), &[float(first), float(second)], Slot::Register(3)),
            step(Op::Binary(Binary::Multiply, Float32), &[float(Slot::Register(3)), float(hundred)], Slot::Output(0)),
            step(pack, &[float(Slot::Output(0))], Slot::Output(1)),
        ],
    }
}

type StoreResult = Result<(Vec<u8>, Vec<u8>, Vec<Tally>), Box<Failure>>;

/// Runs the program over 30 rows of 700, with one row of divisors for all, and gaps between the rows of one output.
fn store((mut machine, program): (Machine, Program), angles: &[f32], divisors: &[i16]) -> StoreResult {
    let inputs = [rows(bytemuck::cast_slice(angles), 700, Float32), rows(bytemuck::cast_slice(divisors), 0, Int16)];
    let (mut floats, mut codes, mut tallies) = (vec![0; 30 * 700 * 4], vec![0; 30 * 711], vec![Tally::default(); 2]);
    let outputs = &mut [rows(&mut floats[..], 700, Float32), rows(&mut codes[..], 711, Int8)];
    machine.store(&program, &[30, 700], &inputs, outputs, &mut tallies).unwrap()?;
    Ok((floats, codes, tallies))
}

fn angles(count: usize) -> Vec<f32> {
    (0..count).map(|n| (noise(n) % 2000) as f32 / 7.0).collect()
}

#[test]
fn a_fused_tape_gives_each_output_its_values_and_counts() {
    let (mut angles, divisors) = (angles(30 * 700), (0..700).map(|n| n % 9 - 4).collect::<Vec<_>>());
    (angles[3], angles[20_999]) = (f32::NAN, f32::INFINITY);
    // A huge angle sends the second batch to the CPU, and it must count once.
    angles[9000] = 1e30;
    let [expected, got] = both(&formula(Overflow::Clamp), &[], 8192).map(|it| store(it, &angles, &divisors).unwrap());
    assert!(expected.2[1].clamped > 0 && expected.2[1].nodata > 0 && expected.2[1].max_error > 0.0);
    assert!(got == expected, "{:?}, not {:?}", got.2, expected.2);
}

#[test]
fn a_fault_in_a_later_batch_is_named() {
    let mut angles = vec![0.1; 30 * 700];
    angles[20 * 700 + 650] = 1.5;
    let [_, device] = both(&formula(Overflow::Error), &[], 8192);
    let failure = store(device, &angles, &[1; 700]).unwrap_err();
    assert_eq!((&failure.position[..], failure.output), (&[20, 650][..], 1));
}

/// Each row of `values` reduced, on the CPU and on the device.
fn reduce(op: Op, fold: Fold, values: &[u8], row: usize, batch: usize) -> [Vec<u8>; 2] {
    let dtype = op.dtype();
    let count = values.len() / dtype.size() / row;
    both(&single(op, &[dtype]), &[(fold, dtype)], batch).map(|(mut machine, program)| {
        let mut accumulators = [Accumulator::new(fold, dtype, Isa::detect().unwrap()).unwrap()];
        accumulators[0].reset(count).unwrap();
        let layout = Strided { bytes: &mut accumulators[..], offset: 0, strides: [1, 0][..].into() };
        let (states, inputs) = (States { layout, row_axes: 1 }, [rows(values, row, dtype)]);
        machine.fold(&program, &[count, row], &inputs, states, &mut program.tallies()).unwrap().unwrap();
        let mut results = vec![0; count * fold.dtype(dtype).size()];
        let overflow = accumulators[0].finish(0, &mut results);
        results.extend(overflow.map(|at| at as u8));
        results
    })
}

fn copy(dtype: DType) -> Op {
    Op::Cast { from: dtype, to: dtype, rule: CastRule::default() }
}

#[test]
fn reductions_agree_with_the_cpu_for_rows_short_and_long() {
    let mut folds = vec![(Fold::Count, Bool), (Fold::FloatSum, Float32), (Fold::FloatSum, Float64)];
    for flag in [false, true] {
        folds.extend([Int64, UInt64].map(|dtype| (Fold::IntegerSum { wrap: flag }, dtype)));
        folds.push((Fold::Product { wrap: flag }, Int64));
        for dtype in [Bool, Int8, UInt16, Int32, UInt32, Int64, UInt64, Float32, Float64] {
            folds.extend([(Fold::Min { skip_nan: flag }, dtype), (Fold::Max { skip_nan: flag }, dtype)]);
        }
    }
    for (fold, dtype) in folds {
        for row in [1, 5, 16, 129, 1024, 1025, 2500] {
            // Floats are whole, so that their sums are exact in any order.
            let value = |n: usize| match (dtype.has_nan(), n / row) {
                (true, 0) if n.is_multiple_of(40) => Scalar::nan(dtype).unwrap(),
                (true, 1) => Scalar::nearest(dtype, Number::Float(if n % 7 == 3 { -0.0 } else { 0.0 })).unwrap(),
                (true, _) => Scalar::nearest(dtype, Number::Int((noise(n) as i16).into())).unwrap(),
                _ if dtype == Bool => Scalar::from_bits(dtype, noise(n).is_multiple_of(200).into()),
                (_, 0 | 1) if dtype == Int64 => Scalar::from_bits(dtype, noise(n) as i32 as u128),
                _ => Scalar::from_bits(dtype, noise(n).into()),
            };
            let values: Vec<u8> = (0..4 * row).flat_map(|n| value(n).bytes().to_vec()).collect();
            let [expected, got] = reduce(copy(dtype), fold, &values, row, 1024);
            assert_eq!(got, expected, "{fold:?} of {dtype} in rows of {row}");
        }
    }
}

#[test]
fn a_double_sum_is_compensated() {
    let values: Vec<f64> = (0..3000).map(|n| [1e17, 1.0, -1e17][n % 3]).collect();
    let [_, got] = reduce(copy(Float64), Fold::FloatSum, bytemuck::cast_slice(&values), 3000, 1024);
    assert_eq!(got, 1000f64.to_le_bytes());
}

#[test]
fn a_row_sums_alike_whatever_shares_its_batch() {
    let mut values: Vec<f32> = (0..3 * 300).map(|n| (noise(n) % 1000) as f32 * 0.37f32.powi(n as i32 % 30)).collect();
    // A huge angle sends the batch to the CPU, whose own sums would differ in their last bits.
    values[700] = 1e30;
    let sums = |values: &[f32]| {
        reduce(Op::Unary(Unary::Sin, Float32), Fold::FloatSum, bytemuck::cast_slice(values), 300, 1024)
    };
    let [on_cpu, together] = sums(&values);
    let apart: Vec<u8> = values.chunks(300).flat_map(|row| sums(row)[1].clone()).collect();
    assert_eq!(together, apart);
    assert_ne!(together, on_cpu);
}
