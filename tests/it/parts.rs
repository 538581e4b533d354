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

#[test]
fn a_later_part_takes_the_answers_of_an_earlier_parts_scans() {
    for flags in ["--dtype i16 --pack auto", "--dtype u8 --rescale p2:p98 --nodata 255", "--expr nanmax(a,by=a//100)"] {
        let desk = Desk::with_cube();
        let read = |out: &str, share: &str| {
            desk.report(&format!("in/v {out} {flags} {share}"))["bytes"]["read"].as_u64().unwrap()
        };
        let alone = read("alone", "--part 1/2");
        read("out", "--part 0/2");
        let (after, one_scan) = (read("out", "--part 1/2"), (2 * DAYS.len() * ROWS * COLUMNS) as u64);
        assert!(alone >= after + one_scan, "{flags}: {alone} and {after}");
        assert_eq!(read("out", "--finalize"), 0, "{flags}");
        desk.ok(&format!("in/v whole {flags}"));
        assert!(files(&desk.path("out")) == files(&desk.path("whole")), "{flags}");
    }
}

#[test]
fn a_scan_is_run_again_once_its_input_has_changed() {
    let (desk, line) = (Desk::new(), "in out --dtype i16 --pack auto");
    desk.row("in", &[1, 2, 3, 4]);
    desk.ok(&format!("{line} --part 0/2"));
    // A file's age is known only to a tick of the clock.
    std::thread::sleep(std::time::Duration::from_millis(20));
    std::fs::write(desk.path("in/c/1"), [3u16, 400].map(u16::to_le_bytes).concat()).unwrap();
    in_parts(&desk, line, &[String::new()]);
    assert_close(&desk.read("out").unpacked(i16::MIN.into()), &[1.0, 2.0, 3.0, 400.0], 0.01);
}
