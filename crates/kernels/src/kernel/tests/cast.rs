use super::exact::{self, ExactValue, Expected};
use super::{Kernels, Random, bytes_of, codes_of, float};
use crate::dtype::DType::{self, *};
use crate::dtype::{Kind, Number, Rounding, Scalar};
use crate::kernel::{CastRule, Fault, Op, Overflow, Tally, fault_of};

const ROUNDINGS: [Rounding; 5] = [
    Rounding::NearestEven,
    Rounding::TowardsZero,
    Rounding::TowardsPositive,
    Rounding::TowardsNegative,
    Rounding::NearestAway,
];

fn rule(rounding: Rounding, overflow: Overflow) -> CastRule {
    CastRule { rounding, overflow, ..CastRule::default() }
}

fn every_rule(to: DType) -> Vec<CastRule> {
    let scalar = |value| Scalar::nearest(to, Number::Int(value));
    let mut rules = vec![rule(Rounding::TowardsPositive, Overflow::Numpy)];
    for rounding in ROUNDINGS {
        rules.extend([Overflow::Error, Overflow::Clamp, Overflow::Wrap].map(|overflow| rule(rounding, overflow)));
    }
    rules.extend([0, 1, 8].map(|index| CastRule { exact: true, ..rules[index] }));
    for index in [0, 1, 2, 3, 5, 9, 17] {
        let base = rules[index];
        rules.push(CastRule { nan: scalar(1), ..base });
        if let (Kind::Integer, Some((least, greatest))) = (to.kind(), to.limits()) {
            rules.push(CastRule { nan: scalar(least), reserved: scalar(least), ..base });
            rules.push(CastRule { reserved: scalar(greatest), ..base });
            rules.push(CastRule { reserved: scalar(least), ..base });
        }
    }
    rules
}

fn every_code(dtype: DType) -> Vec<u128> {
    match dtype.limits() {
        Some(_) if dtype == Bool => vec![0, 1, 2, 128, 255],
        Some((least, greatest)) => {
            (least..=greatest).map(|value| Scalar::from_bits(dtype, value as u128).bits()).collect()
        }
        None => (0..1 << dtype.bits()).collect(),
    }
}

/// The values of `from` at and beside the places where a cast to `to` changes its behaviour.
fn edges(from: DType, to: DType) -> Vec<u128> {
    let mut places = vec![0.0, 0.5, 1.0, 1.5, 2.5, 65519.999, 1e30, f64::INFINITY, f64::NAN];
    places.extend([24, 31, 32, 51, 53, 63, 64].map(|exponent| 2f64.powi(exponent) + 1.0));
    for dtype in [from, to] {
        if let Some((least, greatest)) = dtype.limits() {
            places.extend([least, greatest].iter().flat_map(|&limit| [-0.5, 0.0, 0.5].map(|by| limit as f64 + by)));
        } else if let Some(format) = dtype.float_format() {
            let (top, one) = (format.greatest(), format.encode(1.0, Rounding::NearestEven).unwrap());
            let large = format.encode(2f64.powi(60), Rounding::NearestEven).unwrap_or(one);
            for code in [0, 1, (1 << format.mantissa_bits) - 1, one, one + 1, large, top - 1] {
                let (low, high) = (format.decode(code), format.decode(code + 1));
                places.extend([low + (high - low) / 2.0, high]);
            }
            places.extend([format.decode(0) * 0.75, 1.5 * format.decode(top) - format.decode(top - 1) / 2.0]);
        }
    }
    let mut codes = Vec::new();
    for place in places.into_iter().flat_map(|place| [place, -place]) {
        if let Some((least, greatest)) = from.limits() {
            let near = [-1, 0, 1].map(|by| (place as i128).saturating_add(by).clamp(least, greatest));
            codes.extend(near.map(|value| Scalar::from_bits(from, value as u128).bits()));
        } else if let Some(near) = Scalar::nearest(from.part(), Number::Float(place)) {
            codes.extend([u128::MAX, 0, 1].map(|by| near.bits().wrapping_add(by) % (1 << from.part().bits())));
        }
    }
    codes.sort_unstable();
    codes.dedup();
    if from.kind() == Kind::Complex {
        let parts = [1.0, 0.1, f64::NAN, 1e38, f64::INFINITY].map(|value| float(from.part(), value));
        let parts = [&parts[..], &[u128::from(from.float_format().unwrap().greatest()), 1 << (from.bits() / 2 - 1), 0]]
            .concat();
        codes.extend(parts.iter().flat_map(|real| parts.iter().map(move |other| real | other << (from.bits() / 2))));
    }
    codes
}

