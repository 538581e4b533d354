//! Smoothing, filling and interpolation along an axis, beside plain loops.

use super::Random;
use crate::dtype::DType::Float64;
use crate::kernel::Isa;
use crate::kernel::gaussian::{SmoothedAxis, smooth, weights};
use crate::kernel::lines::{Filling, Lines};

fn holed(random: &mut Random, len: usize) -> Vec<f64> {
    Vec::from_iter((0..len).map(|_| if random.below(5) == 0 { f64::NAN } else { random.between(0.0, 100.0) }))
}

fn bytes(values: &[f64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// Every instruction set gives the same bits, which are close to `want`.
fn check(want: &[f64], compute: impl Fn(Isa, &mut [u8])) {
    let mut known = None;
    for isa in Isa::available() {
        let mut out = vec![0; 8 * want.len()];
        compute(isa, &mut out);
        for (got, want) in out.as_chunks().0.iter().copied().map(f64::from_le_bytes).zip(want) {
            assert!((got - want).abs() < 1e-9 || (got.is_nan() && want.is_nan()), "{got} is not {want}");
        }
        assert!(*known.get_or_insert_with(|| out.clone()) == out);
    }
}

#[test]
fn a_gaussian_is_a_weighted_mean_of_the_numbers_around() {
    let (mut random, bell) = (Random(31), weights(1.0));
    for _ in 0..20 {
        let [rows, columns] = [9, 150].map(|most| 1 + random.below(most) as i64);
        let values = holed(&mut random, (rows * columns) as usize);
        let reflected = |at: i64, len: i64| at.rem_euclid(2 * len).min((-1 - at).rem_euclid(2 * len));
        let plain = |at: i64| {
            let (mut sum, mut shares) = (0.0 * values[at as usize], 0.0);
            for (down, across) in (-4i64..=4).flat_map(|down| (-4i64..=4).map(move |across| (down, across))) {
                let place = reflected(at / columns + down, rows) * columns + reflected(at % columns + across, columns);
                let weight = bell[down.unsigned_abs() as usize] * bell[across.unsigned_abs() as usize];
                if !values[place as usize].is_nan() {
                    (sum, shares) = (sum + weight * values[place as usize], shares + weight);
                }
            }
            sum / shares
        };
        let axes = [rows as u64, columns as u64].map(|len| SmoothedAxis {
            weights: &bell,
            len,
            window: 0..len,
            results: 0..len,
        });
        check(&Vec::from_iter((0..rows * columns).map(plain)), |isa, out| {
            smooth(isa, Float64, &axes, true, &bytes(&values), out)
        });
    }
}

#[test]
fn gaps_take_the_line_between_their_ends_and_targets_the_first_crossing() {
    let mut random = Random(32);
    for count in 1..40 {
        let (rows, columns) = (1 + random.below(12), 1 + random.below(70));
        let (lines, values) = (Lines { dtype: Float64, rows, columns }, holed(&mut random, rows * columns));
        let known = |row: &usize, column: usize| !values[row * columns + column].is_nan();
        let filled = |at: usize| {
            let (row, column) = (at / columns, at % columns);
            match ((0..=row).rfind(|own| known(own, column)), (row..rows).find(|own| known(own, column))) {
                (Some(low), Some(high)) => {
                    let (first, last) = (values[low * columns + column], values[high * columns + column]);
                    first + (last - first) * (row - low) as f64 / (high - low).max(1) as f64
                }
                _ => f64::NAN,
            }
        };
        let positions = Vec::from_iter((0..rows).map(|row| row as f64));
        check(&Vec::from_iter((0..rows * columns).map(filled)), |isa, out| {
            out.copy_from_slice(&bytes(&values));
            lines.fill(isa, Filling::Linear { positions: &positions, widest: f64::INFINITY }, out);
        });

        let (heights, targets) = (holed(&mut random, rows * columns), holed(&mut random, count * columns));
        let crossing = |at: usize| {
            let pairs = (at % columns..(rows - 1) * columns).step_by(columns).map(|own| (own, own + columns));
            let shares =
                pairs.map(|(one, next)| (one, next, (targets[at] - heights[one]) / (heights[next] - heights[one])));
            let found = shares.into_iter().find(|(.., share)| (0.0..=1.0).contains(share));
            found.map_or(f64::NAN, |(one, next, share)| values[one] + share * (values[next] - values[one]))
        };
        let given = [&values, &heights, &targets].map(|own| bytes(own));
        check(&Vec::from_iter((0..count * columns).map(crossing)), |isa, out| {
            lines.interpolate(isa, given.each_ref().map(Vec::as_slice), count, out)
        });
    }
}
