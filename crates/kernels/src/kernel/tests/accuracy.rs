//! Errors of the elementary functions: `float32` against `float64`, and `float64` against `libm`.

use super::{Kernels, Random};
use crate::dtype::DType::{self, Float32, Float64};
use crate::kernel::{Binary, Op, Unary};

type Twin = fn(f64, f64) -> f64;

fn functions(dtype: DType) -> [(Op, Twin); 20] {
    let (unary, binary) = (|op| Op::Unary(op, dtype), |op| Op::Binary(op, dtype));
    [
        (unary(Unary::Exp), |x, _| libm::exp(x)),
        (unary(Unary::Exp2), |x, _| libm::exp2(x)),
        (unary(Unary::Expm1), |x, _| libm::expm1(x)),
        (unary(Unary::Log), |x, _| libm::log(x)),
        (unary(Unary::Log2), |x, _| libm::log2(x)),
        (unary(Unary::Log10), |x, _| libm::log10(x)),
        (unary(Unary::Log1p), |x, _| libm::log1p(x)),
        (unary(Unary::Sin), |x, _| libm::sin(x)),
        (unary(Unary::Cos), |x, _| libm::cos(x)),
        (unary(Unary::Tan), |x, _| libm::tan(x)),
        (unary(Unary::Arcsin), |x, _| libm::asin(x)),
        (unary(Unary::Arccos), |x, _| libm::acos(x)),
        (unary(Unary::Arctan), |x, _| libm::atan(x)),
        (unary(Unary::Sinh), |x, _| libm::sinh(x)),
        (unary(Unary::Cosh), |x, _| libm::cosh(x)),
        (unary(Unary::Tanh), |x, _| libm::tanh(x)),
        (unary(Unary::Cbrt), |x, _| libm::cbrt(x)),
        (binary(Binary::Power), libm::pow),
        (binary(Binary::Arctan2), libm::atan2),
        (binary(Binary::Hypot), libm::hypot),
    ]
}

/// Applies `op` to the arguments, which must be values of its type.
fn evaluate(op: Op, args: &[[f64; 2]]) -> Vec<f64> {
    let single = op.dtype() == Float32;
    let column = |index: usize| -> Vec<u8> {
        let values = args.iter().map(|pair| pair[index]);
        if single {
            values.flat_map(|x| (x as f32).to_le_bytes()).collect()
        } else {
            values.flat_map(f64::to_le_bytes).collect()
        }
    };
    let (out, _) = Kernels::new(op).run(&[&column(0), &column(1)], args.len());
    if single {
        out.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into()).collect()
    } else {
        out.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)).collect()
    }
}

/// The error in units of the last place of `truth`. A wrong NaN, infinity or sign is infinitely wrong.
fn error(result: f64, truth: f64, dtype: DType) -> f64 {
    let format = dtype.float_format().unwrap();
    if truth.is_nan() || result.is_nan() || result.is_sign_negative() != truth.is_sign_negative() {
        return if truth.is_nan() && result.to_bits() == f64::NAN.to_bits() { 0.0 } else { f64::INFINITY };
    }
    if result == truth || (dtype == Float32 && result.is_infinite() && (truth as f32).is_infinite()) {
        return 0.0;
    }
    libm::scalbn(
        (result - truth).abs(),
        format.mantissa_bits as i32 - libm::ilogb(truth).clamp(1 - format.bias, format.bias),
    )
}

/// The worst error, and where it is.
fn worst(op: Op, twin: Twin, args: &[[f64; 2]]) -> (f64, [f64; 2]) {
    let errors = evaluate(op, args)
        .into_iter()
        .zip(args)
        .map(|(result, &[x, y])| (error(result, twin(x, y), op.dtype()), [x, y]));
    errors.fold((0.0, [0.0; 2]), |worst, next| if next.0 > worst.0 { next } else { worst })
}

/// A second argument that keeps the result interesting: a power within range, or a like magnitude.
fn partner(op: Op, x: f64, random: &mut Random) -> f64 {
    match op {
        Op::Binary(Binary::Power, dtype) => {
            let reach = if dtype == Float32 { 152.0 } else { 1080.0 };
            let y = random.between(-reach, reach) / x.abs().log2();
            if x < 0.0 { y.round() } else { y }
        }
        Op::Binary(..) => x * random.between(-2.0, 2.0).powi(3),
        _ => 0.0,
    }
}

