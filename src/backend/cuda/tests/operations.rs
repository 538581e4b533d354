//! Each operation gives the CPU's bits, counts and faults.

use zarr_convert_kernels::dtype::DType::{self, *};
use zarr_convert_kernels::dtype::{Kind, Number, Rounding, Scalar};
use zarr_convert_kernels::kernel::{
    Binary, CastRule, Compare, Event, Fault, Isa, Kernel, Op, Overflow, Tally, Unary, fault_of,
};

use super::{double, noise, offloaded, queue, single};
use crate::backend::cuda::batch::{DeviceQueue, Launch, tally_of};
use crate::backend::cuda::element::register_type;

const INTEGERS: [DType; 8] = [Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64];
const OVERFLOWS: [Overflow; 4] = [Overflow::Error, Overflow::Clamp, Overflow::Wrap, Overflow::Numpy];
const COMPARES: [Compare; 4] = [Compare::Less, Compare::LessEqual, Compare::Equal, Compare::NotEqual];

fn lowered_types() -> impl Iterator<Item = DType> {
    DType::ALL.iter().copied().filter(|&dtype| register_type(dtype).is_some())
}

/// Each number that the type can come near, with its neighbours and in both signs.
fn around(dtype: DType, numbers: impl IntoIterator<Item = f64>) -> Vec<Scalar> {
    let mut values = Vec::new();
    for (number, step) in numbers.into_iter().flat_map(|x| [x, -x]).flat_map(|x| [(x, -1), (x, 0), (x, 1)]) {
        values.extend(match dtype.kind() {
            Kind::Float => Scalar::nearest(dtype, Number::Float(number))
                .map(|near| Scalar::from_bits(dtype, near.bits().wrapping_add_signed(step))),
            _ => Scalar::nearest(dtype, Number::Int((number as i128).saturating_add(step))),
        });
    }
    values.sort_by_key(|value| value.bits());
    values.dedup();
    values
}

/// Random values, of which half are any bits and the others are of ordinary size.
fn random(dtype: DType, count: usize) -> impl Iterator<Item = Scalar> {
    (0..count).filter_map(move |n| match (dtype.kind(), noise(n)) {
        (Kind::Float, bits) if n % 2 == 0 => Some(Scalar::from_bits(dtype, bits.into())),
        (Kind::Float, bits) => {
            Scalar::nearest(dtype, Number::Float(bits as i64 as f64 * 2f64.powi(n as i32 % 13 - 65)))
        }
        (_, bits) => Scalar::nearest(dtype, Number::Int((bits as i64 >> (n % 64)).into())),
    })
}

/// The ends of every type's range, and ties in every precision.
fn cast_edges(dtype: DType) -> Vec<Scalar> {
    let two = |exponent| 2f64.powi(exponent);
    let ends = [1, 2, 3, 4, 7, 8, 15, 16, 31, 32, 63, 64].map(|bits| [two(bits), two(bits) - 0.5, two(bits) + 0.5]);
    let ties = [8, 11, 24].map(|bits| [two(bits) + 1.0, two(bits) + 3.0, two(62) + two(62 - bits), 1.0 + two(-bits)]);
    let tiny = [-14, -24, -25, -126, -133, -134, -149, -150].map(|exponent| [two(exponent), 1.5 * two(exponent)]);
    let huge = [65504.0, 65520.0, 65536.0, two(128) - two(119), two(128) - two(103), two(128), 1e300];
    let others = [0.0, 0.5, 1.0, 5e18, 1e19, 3e19, two(53), two(53) + 2.0, f64::INFINITY, f64::NAN];
    let all = [ends.as_flattened(), ties.as_flattened(), tiny.as_flattened(), &huge, &others].concat();
    around(dtype, all).into_iter().chain(random(dtype, 64)).collect()
}

fn operand_edges(dtype: DType) -> Vec<Scalar> {
    let bits = f64::from(dtype.bits());
    let mut numbers = vec![0.0, 1.0, 3.0, 10.0, bits, (bits / 2.0).exp2(), (bits - 1.0).exp2(), bits.exp2()];
    if dtype.kind() == Kind::Float {
        numbers.extend([0.5, 1e-30, 1e30, 1e-200, 1e200, f64::INFINITY]);
    }
    around(dtype, numbers).into_iter().chain(random(dtype, 40)).collect()
}

fn pairs(left: DType, right: DType) -> Vec<Vec<Scalar>> {
    let right = operand_edges(right);
    operand_edges(left).into_iter().flat_map(|x| right.iter().map(move |&y| vec![x, y])).collect()
}