/// Casts `cases` in one call.
fn check_together(kernels: &Kernels, from: DType, cases: &[(u128, Expected)]) {
    let to = kernels.0.dtype();
    let (out, tally) = kernels.run(&[&bytes_of(from, cases.iter().map(|case| case.0))], cases.len());
    let (width, mut counts) = (8 * to.part().size(), Tally::default());
    for (code, (source, expected)) in codes_of(to, &out).into_iter().zip(cases) {
        let right = [(0, code & ((1 << width) - 1)), (1, code >> width)].iter().all(|&(part, code)| {
            expected.codes[part].map_or_else(
                || !to.has_nan() || matches!(exact::decode(to.part(), code)[0], ExactValue::Nan),
                |expected| expected == code,
            )
        });
        assert!(right, "{:?}: {source:#x} gave {code:#x}, not {expected:x?}", kernels.0);
        counts.clamped += u64::from(expected.clamped);
        counts.wrapped += u64::from(expected.wrapped);
        counts.nodata += u64::from(expected.nodata);
    }
    assert_eq!(tally, counts, "{:?} from {:x?}", kernels.0, cases.first());
}

fn check_edges(sources: impl Iterator<Item = DType>) {
    let mut random = Random(1);
    for (from, &to) in sources.flat_map(|from| DType::ALL.iter().map(move |to| (from, to))) {
        let codes = edges(from, to);
        for rule in every_rule(to) {
            let op = Op::Cast { from, to, rule };
            let (kernels, mut sound) = (Kernels::new(op), Vec::new());
            for &code in &codes {
                let (expected, bytes) = (exact::cast(exact::decode(from, code), to, &rule), code.to_le_bytes());
                assert_eq!(fault_of(op, [&bytes, &[], &[]]), expected.err(), "{op:?} of {code:#x}");
                // Each case is cast alone, so that no neighbour sends it to a later tier.
                let (kernel, mut out, mut tally) = (kernels.1.last().unwrap(), [0; 16], Tally::default());
                kernel.run([&bytes, &[], &[]], &mut out[..to.size()], &mut tally);
                assert_eq!(tally.faults > 0, expected.is_err(), "{op:?} of {code:#x}");
                if let Ok(expected) = expected {
                    let counts = [expected.clamped, expected.wrapped, expected.nodata].map(u64::from);
                    assert_eq!([tally.clamped, tally.wrapped, tally.nodata], counts, "{op:?} of {code:#x}");
                    if let [Some(real), Some(imaginary)] = expected.codes {
                        assert_eq!(
                            u128::from_le_bytes(out),
                            real | imaginary << to.part().bits(),
                            "{op:?} of {code:#x}"
                        );
                    }
                    sound.push((code, expected));
                }
            }
            check_together(&kernels, from, &sound);
            sound.retain(|(_, expected)| !(expected.clamped || expected.wrapped || expected.nodata));
            check_together(&kernels, from, &sound.iter().copied().cycle().take(random.below(160)).collect::<Vec<_>>());
        }
    }
}

#[test]
fn ordinary_edge_values_cast_exactly_under_every_rule() {
    check_edges(DType::ALL[..15].iter().copied());
}

#[test]
fn narrow_edge_values_cast_exactly_under_every_rule() {
    check_edges(DType::ALL[15..].iter().copied());
}

/// A loop that only watches the extremes must notice any one value, in any lane.
#[test]
fn each_edge_value_casts_exactly_among_plain_neighbours() {
    let mut random = Random(3);
    for (&from, &to) in DType::ALL[..15].iter().flat_map(|from| DType::ALL.iter().map(move |to| (from, to))) {
        let rules = every_rule(to)
            .into_iter()
            .filter(|rule| ROUNDINGS[..2].contains(&rule.rounding) || rule.overflow == Overflow::Numpy);
        let codes = edges(from, to);
        for rule in rules.filter(|rule| rule.nan.is_none() && !rule.exact) {
            let case = |code: u128| exact::cast(exact::decode(from, code), to, &rule).map(|expected| (code, expected));
            let small = (0..64).filter_map(|_| Scalar::exact(from, Number::Int(random.below(100) as i128)));
            let plain = small.chain(Scalar::exact(from, Number::Int(0))).filter_map(|value| case(value.bits()).ok());
            let plain: Vec<_> = plain.filter(|(_, expected)| !expected.clamped && !expected.wrapped).collect();
            let plain: Vec<_> = plain.into_iter().cycle().take(37).collect();
            let kernels = Kernels::new(Op::Cast { from, to, rule });
            for &code in codes.iter().filter(|_| !plain.is_empty()) {
                let (mut cases, place) = (plain.clone(), random.below(32));
                cases[place].0 = code;
                if let Ok(odd) = case(code) {
                    cases[place] = odd;
                    check_together(&kernels, from, &cases);
                } else {
                    let source = bytes_of(from, cases.iter().map(|case| case.0));
                    assert!(kernels.run(&[&source], cases.len()).1.faults > 0, "{:?} of {code:#x}", kernels.0);
                }
            }
        }
    }
}

