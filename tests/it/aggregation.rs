//! `--each`, `every=`, `by=`, `window=`, `median` and `--stats`.

use serde_json::json;

use crate::Desk;
use crate::cube::{COLUMNS, DAYS, MONTHS, ROWS, mean, present, tabulate, value, zone};
use crate::reader::assert_close;
use crate::support::{numbers, positions, write_group};

/// Results are `float32`, of values below 1,000.
const TOLERANCE: f64 = 1e-4;

fn series(days: std::ops::Range<usize>, at: &[usize]) -> Vec<f64> {
    days.map(|day| value(day, at[0], at[1])).collect()
}

#[test]
fn each_replaces_the_variables_that_have_the_axis_and_keeps_the_rest() {
    let desk = Desk::with_cube();
    desk.ok("in out --each \"nanmean(a, axis='time', every='month')\"");
    let monthly = desk.read("out/v");
    let want = tabulate(&[3, ROWS, COLUMNS], |at| mean(&present(series(MONTHS[at[0]].clone(), &at[1..]))));
    assert_close(&monthly.values, &want, TOLERANCE);
    assert_eq!([&monthly.attributes["units"], &monthly.attributes["cell_methods"]], ["K", "time: mean"]);
    assert_eq!(desk.read("out/time").values, [0.0, 31.0, 60.0]);
    assert_eq!(desk.read("out/zone").values, tabulate(&[ROWS, COLUMNS], |at| zone(at[0], at[1]).into()));
}

#[test]
fn an_array_of_labels_groups_the_map() {
    let (desk, labels) = (Desk::with_cube(), [7, 20, 300]);
    desk.ok("in out --drop time --expr zonal=nansum(v,by=zone)");
    assert_eq!(desk.read("out/zone").values, labels.map(f64::from));
    let total = |at: &[usize]| {
        let members = positions(&[ROWS, COLUMNS]).into_iter().filter(|pixel| zone(pixel[0], pixel[1]) == labels[at[1]]);
        present(members.map(|pixel| value(at[0], pixel[0], pixel[1]))).iter().sum()
    };
    assert_eq!(desk.read("out/zonal").values, tabulate(&[DAYS.len(), 3], total));
}

#[test]
fn a_period_whose_quotes_the_shell_took_is_named() {
    Desk::with_cube().refused("in out --expr m=mean(v,every='month')", 2, "write every='month'");
}

#[test]
fn an_anomaly_subtracts_each_days_own_month() {
    let desk = Desk::with_cube();
    desk.ok("in out --expr \"anomaly=v-nanmean(v, by='month')\"");
    let anomaly = |at: &[usize]| {
        let month = MONTHS.into_iter().find(|month| month.contains(&at[0])).unwrap();
        value(at[0], at[1], at[2]) - mean(&present(series(month, &at[1..])))
    };
    assert_close(&desk.read("out/anomaly").values, &tabulate(&[DAYS.len(), ROWS, COLUMNS], anomaly), TOLERANCE);
}

#[test]
fn a_moving_window_ends_at_each_day() {
    let desk = Desk::with_cube();
    desk.ok("in out --expr smooth=mean(v,axis=time,window=4)");
    let smooth =
        |at: &[usize]| at[0].checked_sub(3).map_or(f64::NAN, |first| mean(&series(first..at[0] + 1, &at[1..])));
    assert_close(&desk.read("out/smooth").values, &tabulate(&[DAYS.len(), ROWS, COLUMNS], smooth), TOLERANCE);
}

