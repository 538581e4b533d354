use super::Random;
use crate::dtype::DType::{Float32, Float64, Int64};
use crate::kernel::{Accumulator, Fold, Isa, Quantile, RadixSelect, RowGroups, Selector, Table, WindowShape};

fn floats(bytes: &[u8]) -> Vec<f64> {
    bytes.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect()
}

/// A quantile found by sorting. The values are multiples of 4 and the fractions of 1/4, so it is exact.
fn plain_quantile(values: &[f64], fraction: f64, skip_nan: bool) -> Option<f64> {
    let mut numbers = Vec::from_iter(values.iter().copied().filter(|value| !value.is_nan()));
    numbers.sort_by(f64::total_cmp);
    let place = (numbers.len().checked_sub(1).filter(|_| skip_nan || numbers.len() == values.len())?) as f64 * fraction;
    let (low, high) = (numbers[place.floor() as usize], numbers[place.ceil() as usize]);
    Some(low + (high - low) * place.fract())
}

#[test]
fn networks_selection_and_histograms_give_the_quantile_of_a_sort() {
    let mut random = Random(19);
    for rows in (1..70).chain([255, 256, 257]) {
        let (columns, fraction, skip_nan) = (1 + random.below(40), random.below(5) as f64 / 4.0, rows % 3 > 0);
        let mut value = |_| if random.below(50) == 0 { f64::NAN } else { 4.0 * (random.below(200) as f64 - 100.0) };
        let (values, dtype) = (Vec::from_iter((0..rows * columns).map(&mut value)), [Float32, Float64][rows % 2]);
        let bytes = match dtype {
            Float32 => Vec::from_iter(values.iter().flat_map(|&value| (value as f32).to_le_bytes())),
            _ => Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes())),
        };
        let column = |column| Vec::from_iter(values[column..].iter().step_by(columns).copied());
        let expected = Vec::from_iter((0..columns).map(|n| plain_quantile(&column(n), fraction, skip_nan)));
        let numbers = |results: Vec<f64>| Vec::from_iter(results.into_iter().map(|x| Some(x).filter(|x| !x.is_nan())));
        let (quantile, groups) =
            (Quantile::new(fraction, skip_nan, 0), &RowGroups { rows: (0..rows as u32).collect(), ends: vec![rows] });
        for isa in Isa::available() {
            let mut out = vec![0; 8 * columns];
            Selector::default().select(isa, quantile, Table { dtype, values: &bytes, columns, groups }, &mut out);
            assert_eq!(numbers(floats(&out)), expected, "{rows} rows");
        }
        let mut search = RadixSelect::new(quantile, dtype, columns, [4, 8][rows / 2 % 2]);
        while !search.is_done() {
            search.add((0..columns as u32).cycle(), &bytes);
            search.end_round();
        }
        assert_eq!(numbers(search.results().collect()), expected, "{rows} rows");
    }
}

#[test]
fn a_moving_sum_is_the_sum_of_each_window() {
    let mut random = Random(20);
    for len in [1, 2, 5, 16, 17, 33, 50].map(Some).into_iter().chain([None]) {
        let (columns, end, past) = (1 + random.below(20), 120, 9);
        let values = Vec::from_iter((0..end * columns).map(|_| random.below(1000) as i64 - 500));
        let sum = |place: usize| {
            let (row, column) = (place / columns, place % columns);
            let rows = len.map_or(0, |len| (row + 1).saturating_sub(len))..end.min(row + 1);
            rows.map(|row| values[row * columns + column]).sum::<i64>()
        };
        let expected = Vec::from_iter((0..(end + past) * columns).flat_map(|place| sum(place).to_le_bytes()));
        let bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
        for isa in Isa::available() {
            let accumulator = Accumulator::new(Fold::IntegerSum { wrap: false }, Int64, isa).unwrap();
            let mut window = accumulator.window(WindowShape { len, columns, first: 0, end: end as u64 }).unwrap();
            let (mut out, step) = (vec![0; expected.len()], 7 * 8 * columns);
            for (n, out) in out.chunks_mut(step).enumerate() {
                assert_eq!(window.push(bytes.chunks(step).nth(n).unwrap_or(&[]), out), None);
            }
            assert!(out == expected, "a window of {len:?}");
        }
    }
}
