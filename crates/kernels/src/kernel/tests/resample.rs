use super::Random;
use crate::dtype::{DType, Number, Scalar};
use crate::kernel::Isa;
use crate::kernel::resample::{AreaMethod, Overlaps, Partial, Points, Precision, Quad, Quantiser, Window};

const SIDE: usize = 75;

fn field() -> Vec<f64> {
    let mut random = Random(31);
    (0..SIDE * SIDE).map(|_| if random.below(20) == 0 { f64::NAN } else { random.between(-50.0, 50.0) }).collect()
}

fn window(values: &[f64]) -> Window<'_> {
    Window { bytes: bytemuck::cast_slice(values), width: SIDE, precision: Precision::Double }
}

fn run(len: usize, work: impl FnOnce(&mut [u8])) -> Vec<f64> {
    let mut out = vec![0.0; len];
    work(bytemuck::cast_slice_mut(&mut out));
    out
}

fn assert_near(got: &[f64], want: &[f64]) {
    let is_near = |(got, want): (&f64, &f64)| (got - want).abs() < 1e-4 || (got.is_nan() && want.is_nan());
    assert!(got.len() == want.len() && got.iter().zip(want).all(is_near));
}

fn bits(values: &[f64]) -> Vec<u64> {
    values.iter().map(|value| if value.is_nan() { 0 } else { value.to_bits() }).collect()
}

#[test]
fn points_are_interpolated_alike_at_every_instruction_set() {
    let (values, corners) = (field(), [[-3.1, 2.2], [60.7, 9.3], [4.9, 70.1], [68.7, 77.2]]);
    // No point lies half-way between two pixels, where rounding decides which is the nearest.
    let corners = corners.map(|corner| corner.map(|place| place + 0.000_39));
    let plain = |pixel: usize| {
        let (across, down) = ((pixel % 100) as f64 / 128.0, (pixel / 100) as f64 / 128.0);
        let [x, y] = [0, 1].map(|axis| {
            corners[0][axis]
                + (corners[1][axis] - corners[0][axis]) * across
                + (corners[2][axis] - corners[0][axis]) * down
        });
        let at = |x: f64, y: f64| values[y as usize * SIDE + x as usize];
        if x.min(y) < 0.0 || x.max(y) >= 72.0 || at(x.round(), y.round()).is_nan() {
            return f64::NAN;
        }
        let neighbours = [[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [1.0, 1.0]].map(|[right, below]| {
            let [column, row] = [x.floor() + right, y.floor() + below];
            (at(column, row), (1.0 - (column - x).abs()) * (1.0 - (row - y).abs()))
        });
        let valid = neighbours.iter().filter(|(value, _)| !value.is_nan());
        valid.clone().map(|(value, weight)| value * weight).sum::<f64>() / valid.map(|(_, weight)| weight).sum::<f64>()
    };
    let results = |isa| {
        let mut points = Points::outside(100 * 128);
        points.place(
            isa,
            &Quad { corners, side: 128, part: [0..100, 0..128] },
            (0, 100),
            ([0.0; 2], [72.0; 2], SIDE as f64),
        );
        [Points::bilinear, Points::cubic].map(|method| run(100 * 128, |out| method(&points, isa, window(&values), out)))
    };
    let portable = results(Isa::PORTABLE);
    assert_near(&portable[0], &Vec::from_iter((0..100 * 128).map(plain)));
    for isa in Isa::available() {
        assert!(results(isa).iter().zip(&portable).all(|(own, portable)| bits(own) == bits(portable)));
    }
}

#[test]
fn separable_weights_give_what_their_products_do() {
    let (values, mut axes, mut products) = (field(), [Overlaps::default(), Overlaps::default()], Overlaps::default());
    let members = |pixel: u32| (3 * pixel..3 * pixel + 3).map(|cell| (cell, 1.0 + f64::from(cell % 4)));
    for axis in &mut axes {
        for pixel in 0..25 {
            members(pixel).for_each(|(cell, weight)| axis.push(cell, weight));
            axis.end_pixel();
        }
    }
    for pixel in 0..25 * 25 {
        for (row, height) in members(pixel / 25) {
            members(pixel % 25).for_each(|(column, width)| products.push(row * SIDE as u32 + column, width * height));
        }
        products.end_pixel();
    }
    for method in [AreaMethod::Mean, AreaMethod::Sum] {
        let separable = |isa| run(625, |out| Overlaps::reduce_separable(&axes, isa, method, window(&values), out));
        let sparse = run(625, |out| products.reduce(method, window(&values), &mut Partial::default(), out));
        assert_near(&separable(Isa::PORTABLE), &sparse);
        assert!(Isa::available().into_iter().all(|isa| bits(&separable(isa)) == bits(&separable(Isa::PORTABLE))));
    }
}

#[test]
fn a_stored_value_is_the_nearest_valid_one() {
    let values = [-300.0, -0.5, -0.2, 0.0, 0.5, 1.5, 2.5, 99.9, f64::INFINITY, f64::NAN];
    let gap = Scalar::exact(DType::Int8, Number::Int(0)).unwrap();
    for isa in Isa::available() {
        let (quantiser, mut out) = (Quantiser { gap, is_marker: true, range: [-128.0, 90.0] }, [0i8; 10]);
        assert!(quantiser.run(
            isa,
            Precision::Double,
            bytemuck::cast_slice(&values),
            bytemuck::cast_slice_mut(&mut out)
        ));
        assert_eq!(out, [-128, -1, -1, 1, 1, 2, 2, 90, 90, 0]);
    }
}