fn singly(values: impl IntoIterator<Item = Scalar>) -> Vec<Vec<Scalar>> {
    values.into_iter().map(|value| vec![value]).collect()
}

/// Whether the arguments hold a huge angle, which the device leaves to the CPU by calling it a fault.
fn is_huge_angle(op: Op, args: &[Scalar]) -> bool {
    let limit = if op.dtype() == Float32 { 16_777_216.0 } else { 4_194_304.0 };
    let angle = args[0].number().to_f64().abs();
    matches!(op, Op::Unary(Unary::Sin | Unary::Cos | Unary::Tan, _)) && angle > limit && angle.is_finite()
}

/// Launches the kernel itself, so that the CPU cannot step in for it.
fn check(device: &mut dyn DeviceQueue, op: Op, cases: &[Vec<Scalar>]) {
    let dtypes: Vec<_> = cases[0].iter().map(|value| value.dtype()).collect();
    let (offload, size) = (offloaded(single(op, &dtypes), &[]).offload.unwrap(), op.dtype().size());
    let columns = |cases: &[&Vec<Scalar>]| -> [Vec<u8>; 3] {
        std::array::from_fn(|n| cases.iter().filter_map(|case| case.get(n)).flat_map(Scalar::bytes).copied().collect())
    };
    let mut launch = |cases: &[&Vec<Scalar>]| {
        let (layout, out) = (&offload.layout, offload.layout.outputs[0]);
        let (mut upload, download) =
            (vec![layout.tallies.clone()], [layout.tallies.clone(), out..out + cases.len() * size]);
        device.host()[layout.tallies.clone()].fill(0);
        for (&start, column) in layout.inputs.iter().zip(columns(cases)) {
            device.host()[start..][..column.len()].copy_from_slice(&column);
            upload.push(start..start + column.len());
        }
        let launch = Launch { entry: &offload.tape, tasks: cases.len(), args: &[cases.len() as u32] };
        device.run(&upload, &[launch], &download).unwrap();
        (device.host()[download[1].clone()].to_vec(), tally_of(&device.host()[layout.tallies.clone()]))
    };
    let (faulty, sound): (Vec<_>, Vec<_>) = cases.iter().partition(|case| {
        let args = std::array::from_fn(|n| case.get(n).map_or(&[][..], Scalar::bytes));
        fault_of(op, args).is_some() || is_huge_angle(op, case)
    });
    assert_eq!(launch(&faulty).1.faults, faulty.len() as u64, "{op:?} misses a fault");

    let (got, tally) = launch(&sound);
    let (mut expected, mut expected_tally) = (vec![0; got.len()], Tally::default());
    let kernel = Kernel::new(op, Isa::detect().unwrap()).unwrap();
    kernel.run(columns(&sound).each_ref().map(Vec::as_slice), &mut expected, &mut expected_tally);
    for ((got, expected), case) in got.chunks(size).zip(expected.chunks(size)).zip(sound) {
        assert_eq!(got, expected, "{op:?} of {:?}", case.iter().map(|x| (x.number(), x.bits())).collect::<Vec<_>>());
    }
    assert_eq!(tally, expected_tally, "{op:?}");
}

fn rules(to: DType) -> Vec<CastRule> {
    let roundings = <Rounding as clap::ValueEnum>::value_variants();
    let plain = CastRule::default();
    let mut rules = vec![CastRule { exact: true, ..plain }];
    let ends = to.limits().map_or([-9, -9], <[i128; 2]>::from).map(|end| Scalar::nearest(to, Number::Int(end)));
    for (n, overflow) in OVERFLOWS.into_iter().enumerate() {
        let roundings = if overflow == Overflow::Numpy { &roundings[..1] } else { roundings };
        rules.extend(roundings.iter().map(|&rounding| CastRule { rounding, overflow, ..plain }));
        let reserved = |marker: Option<Scalar>| marker.filter(|_| to.kind() == Kind::Integer);
        rules.extend(ends.map(|nan| CastRule { overflow, nan, reserved: reserved(nan), ..plain }));
        rules.extend((n == 0).then_some(CastRule { exact: true, nan: ends[0], ..plain }));
    }
    rules
}

#[test]
fn every_cast_agrees_with_the_cpu() {
    let device = &mut *queue();
    for from in lowered_types() {
        let cases = singly(cast_edges(from));
        for to in lowered_types() {
            rules(to).into_iter().for_each(|rule| check(device, Op::Cast { from, to, rule }, &cases));
        }
    }
}