#[test]
fn a_median_leaves_out_missing_values() {
    let desk = Desk::with_cube();
    desk.ok("in out --expr composite=nanmedian(v,axis=time) --codec blosc:lz4");
    let median = |at: &[usize]| {
        let mut sorted = present(series(DAYS, at));
        sorted.sort_by(f64::total_cmp);
        (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
    };
    assert_eq!(desk.read("out/composite").values, tabulate(&[ROWS, COLUMNS], median));
}

#[test]
fn stats_describe_the_values_that_are_not_missing() {
    let desk = Desk::with_cube();
    let all = tabulate(&[DAYS.len(), ROWS, COLUMNS], |at| value(at[0], at[1], at[2]));
    let values = present(all.iter().copied());
    let deviations = Vec::from_iter(values.iter().map(|value| (value - mean(&values)).powi(2)));
    let want = [
        values.len() as f64,
        (all.len() - values.len()) as f64,
        values.iter().copied().fold(f64::MAX, f64::min),
        values.iter().copied().fold(f64::MIN, f64::max),
        mean(&values),
        mean(&deviations).sqrt(),
    ];
    let found = &desk.report("--stats in --var v")["arrays"][0];
    let got = ["count", "missing", "min", "max", "mean", "std"].map(|key| found[key].as_f64().unwrap());
    assert_close(&got, &want, 1e-9);
}

#[test]
fn percentiles_set_the_range_of_a_rescale() {
    let desk = Desk::new();
    desk.row("in", &Vec::from_iter((0..=100).map(|n| 10 * n)));
    desk.ok("in out --dtype f64 --rescale p10:p60");
    let want = tabulate(&[101], |at| ((at[0] as f64 - 10.0) / 50.0).clamp(0.0, 1.0));
    assert_close(&desk.read("out").values, &want, 1e-12);
}

#[test]
fn a_time_with_bounds_belongs_to_their_middle() {
    let (desk, time, edges) = (Desk::new(), ("time", 3, 2), [0, 31, 59, 90]);
    write_group(&desk.path("in"));
    desk.array("in/time", &[time], json!({"units": "days since 2001-01-01", "bounds": "edges"}), |at| edges[at[0] + 1]);
    desk.array("in/edges", &[time, ("nv", 2, 2)], json!({}), |at| edges[at[0] + at[1]]);
    desk.array("in/v", &[time], json!({}), |at| at[0] as u16 + 1);
    desk.ok("in out --each \"sum(a, every='season')\"");
    assert_eq!(
        [desk.read("out/v").values, desk.read("out/edges").values],
        [vec![3.0, 3.0], vec![0.0, 59.0, 59.0, 90.0]]
    );
    assert_eq!(numbers(&desk.ok("in - --expr v*month(time) --sel time=2001-02..")), [4.0, 9.0]);
}

#[test]
fn blocks_of_longitudes_cross_the_seam() {
    let (desk, dims) = (Desk::new(), [("y", 2, 2), ("x", 4, 4)]);
    write_group(&desk.path("in"));
    desk.array("in/x", &dims[1..], json!({"units": "degrees_east"}), |at| [358, 4, 10, 16][at[0]]);
    desk.array("in/lon", &dims, json!({"units": "degrees_east"}), |at| {
        [[356, 2, 8, 14], [358, 4, 10, 16]][at[0]][at[1]]
    });
    desk.array("in/v", &dims, json!({"coordinates": "lon"}), |_| 1);
    desk.ok("in out --each mean(a,every=2)");
    assert_eq!([desk.read("out/x").values, desk.read("out/lon").values], [[1.0, 13.0], [0.0, 12.0]]);
}

#[test]
fn a_moving_window_is_centred_in_space() {
    let desk = Desk::with_cube();
    for (flag, before) in [("", 1), (",center=False", 2)] {
        desk.ok(&format!("in out --overwrite --expr top=max(zone,axis=lon,window=3,min_count=1{flag})"));
        let window = |column: usize| column.saturating_sub(before)..COLUMNS.min(column + 3 - before);
        let top = |at: &[usize]| window(at[1]).map(|column| zone(at[0], column)).max().unwrap().into();
        assert_eq!(desk.read("out/top").values, tabulate(&[ROWS, COLUMNS], top));
    }
}

#[test]
fn medians_of_labels_do_not_depend_on_the_budget() {
    // Label 0 has too many members to gather in the least budget, and the others have few.
    let (desk, dims) = (Desk::new(), [("n", 600_000, 50_000)]);
    let (label, value) = (|n: usize| (n % 4 / 3 * (n % 997 * 5)) as u16, |n: usize| (n * n % 65_521) as u16);
    write_group(&desk.path("in"));
    desk.array("in/zone", &dims, json!({}), |at| label(at[0]));
    desk.array("in/v", &dims, json!({}), |at| value(at[0]));
    let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
    (0..dims[0].1).for_each(|n| groups.entry(label(n)).or_default().push(value(n)));
    let want = Vec::from_iter(groups.into_values().map(|mut values| {
        values.sort_unstable();
        f64::from(values[values.len() / 2]).midpoint(values[(values.len() - 1) / 2].into())
    }));
    for flags in ["--threads 3", "--threads 1 --max-memory 20MiB"] {
        desk.ok(&format!("in out --overwrite --expr m=median(v,by=zone) {flags}"));
        assert_eq!(desk.read("out/m").values, want);
    }
}

#[test]
fn results_that_a_subscript_leaves_out_are_not_cast_or_counted() {
    let desk = Desk::new();
    desk.row("in", &[1, 3, 5, 7, 900, 1000]);
    let jobs: [(&str, &[f64]); 4] = [
        ("mean(a,axis=0,every=2)[:2]", &[2.0, 6.0]),
        ("median(a,axis=0,every=2)[1::-1]", &[6.0, 2.0]),
        ("cumsum(a,axis=0)[:4:3]", &[1.0, 16.0]),
        ("max(a,axis=0,window=2,min_count=1)[1:4]", &[3.0, 5.0, 7.0]),
    ];
    for (expression, want) in jobs {
        desk.ok(&format!("in out --overwrite --expr {expression} --dtype u8"));
        assert_eq!(desk.read("out").values, want, "{expression}");
        let report = desk.report(&format!("in out --overwrite --expr {expression} --dtype u8 --out-of-range clamp"));
        assert_eq!(report["arrays"][0]["clamped"], 0, "{expression}");
    }
}
