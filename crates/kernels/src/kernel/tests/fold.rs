use super::{Random, bytes_of, codes_of, float};
use crate::dtype::DType::{self, *};
use crate::dtype::{Number, Scalar};
use crate::kernel::{Accumulator, Fold, Isa};

/// The result, or `None` for an overflow: all at once, value by value, and in halves that are merged.
fn three_ways(fold: Fold, dtype: DType, codes: &[u128]) -> [Option<u128>; 3] {
    let (bytes, out_type) = (bytes_of(dtype, codes.iter().copied()), fold.dtype(dtype));
    let mut results = Isa::available().into_iter().map(|isa| {
        let [mut main, mut other] = [(); 2].map(|()| Accumulator::new(fold, dtype, isa).unwrap());
        main.reset(1).unwrap();
        main.fold_all(0, &bytes);
        main.reset(40).unwrap();
        other.reset(40).unwrap();
        main.fold_all(0, &bytes);
        bytes.chunks(dtype.size()).for_each(|value| main.fold_each(2, &value.repeat(38)));
        let (first, second) = bytes.split_at(codes.len() / 2 * dtype.size());
        main.fold_all(1, first);
        other.fold_all(1, second);
        main.merge(&other);
        let result = |index| {
            let mut out = vec![0; out_type.size()];
            main.finish(index, &mut out).is_none().then(|| codes_of(out_type, &out)[0])
        };
        assert_eq!(result(2), result(39));
        [0, 2, 1].map(result)
    });
    let first = results.next().unwrap();
    assert!(results.all(|other| other == first), "isas differ on {fold:?}");
    first
}

fn of_floats(fold: Fold, dtype: DType, values: &[f64]) -> [f64; 3] {
    let codes: Vec<_> = values.iter().map(|&value| float(dtype, value)).collect();
    three_ways(fold, dtype, &codes).map(|code| {
        let result = Scalar::from_bits(fold.dtype(dtype), code.unwrap());
        assert!(!result.number().is_nan() || Some(result) == Scalar::nan(result.dtype()));
        result.number().to_f64()
    })
}

fn assert_floats(fold: Fold, dtype: DType, values: &[f64], expected: f64) {
    assert_eq!(of_floats(fold, dtype, values).map(f64::to_bits), [expected.to_bits(); 3], "{fold:?} of {values:?}");
}

fn assert_integers(fold: Fold, dtype: DType, values: &[i128], expected: Option<i128>) {
    let codes: Vec<_> = values.iter().map(|&value| value as u128).collect();
    let expected = expected.map(|value| Scalar::from_bits(fold.dtype(dtype), value as u128).bits());
    assert_eq!(three_ways(fold, dtype, &codes), [expected; 3], "{fold:?} of {values:?}");
}

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

#[test]
fn folds_of_every_length_match_plain_loops() {
    let mut random = Random(9);
    for len in 1..140 {
        let whole: Vec<_> = (0..len).map(|_| random.below(250) as i128 - 125).collect();
        let values: Vec<_> = whole.iter().map(|&value| value as f64).collect();
        let (sum, least, greatest) = (whole.iter().sum(), whole.iter().min().copied(), whole.iter().max().copied());
        for dtype in [Float32, Float64] {
            assert_floats(Fold::FloatSum, dtype, &values, sum as f64);
            assert_floats(Fold::Min { skip_nan: false }, dtype, &values, least.unwrap() as f64);
            assert_floats(Fold::Max { skip_nan: true }, dtype, &values, greatest.unwrap() as f64);
        }
        let positive: Vec<_> = whole.iter().map(|value| value + 125).collect();
        for (signed, unsigned) in [(Int8, UInt8), (Int16, UInt16), (Int32, UInt32), (Int64, UInt64)] {
            assert_integers(Fold::Min { skip_nan: false }, signed, &whole, least);
            assert_integers(Fold::Max { skip_nan: false }, signed, &whole, greatest);
            assert_integers(Fold::Min { skip_nan: false }, unsigned, &positive, least.map(|value| value + 125));
            assert_integers(Fold::Max { skip_nan: false }, unsigned, &positive, greatest.map(|value| value + 125));
        }
        assert_integers(Fold::IntegerSum { wrap: false }, Int64, &whole, Some(sum));
        let flags: Vec<_> = whole.iter().map(|value| value & 1).collect();
        assert_integers(Fold::Count, Bool, &flags, Some(flags.iter().sum()));
        assert_integers(Fold::Max { skip_nan: false }, Bool, &flags, flags.iter().max().copied());

        let spread = values.iter().map(|value| (value - sum as f64 / len as f64).powi(2)).sum::<f64>();
        let far_with_gaps: Vec<_> = values.iter().flat_map(|value| [NAN, value + 1e9]).collect();
        for result in of_floats(Fold::Spread { skip_nan: true }, Float64, &far_with_gaps) {
            assert!((result - spread).abs() <= 1e-7 * spread, "{result} is not {spread}");
        }
    }
}

