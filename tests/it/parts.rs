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

const SCANS: [&str; 3] =
    ["--dtype i16 --pack auto", "--dtype u8 --rescale p2:p98 --nodata 255", "--expr nanmax(a,by=a//100)"];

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
    for flags in SCANS {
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

/// Runs part 0, changes a chunk of the input, and then runs all the parts. They must give what one run does.
fn assert_scans_again(desk: &Desk, input: &str, flags: &str, (chunk, change): (&str, fn(u16) -> u16)) {
    desk.ok(&format!("{input} out {flags} --part 0/{PARTS}"));
    // A file's age is known only to a tick of the clock.
    std::thread::sleep(std::time::Duration::from_millis(20));
    let old = std::fs::read(desk.path(chunk)).unwrap();
    let new = old.as_chunks().0.iter().flat_map(|&bytes| change(u16::from_le_bytes(bytes)).to_le_bytes());
    std::fs::write(desk.path(chunk), Vec::from_iter(new)).unwrap();
    in_parts(desk, &format!("{input} out {flags}"), &[String::new()]);
    desk.ok(&format!("{input} whole {flags}"));
    assert!(files(&desk.path("out")) == files(&desk.path("whole")), "{flags}");
}

#[test]
fn a_scan_is_run_again_once_its_input_has_changed() {
    for flags in SCANS {
        assert_scans_again(&Desk::with_cube(), "in/v", flags, ("in/v/c/0/0/0", |old| old % 1000 + 2000));
    }
}

#[test]
fn a_scan_is_run_again_once_the_coordinate_that_selects_its_values_has_changed() {
    for flags in SCANS {
        let flags = format!("{flags} --sel time=2020-01-01,lat=50");
        assert_scans_again(&Desk::with_cube(), "in/v", &flags, ("in/lat/c/0", |old| 80 - old));
    }
}

#[test]
fn a_reduction_into_one_chunk_is_shared_by_its_input() {
    let desk = Desk::with_cube();
    desk.ok("in days --var v --chunks time=1 --codec none");
    let flags = "--each nansum(a,axis=(lat,lon)) --chunks time=-1";
    desk.ok(&format!("days/v one {flags} --threads 1"));
    desk.ok(&format!("days/v team {flags} --threads 8"));
    in_phases(&desk, &format!("days/v phases {flags}"));
    let one = files(&desk.path("one"));
    assert!(files(&desk.path("team")) == one && files(&desk.path("phases")) == one);
    let read = |part: usize| {
        desk.report(&format!("days/v shared {flags} --part {part}/2 --phase 0"))["bytes"]["read"].as_u64().unwrap()
    };
    assert!(read(0).min(read(1)) >= (DAYS.len() * ROWS * COLUMNS) as u64);
}