fn check_every_code(from: DType) {
    let cases: Vec<_> = every_code(from).into_iter().map(|code| (code, exact::decode(from, code))).collect();
    for &to in DType::ALL {
        let mut rules = vec![rule(Rounding::NearestEven, Overflow::Numpy), rule(Rounding::NearestEven, Overflow::Wrap)];
        let rounds = !to.holds(from) && (from.kind(), to.kind()) != (Kind::Integer, Kind::Integer) && to != Bool;
        rules.extend(ROUNDINGS[..if rounds { 5 } else { 1 }].iter().map(|&rounding| rule(rounding, Overflow::Clamp)));
        for rule in rules {
            let sound = cases.iter().filter_map(|&(code, value)| Some((code, exact::cast(value, to, &rule).ok()?)));
            let kernels = Kernels::new(Op::Cast { from, to, rule });
            // The cases are cast in runs, of which many are plain enough for the first tier.
            sound.collect::<Vec<_>>().chunks(1021).for_each(|run| check_together(&kernels, from, run));
        }
    }
}

#[test]
fn every_byte_and_16_bit_integer_casts_exactly() {
    DType::ALL.iter().filter(|dtype| dtype.size() == 1).chain(&[Int16, UInt16]).copied().for_each(check_every_code);
}

#[test]
fn every_16_bit_float_casts_exactly() {
    [Float16, BFloat16].into_iter().for_each(check_every_code);
}

#[test]
fn a_fault_is_seen_at_every_place_in_blocks_of_every_length() {
    for (from, to, bad) in
        [(Float32, UInt8, 256.0), (Float32, Float16, 65520.0), (Int32, Int8, 128.0), (Float64, Int64, 1e19)]
    {
        let kernels = Kernels::new(Op::Cast { from, to, rule: CastRule::default() });
        for len in 0..=140 {
            for place in 0..=len {
                let source = bytes_of(from, (0..len).map(|index| if index == place { float(from, bad) } else { 0 }));
                assert_eq!(kernels.run(&[&source], len).1.faults > 0, place < len);
            }
        }
    }
}

#[test]
fn counts_hold_past_the_width_of_a_lane() {
    let (kernels, len) =
        (Kernels::new(Op::Cast { from: Int8, to: UInt8, rule: rule(ROUNDINGS[0], Overflow::Clamp) }), 200_000);
    assert_eq!(kernels.run(&[&vec![0xff; len]], len).1.clamped, len as u64);
}

#[test]
fn nan_payloads_move_as_in_numpy() {
    for (from, code, to, expected) in [
        (Float32, 0x7f81_2345, Float16, 0x7c09),
        (Float32, 0xff80_0001, Float16, 0xfc01),
        (Float32, 0xffe1_2345, Float16, 0xff09),
        (Float32, 0xff81_2345, BFloat16, 0xffc0),
        (Float16, 0x7c09, Float32, 0x7f81_2000),
        (Float16, 0x7c09, Float64, 0x7ff0_2400_0000_0000),
        (Float8E4M3Fnuz, 0x80, Float32, 0xffc0_0000),
        (Float32, 0x7fc0_0000, Float4E2M1Fn, 0x8),
    ] {
        let kernels = Kernels::new(Op::Cast { from, to, rule: rule(Rounding::NearestEven, Overflow::Numpy) });
        assert_eq!(codes_of(to, &kernels.run(&[&bytes_of(from, [code; 37])], 37).0), [expected; 37], "{from} to {to}");
    }
}