#[test]
fn the_spread_of_singles_is_accurate_wherever_the_first_value_lies() {
    let mut random = Random(4);
    for first in [9_000_100, 9_000_600, 0] {
        let rest = (0..4000).map(|_| 9_000_000 + random.below(250) as i128);
        let whole = Vec::from_iter([first].into_iter().chain(rest));
        let (count, sum) = (whole.len() as i128, whole.iter().sum::<i128>());
        let spread = (count * whole.iter().map(|value| value * value).sum::<i128>() - sum * sum) as f64 / count as f64;
        let with_gaps = Vec::from_iter(whole.iter().flat_map(|&value| [NAN, value as f64]));
        let [at_once, others @ ..] = of_floats(Fold::Spread { skip_nan: true }, Float32, &with_gaps);
        assert!((at_once - spread).abs() <= 1e-11 * spread, "{at_once} is not {spread}");
        assert!(others.iter().all(|result| (result - spread).abs() <= 1e-9 * spread), "{others:?} is not {spread}");
    }
}

#[test]
fn nothing_and_nothing_but_nan_have_their_results() {
    for dtype in [Float32, Float64] {
        assert_floats(Fold::FloatSum, dtype, &[], 0.0);
        assert_floats(Fold::Min { skip_nan: false }, dtype, &[], INF);
        assert_floats(Fold::Max { skip_nan: false }, dtype, &[], -INF);
        for fold in [Fold::Min { skip_nan: true }, Fold::Max { skip_nan: true }] {
            assert_floats(fold, dtype, &[], NAN);
            assert_floats(fold, dtype, &[NAN; 50], NAN);
            assert_floats(fold, dtype, &[NAN, INF, NAN], INF);
        }
        for fold in [Fold::Min { skip_nan: false }, Fold::Max { skip_nan: false }, Fold::FloatSum] {
            assert_floats(fold, dtype, &[INF, NAN, -INF], NAN);
        }
        for zeros in [[0.0, -0.0], [-0.0, 0.0]] {
            assert_floats(Fold::Min { skip_nan: false }, dtype, &zeros, -0.0);
            assert_floats(Fold::Max { skip_nan: true }, dtype, &zeros, 0.0);
        }
    }
    assert_floats(Fold::Product { wrap: false }, Float64, &[], 1.0);
    for dtype in [Float32, Float64] {
        assert_floats(Fold::Spread { skip_nan: false }, dtype, &[], 0.0);
        assert_floats(Fold::Spread { skip_nan: true }, dtype, &[NAN; 50], 0.0);
        assert_floats(Fold::Spread { skip_nan: false }, dtype, &[0.1; 50], 0.0);
        assert_floats(Fold::Spread { skip_nan: false }, dtype, &[1.0, NAN].repeat(20), NAN);
        assert_floats(Fold::Spread { skip_nan: true }, dtype, &[1.0, INF].repeat(20), NAN);
    }
    assert_integers(Fold::Min { skip_nan: false }, Bool, &[], Some(1));
    assert_integers(Fold::Max { skip_nan: false }, Int16, &[], Some(-32768));
}

#[test]
fn float64_sums_are_compensated_and_survive_infinities() {
    assert_floats(Fold::FloatSum, Float64, &[1e100, 1.0, -1e100].repeat(33), 33.0);
    assert_floats(Fold::FloatSum, Float64, &[1.0, INF, 2.0].repeat(33), INF);
    assert_floats(Fold::FloatSum, Float64, &[-f64::MAX; 40], -INF);
    assert_floats(Fold::FloatSum, Float64, &[INF, -INF], NAN);
}

#[test]
fn only_the_final_integer_total_can_overflow() {
    let (top, bottom) = (i128::from(i64::MAX), i128::from(i64::MIN));
    let (sum, product) = (Fold::IntegerSum { wrap: false }, Fold::Product { wrap: false });
    assert_integers(sum, Int64, &[[top; 20], [-top; 20]].concat(), Some(0));
    assert_integers(sum, Int64, &[top, 1], None);
    assert_integers(sum, UInt64, &[top, top, 1], Some(u64::MAX.into()));
    assert_integers(sum, UInt64, &[top, top, 2], None);
    assert_integers(Fold::IntegerSum { wrap: true }, Int64, &[top, 1], Some(bottom));
    assert_integers(product, Int64, &[top, top, top, 0, top], Some(0));
    assert_integers(product, Int64, &[bottom, -1, -1], Some(bottom));
    assert_integers(product, Int64, &[bottom, -1], None);
    assert_integers(product, UInt64, &[1 << 32, 1 << 32, 3], None);
    assert_integers(Fold::Product { wrap: true }, Int64, &[top, -3, 5], Some(top * -15));

    let mut sums = Accumulator::new(sum, UInt64, Isa::PORTABLE).unwrap();
    sums.reset(4).unwrap();
    sums.fold_all(2, &[0xff; 16]);
    assert_eq!(sums.finish(1, &mut [0; 24]), Some(1));
    assert_eq!(Accumulator::state_bytes(sum, UInt64), 16);
}

#[test]
fn complex_numbers_fold_by_real_then_imaginary_part() {
    let code = |re, im| Scalar::nearest(Complex128, Number::Complex(re, im)).unwrap().bits();
    let values = [code(1.0, 2.0), code(1.0, -1.0), code(3.0, 0.0), code(-5.0, NAN)];
    assert_eq!(three_ways(Fold::Min { skip_nan: true }, Complex128, &values), [Some(values[1]); 3]);
    assert_eq!(three_ways(Fold::Max { skip_nan: true }, Complex128, &values), [Some(values[2]); 3]);
    assert_eq!(three_ways(Fold::Max { skip_nan: false }, Complex128, &values), [Some(code(NAN, NAN)); 3]);
    assert_eq!(three_ways(Fold::Product { wrap: false }, Complex128, &values[..3]), [Some(code(9.0, 3.0)); 3]);
}
