//! The functions along an axis, the options of groups, and classes, units and areas.

use serde_json::json;

use crate::Desk;
use crate::cube::{COLUMNS, DAYS, MONTHS, ROWS, mean, present, tabulate, value, zone};
use crate::reader::assert_close;
use crate::support::numbers;

const SHAPE: [usize; 3] = [DAYS.end, ROWS, COLUMNS];

#[track_caller]
fn check(desk: &Desk, expression: &str, shape: &[usize], want: impl Fn(&[usize]) -> f64) {
    let got = numbers(&desk.ok(&format!("in - --expr \"{expression}\"")));
    assert_close(&got, &tabulate(shape, want), 1e-3);
}

fn series(days: impl IntoIterator<Item = usize>, at: &[usize]) -> Vec<f64> {
    days.into_iter().map(|day| value(day, at[at.len() - 2], at[at.len() - 1])).collect()
}

fn total(values: Vec<f64>) -> f64 {
    present(values).iter().sum()
}

#[test]
fn groups_have_least_counts_edges_and_windows() {
    let desk = Desk::with_cube();
    check(&desk, "nanmean(v, every='month', min_count=28)", &[3, ROWS, COLUMNS], |at| {
        let known = present(series(MONTHS[at[0]].clone(), at));
        if known.len() < 28 { f64::NAN } else { mean(&known) }
    });
    check(&desk, "nansum(v, every='month', closed='right')", &[4, ROWS, COLUMNS], |at| {
        total(series([0..1, 1..32, 32..61, 61..70][at[0]].clone(), at))
    });
    check(&desk, "nansum(v, every='year', offset='1 month')", &[2, ROWS, COLUMNS], |at| {
        total(series([0..31, 31..70][at[0]].clone(), at))
    });
    check(&desk, "nancumsum(v, every='month')", &SHAPE, |at| {
        total(series(MONTHS.iter().rfind(|month| month.start <= at[0]).unwrap().start..=at[0], at))
    });
    check(&desk, "mean(v, window='3 days')", &SHAPE, |at| {
        at[0].checked_sub(2).map_or(f64::NAN, |first| mean(&series(first..=at[0], at)))
    });
    check(&desk, "nanmean(v, by='dayofyear', window=3)", &SHAPE, |at| {
        mean(&present(series(at[0].saturating_sub(1)..DAYS.end.min(at[0] + 2), at)))
    });
    check(&desk, "nanquantile(v, [1, 0], axis='time')", &[2, ROWS, COLUMNS], |at| {
        series(DAYS, at).into_iter().fold(f64::NAN, [f64::max, f64::min][at[0]])
    });
    check(&desk, "days_in_month(time)", &[DAYS.end], |at| if MONTHS[1].contains(&at[0]) { 29.0 } else { 31.0 });
}

#[test]
fn slopes_are_for_each_unit_of_the_coordinate() {
    let desk = Desk::with_cube();
    check(&desk, "trend(v, axis='time') / 365.25", &[ROWS, COLUMNS], |at| {
        let days = Vec::from_iter(DAYS.filter(|&day| !value(day, at[0], at[1]).is_nan()));
        let middle = mean(&Vec::from_iter(days.iter().map(|&day| day as f64)));
        let moment = |of: &dyn Fn(usize) -> f64| days.iter().map(|&day| (day as f64 - middle) * of(day)).sum::<f64>();
        moment(&|day| value(day, at[0], at[1])) / moment(&|day| day as f64)
    });
    check(&desk, "gradient(v, axis='lat')", &SHAPE, |at| {
        let (before, after) = (at[1].saturating_sub(1), (at[1] + 1).min(ROWS - 1));
        (value(at[0], after, at[2]) - value(at[0], before, at[2])) / (-10.0 * (after - before) as f64)
    });
}

#[test]
fn gaps_are_filled_and_values_interpolated() {
    let desk = Desk::with_cube();
    // The cube has no two missing values in a row.
    let near = |at: &[usize], step| match at[0].checked_add_signed(step).filter(|day| DAYS.contains(day)) {
        Some(day) => value(day, at[1], at[2]),
        None => f64::NAN,
    };
    for (name, [one, other]) in [("ffill", [-1, -1]), ("bfill", [1, 1]), ("fill_gaps", [-1, 1])] {
        check(&desk, &format!("{name}(v, axis='time')"), &SHAPE, |at| match near(at, 0) {
            own if own.is_nan() => (near(at, one) + near(at, other)) / 2.0,
            own => own,
        });
    }
    let between = |at: &[usize]| 0.75 * value(at[0], 1, at[1]) + 0.25 * value(at[0], 2, at[1]);
    check(&desk, "interp(v, lat=37.5)", &[DAYS.end, COLUMNS], between);
    check(&desk, "interp(v, lat * 2 + zone * 0, 75, axis='lat')", &[DAYS.end, COLUMNS], between);
}

#[test]
fn a_gaussian_spreads_a_point_into_a_bell() {
    let desk = Desk::new();
    desk.array("in", &[("y", 21, 8), ("x", 30, 7)], json!({}), |at| 1000 * u16::from(at == [10, 12]));
    let bell = |distance: f64| if distance.abs() > 4.0 { 0.0 } else { (-0.5 * distance * distance).exp() };
    let whole = (-4..=4).map(|distance| bell(distance.into())).sum::<f64>().powi(2);
    check(&desk, "gaussian(a, 1)", &[21, 30], |at| 1e3 * bell(at[0] as f64 - 10.0) * bell(at[1] as f64 - 12.0) / whole);
}

#[test]
fn classes_units_and_areas() {
    let desk = Desk::with_cube();
    check(&desk, "lookup(zone, {(7, 20): 1}, default=5)", &SHAPE[1..], |at| match zone(at[0], at[1]) {
        300 => 5.0,
        _ => 1.0,
    });
    desk.refused("in - --expr 'lookup(zone, {7: 1, 20: 2})'", 1, "does not list 300");
    check(&desk, "to_units(v, 'degC')", &SHAPE, |at| value(at[0], at[1], at[2]) - 273.15);
    check(&desk, "to_units(v - v[0], 'degF')", &SHAPE, |at| {
        1.8 * (value(at[0], at[1], at[2]) - value(0, at[1], at[2]))
    });
    check(&desk, "cell_area(v) / 1e12", &SHAPE[1..], |at| {
        let sine = |edge: usize| (55.0 - 10.0 * edge as f64).to_radians().sin();
        6.371f64.powi(2) * 60f64.to_radians() * (sine(at[0]) - sine(at[0] + 1))
    });
}