/// Checks every `stride`th bit pattern of `float32`.
fn sweep_singles(stride: usize) {
    let mut random = Random(7);
    for (op, twin) in functions(Float32) {
        let (mut codes, mut overall) = ((0..=u32::MAX).step_by(stride).peekable(), (0.0, [0.0; 2]));
        while codes.peek().is_some() {
            let values = codes.by_ref().take(4096).map(|code| f64::from(f32::from_bits(code)));
            let args: Vec<_> = values.map(|x| [x, f64::from(partner(op, x, &mut random) as f32)]).collect();
            overall = std::cmp::max_by(overall, worst(op, twin, &args), |a, b| a.0.total_cmp(&b.0));
        }
        println!("{op:?}: {:.2} ULP at {:?}", overall.0, overall.1);
        assert!(overall.0 <= 4.0, "{op:?}: {overall:?}");
    }
}

#[test]
fn float32_functions_are_within_4_ulp_at_every_exponent() {
    sweep_singles(16_411);
}

#[test]
#[ignore = "takes a minute in a release build; gives the figures in docs/accuracy.md"]
fn float32_functions_are_within_4_ulp_on_a_dense_sweep() {
    sweep_singles(127);
}

#[test]
fn float64_functions_are_within_4_ulp_of_libm() {
    let mut random = Random(8);
    for (op, twin) in functions(Float64) {
        let args: Vec<_> = (0..40_000)
            .map(|index| {
                let x = match index % 4 {
                    0 => f64::from_bits(random.next()),
                    1 => random.between(-2.0, 2.0),
                    2 => random.between(-750.0, 750.0),
                    _ => random.below(1 << (index % 25)) as f64 * std::f64::consts::FRAC_PI_2,
                };
                [x, partner(op, x, &mut random)]
            })
            .collect();
        let (error, at) = worst(op, twin, &args);
        assert!(error <= 4.0, "{op:?}: {error} at {at:?}");
    }
}

#[test]
fn special_values_give_what_c_gives() {
    let mut values =
        vec![0.0, 0.5, 1.0, 2.0, 3.0, 1e-45, 88.7, 89.4, 16777215.0, 1e10, f32::MAX, f32::INFINITY, f32::NAN];
    values.extend(values.clone().iter().map(|x| -x));
    for dtype in [Float32, Float64] {
        let mut values: Vec<_> = values.iter().copied().map(f64::from).collect();
        if dtype == Float64 {
            values.extend([5e-324, 709.78, 710.47, 745.1, 9007199254740991.0, f64::MAX].iter().flat_map(|&x| [x, -x]));
        }
        let args: Vec<_> = values.iter().flat_map(|&x| values.iter().map(move |&y| [x, y])).collect();
        for (op, twin) in functions(dtype) {
            let (error, at) = worst(op, twin, &args);
            assert!(error <= 4.0, "{op:?}: {error} at {at:?}");
        }
    }
}

#[test]
fn whole_answers_come_out_whole() {
    for (dtype, digits) in [(Float32, 10), (Float64, 22)] {
        let exact = |op, cases: Vec<[f64; 3]>| {
            let results = evaluate(op, &cases.iter().map(|case| [case[0], case[1]]).collect::<Vec<_>>());
            assert_eq!(results, cases.iter().map(|case| case[2]).collect::<Vec<_>>(), "{op:?}");
        };
        let powers =
            |base: f64, last| (0..=last).map(move |n| (f64::from(n), (0..n).fold(1.0, |power, _| power * base)));
        exact(Op::Unary(Unary::Log10, dtype), powers(10.0, digits).map(|(n, power)| [power, 0.0, n]).collect());
        exact(Op::Unary(Unary::Log2, dtype), powers(2.0, 127).map(|(n, power)| [power, 0.0, n]).collect());
        exact(Op::Unary(Unary::Exp2, dtype), powers(2.0, 127).map(|(n, power)| [n, 0.0, power]).collect());
        exact(Op::Binary(Binary::Power, dtype), powers(10.0, digits).map(|(n, power)| [10.0, n, power]).collect());
        exact(Op::Binary(Binary::Power, dtype), (-4000..4000).map(f64::from).map(|x| [x, 2.0, x * x]).collect());
        exact(Op::Binary(Binary::Power, dtype), (0..4000).map(f64::from).map(|x| [x * x, 0.5, x]).collect());
        exact(Op::Unary(Unary::Cbrt, dtype), (-255..255).map(f64::from).map(|x| [x * x * x, 0.0, x]).collect());
    }
}

#[test]
fn a_huge_angle_does_not_change_its_neighbours() {
    let mut args: Vec<_> = (0..100).map(|index| [f64::from(index) * 7.25, 0.0]).collect();
    for op in [Op::Unary(Unary::Sin, Float32), Op::Unary(Unary::Tan, Float64)] {
        args[0][0] = 0.0;
        let before = evaluate(op, &args);
        args[0][0] = 2f64.powi(100);
        assert_eq!(evaluate(op, &args)[1..], before[1..]);
    }
}