#[test]
fn packing_is_a_cast_of_the_scaled_value_and_reports_its_error() {
    let (scale, offset, mut random) = (0.3, -1.5, Random(2));
    let double = |value| Scalar::from_bits(Float64, float(Float64, value));
    for (from, to) in
        [Float32, Float64].into_iter().flat_map(|from| [Int4, Int8, UInt16, Int32, UInt64].map(|to| (from, to)))
    {
        let mut values = vec![f64::NAN, f64::INFINITY, -1e30, offset, offset + scale / 2.0];
        values.extend((0..700).map(|index| f64::from(random.between(-1.0, 1.0) as f32 * 2f32.powi(index / 20 - 5))));
        values.iter_mut().step_by(11).for_each(|value| *value = f64::NAN);
        for rule in every_rule(to) {
            let op = Op::Pack { from, to, scale: double(scale), offset: double(offset), rule };
            let (kernels, mut source, mut codes, mut counts) =
                (Kernels::new(op), Vec::new(), Vec::new(), Tally::default());
            for value in values.iter().map(|&value| Scalar::from_bits(from, float(from, value))) {
                let x = value.number().to_f64();
                let expected = exact::cast(exact::decode(Float64, ((x - offset) / scale).to_bits().into()), to, &rule);
                assert_eq!(fault_of(op, [value.bytes(), &[], &[]]), expected.err());
                let Ok(Expected { codes: [Some(code), _], clamped, wrapped, nodata }) = expected else {
                    assert_ne!(kernels.run(&[value.bytes()], 1).1.faults, 0);
                    continue;
                };
                let stored = Scalar::from_bits(to, code).number().to_f64();
                let max_error =
                    if clamped || wrapped || x.is_nan() { 0.0 } else { (stored * scale + offset - x).abs() };
                let (clamped, wrapped, nodata) = (clamped.into(), wrapped.into(), nodata.into());
                counts.add(&Tally { clamped, wrapped, nodata, max_error, ..Tally::default() }, 1);
                source.extend_from_slice(value.bytes());
                codes.push(code);
            }
            assert_eq!(kernels.run(&[&source], codes.len()), (bytes_of(to, codes), counts), "{op:?}");
            // The instruction sets must also agree on short runs, of which many have nothing out of range.
            for run in source.chunks(35 * from.size()) {
                kernels.run(&[run], run.len() / from.size());
            }
        }
    }
}

#[test]
fn packing_rounds_ties_as_the_division_does() {
    let double = |value| Scalar::from_bits(Float64, float(Float64, value));
    for (scale, offset) in [(0.1, 0.05), (-10.0, 5.0), (0.01, 0.0), (98.0, 0.0), (0.25, 0.125)] {
        let op = Op::Pack {
            from: Float32,
            to: Int16,
            scale: double(scale),
            offset: double(offset),
            rule: CastRule::default(),
        };
        let kernels = Kernels::new(op);
        for first in (-2000..2000).step_by(16) {
            let values = (first..first + 16).map(|index| f64::from(index) / 8.0 * scale.abs().ceil());
            let (out, _) = kernels.run(&[&bytes_of(Float32, values.clone().map(|x| float(Float32, x)))], 16);
            assert_eq!(out, bytes_of(Int16, values.map(|x| ((x - offset) / scale).round_ties_even() as i128 as u128)));
        }
    }
}

#[test]
fn kept_bits_round_to_even_and_spare_nan_and_infinity() {
    let keep = |dtype, bits, overflow, codes: &[u128]| {
        let op = Op::KeepBits { dtype, bits, overflow };
        let (out, tally) = Kernels::new(op).run(&[&bytes_of(dtype, codes.iter().copied())], codes.len());
        (codes_of(dtype, &out), tally, fault_of(op, [&codes[0].to_le_bytes(), &[], &[]]))
    };
    // A type with the same exponent and fewer mantissa bits is an independent answer.
    let mut random = Random(3);
    let singles = (0..5000).map(|index| u128::from(random.next() as u32 & if index % 2 == 0 { !0x7fff } else { !0 }));
    for (wide, narrow, bits, codes) in
        [(Float16, Float8E5M2, 2, every_code(Float16)), (Float32, BFloat16, 7, singles.collect())]
    {
        for overflow in [Overflow::Clamp, Overflow::Numpy] {
            let (kept, tally, _) = keep(wide, bits, overflow, &codes);
            let mut clamped = 0;
            for (&code, kept) in codes.iter().zip(kept) {
                let expected = exact::cast(exact::decode(wide, code), narrow, &rule(ROUNDINGS[0], overflow)).unwrap();
                assert_eq!(kept, expected.codes[0].map_or(code, |code| code << narrow.bits()));
                clamped += u64::from(expected.clamped);
            }
            assert_eq!(tally.clamped, clamped);
        }
    }
    let (odd, greatest) = (float(Float64, 1.0) + 1, float(Float64, f64::MAX));
    assert_eq!(keep(Float64, 52, Overflow::Error, &[odd, greatest]).0, [odd, greatest]);
    assert_eq!(keep(Float64, 51, Overflow::Error, &[odd, odd + 2]).0, [odd - 1, odd + 3]);
    let (_, tally, fault) = keep(Float64, 3, Overflow::Error, &[greatest]);
    assert_eq!((tally.faults, fault), (1, Some(Fault::OutOfRange)));
}