#[test]
fn packing_agrees_with_the_cpu() {
    let device = &mut *queue();
    for (from, scale, offset) in [(Float32, 0.01, 273.15), (Float64, 2.0, -15.0)] {
        let (cases, scale, offset) = (singly(cast_edges(from)), double(scale), double(offset));
        for to in [UInt4, UInt8, Int16, Int32, UInt64] {
            rules(to).into_iter().for_each(|rule| check(device, Op::Pack { from, to, scale, offset, rule }, &cases));
        }
    }
}

#[test]
fn keeping_bits_agrees_with_the_cpu() {
    let device = &mut *queue();
    for dtype in [Float16, BFloat16, Float32, Float64] {
        let cases = singly(cast_edges(dtype));
        for (bits, overflow) in [0, 1, 6, 10, 22, 60].into_iter().flat_map(|bits| OVERFLOWS.map(|rule| (bits, rule))) {
            check(device, Op::KeepBits { dtype, bits, overflow }, &cases);
        }
    }
}

#[test]
fn float_functions_agree_with_the_cpu() {
    use Unary::*;
    let device = &mut *queue();
    for dtype in [Float32, Float64] {
        let limits = around(dtype, [4_194_304.0, 16_777_216.0, 88.7, 103.9, 709.7, 745.1, std::f64::consts::PI]);
        let cases = singly(cast_edges(dtype).into_iter().chain(limits).chain(random(dtype, 4000)));
        let algebraic = [Negate, Abs, Sign, Sqrt, Cbrt, Floor, Ceil, Trunc, Rint];
        let growth = [Exp, Exp2, Expm1, Log, Log2, Log10, Log1p, Sinh, Cosh, Tanh];
        for op in algebraic.into_iter().chain(growth).chain([Sin, Cos, Tan, Arcsin, Arccos, Arctan]) {
            check(device, Op::Unary(op, dtype), &cases);
        }
    }
}

#[test]
fn float_operators_agree_with_the_cpu() {
    use Binary::*;
    let device = &mut *queue();
    for dtype in [Float32, Float64] {
        let cases = pairs(dtype, dtype);
        let operators = [Add, Subtract, Multiply, Divide, FloorDivide, Remainder, Power];
        for op in operators.into_iter().chain([Minimum, Maximum, Fmin, Fmax, Arctan2, Hypot]) {
            check(device, Op::Binary(op, dtype), &cases);
        }
        COMPARES.into_iter().for_each(|op| check(device, Op::Compare(op, dtype, dtype), &cases));
    }
}

#[test]
fn integer_operators_agree_with_the_cpu() {
    use Binary::*;
    let operators =
        [And, Or, Xor, Add, Subtract, Multiply, Power, FloorDivide, Remainder, Minimum, Maximum, ShiftLeft, ShiftRight];
    let device = &mut *queue();
    for dtype in INTEGERS.into_iter().chain([Bool]) {
        let (cases, values) = (pairs(dtype, dtype), singly(operand_edges(dtype)));
        let (unary, binary) = if dtype == Bool { (1, 3) } else { (4, operators.len()) };
        for &op in &[Unary::Invert, Unary::Negate, Unary::Abs, Unary::Sign][..unary] {
            check(device, Op::Unary(op, dtype), &values);
        }
        operators[..binary].iter().for_each(|&op| check(device, Op::Binary(op, dtype), &cases));
        COMPARES.into_iter().for_each(|op| check(device, Op::Compare(op, dtype, dtype), &cases));
    }
    for (left, right) in [(Int64, Int64), (Int64, UInt64), (UInt64, Int64), (UInt64, UInt64)] {
        let cases = pairs(left, right);
        for (op, out) in operators.into_iter().flat_map(|op| [(op, Int64), (op, UInt64)]) {
            check(device, Op::Checked { op, left, right, out }, &cases);
        }
        COMPARES.into_iter().for_each(|op| check(device, Op::Compare(op, left, right), &cases));
    }
}

#[test]
fn selecting_and_noting_keep_bits_and_count() {
    let device = &mut *queue();
    for dtype in lowered_types() {
        let (values, flag) = (cast_edges(dtype), |n| Scalar::from_bits(Bool, u128::from(noise(n) & 1)));
        let cases: Vec<_> = values.windows(2).enumerate().map(|(n, two)| vec![flag(n), two[0], two[1]]).collect();
        check(device, Op::Select(dtype), &cases);
        let cases: Vec<_> = cases.iter().map(|case| case[..2].to_vec()).collect();
        for event in [Event::Nodata, Event::Clamped, Event::Unmasked, Event::Fault(Fault::OnMarker)] {
            check(device, Op::Note(event, dtype), &cases);
        }
    }
}
