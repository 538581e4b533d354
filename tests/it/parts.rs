//! `--part`, `--phase` and `--finalize`.

use crate::Desk;
use crate::cube::{COLUMNS, DAYS, ROWS, tabulate, value};
use crate::reader::assert_close;
use crate::support::files;

const PARTS: usize = 3;
const JOBS: [&str; 5] = [
    "--chunks time=-1,lat=1,lon=1",
    "--var v --dtype i16 --pack auto",
    "--expr anomaly=v-nanmean(v,axis=time)",
    "--expr zonal=nanmax(v,by=zone)",
    "--pyramid 3",
];

fn in_parts(desk: &Desk, line: &str, phases: &[String]) {
    for phase in phases {
        (0..PARTS).for_each(|part| drop(desk.ok(&format!("{line} --part {part}/{PARTS} {phase}"))));
    }
    desk.ok(&format!("{line} --finalize"));
}

fn in_phases(desk: &Desk, line: &str) {
    let count = desk.report(&format!("{line} --dry-run"))["phases"].as_u64().unwrap();
    in_parts(desk, line, &Vec::from_iter((0..count).map(|phase| format!("--phase {phase}"))));
}

#[test]
fn parts_and_phases_give_the_bytes_of_one_run() {
    for flags in JOBS {
        let desk = Desk::with_cube();
        desk.ok(&format!("in whole {flags}"));
        in_parts(&desk, &format!("in parts {flags}"), &[String::new()]);
        in_phases(&desk, &format!("in phases {flags}"));
        let whole = files(&desk.path("whole"));
        assert!(files(&desk.path("parts")) == whole && files(&desk.path("phases")) == whole, "{flags}");
    }
}

#[test]
fn a_range_that_phases_scan_packs_every_value() {
    let desk = Desk::with_cube();
    in_phases(&desk, "in out --var v --dtype i16 --pack auto");
    let want = tabulate(&[DAYS.len(), ROWS, COLUMNS], |at| value(at[0], at[1], at[2]));
    assert_close(&desk.read("out/v").unpacked(i16::MIN.into()), &want, 1000.0 / 65534.0 / 2.0);
}

#[test]
fn a_phase_waits_for_every_part_of_the_one_before() {
    let (desk, line) = (Desk::with_cube(), "in out --var v --dtype i16 --pack auto");
    desk.ok(&format!("{line} --part 0/2 --phase 0"));
    desk.refused(&format!("{line} --part 0/2 --phase 1"), 1, "missing --part 1/2");
}
