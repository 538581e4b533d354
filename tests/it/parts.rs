//! `--part`, `--phase` and `--finalize`.

use crate::Desk;
use crate::cube::{COLUMNS, DAYS, ROWS, tabulate, value};
use crate::reader::assert_close;
use crate::support::{files, numbers, write_u16};

const PARTS: usize = 3;
const JOBS: [&str; 8] = [
    "--chunks time=-1,lat=1,lon=1",
    "--var v --dtype i16 --pack auto",
    "--expr anomaly=v-nanmean(v,axis=time)",
    "--expr zonal=nanmax(v,by=zone)",
    "--pyramid 3",
    "--var v --each \"nanmean(a,every='month')\"",
    "--var v --each \"nanmean(a,every='month')\" --dtype u8 --rescale p2:p98 --nodata 255",
    "--expr zonal=nanmean(v,by=zone) --dtype i16 --pack auto",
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

/// A desk with an array `big` of 16 partitions.
fn with_partitions() -> Desk {
    let desk = Desk::new();
    write_u16(&desk.path("big"), &[16, 512, 520], &[1, 512, 520], &[0, 1, 2], varied);
    desk
}

fn varied(at: &[usize]) -> u16 {
    ((at[0] * 977 + at[1] * at[2]) % (2000 + 100 * at[0]) + 1) as u16
}

/// The bytes that each of two parts reads, over all the phases.
fn reads_of_two_parts(desk: &Desk, line: &str) -> [u64; 2] {
    let mut reads = [0; 2];
    for phase in 0.. {
        let reports = [0, 1].map(|part| desk.report(&format!("{line} --part {part}/2 --phase {phase}")));
        reads.iter_mut().zip(&reports).for_each(|(read, report)| *read += report["bytes"]["read"].as_u64().unwrap());
        if reports[0]["phases"] == phase + 1 {
            break;
        }
    }
    assert_eq!(desk.report(&format!("{line} --finalize"))["bytes"]["read"], 0, "{line}");
    reads
}

#[test]
fn scans_and_whole_quantiles_are_shared_between_parts() {
    let desk = with_partitions();
    let jobs = ["--expr max(a,by=a//500)", "--dtype u8 --rescale p2:p98", "--expr a/2 --dtype u8 --rescale p2:p98"];
    for (n, flags) in jobs.iter().chain(&["--expr median(a)", "--expr a>median(a)"]).enumerate() {
        let whole = desk.report(&format!("big whole{n} {flags}"))["bytes"]["read"].as_u64().unwrap();
        let reads = reads_of_two_parts(&desk, &format!("big parts{n} {flags}"));
        assert!(reads.iter().all(|read| *read <= whole * 51 / 100), "{flags}: {reads:?} of {whole}");
        assert!(files(&desk.path(&format!("parts{n}"))) == files(&desk.path(&format!("whole{n}"))), "{flags}");
    }
    let mut sorted = Vec::from_iter((0..16 * 512 * 520).map(|n| varied(&[n / 512 / 520, n / 520 % 512, n % 520])));
    let half = sorted.len() / 2;
    let (below, &mut middle, _) = sorted.select_nth_unstable(half);
    assert_eq!(numbers(&desk.ok("parts3 -")), [f64::from(middle + below.iter().max().unwrap()) / 2.0]);
}

#[test]
fn a_shared_scan_must_be_whole_and_of_the_input_as_it_is() {
    let (desk, line) = (Desk::with_cube(), "in/v out --expr nanmax(a,by=a//100)");
    desk.ok(&format!("{line} --part 0/2 --phase 0"));
    desk.refused(&format!("{line} --part 0/2 --phase 1"), 1, "phase 0 is not complete: missing --part 1/2");
    desk.ok(&format!("{line} --part 1/2 --phase 0 --max-memory 1GiB"));
    desk.refused(&format!("{line} --part 0/2 --phase 1"), 1, "the same --max-memory");
    desk.ok(&format!("{line} --part 1/2 --phase 0"));
    assert_eq!(desk.report(&format!("{line} --part 1/2 --phase 0 --resume"))["bytes"]["read"], 0);
    // A file's age is known only to a tick of the clock.
    std::thread::sleep(std::time::Duration::from_millis(20));
    let chunk = desk.path("in/v/c/0/0/0");
    std::fs::write(&chunk, vec![9; std::fs::read(&chunk).unwrap().len()]).unwrap();
    desk.refused(&format!("{line} --part 0/2 --phase 1"), 1, "has changed since phase 0 read it");
    in_phases(&desk, line);
    desk.ok("in/v whole --expr nanmax(a,by=a//100)");
    assert!(files(&desk.path("out")) == files(&desk.path("whole")));
}

#[test]
fn a_team_fills_one_chunk_with_its_padding_and_the_places_of_absent_inputs() {
    let (desk, shape) = (Desk::new(), [90, 70, 60]);
    let value = |at: &[usize]| if (20..70).contains(&at[0]) { 0 } else { varied(at) };
    write_u16(&desk.path("raw"), &shape, &[5, 70, 60], &[0, 1, 2], value);
    desk.ok("raw in --codec zstd:1");
    let padded = |at: &[usize]| if at.iter().zip(shape).all(|(&at, len)| at < len) { value(at) } else { 0 };
    write_u16(&desk.path("want"), &[128, 75, 64], &[128, 75, 64], &[0, 1, 2], padded);
    for (n, flags) in ["", "--expr a+a-a --dtype u16"].iter().enumerate() {
        desk.ok(&format!("in out{n} {flags} --chunks 128,75,64 --codec none --verify --threads 4"));
        assert!(files(&desk.path(&format!("out{n}/c"))) == files(&desk.path("want/c")), "{flags}");
    }
}

#[test]
fn phases_tell_absent_chunks_from_lost_ones() {
    let desk = Desk::new();
    let value = |at: &[usize]| if (20..60).contains(&at[0]) || (at[0] < 20 && at[1] < 32) { 0 } else { varied(at) };
    write_u16(&desk.path("in"), &[100, 90, 140], &[20, 32, 50], &[0, 1, 2], value);
    let jobs =
        ["--chunks 100,4,4", "--expr a*2 --chunks 1,90,140", "--expr median(a,axis=0,every=30) --chunks 1,90,140"];
    for (n, flags) in jobs.iter().enumerate() {
        assert_ne!(desk.report(&format!("in phases{n} {flags} --dry-run"))["phases"], 1, "{flags}");
        desk.ok(&format!("in whole{n} {flags}"));
        in_phases(&desk, &format!("in phases{n} {flags}"));
        assert!(files(&desk.path(&format!("phases{n}"))) == files(&desk.path(&format!("whole{n}"))), "{flags}");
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

#[test]
fn a_file_is_the_same_whichever_others_its_part_has() {
    let desk = Desk::with_cube();
    desk.ok("in 'whole/{time:%m}.nc'");
    in_parts(&desk, "in 'parts/{time:%m}.nc'", &[String::new()]);
    assert!(files(&desk.path("parts")) == files(&desk.path("whole")));
}

#[test]
fn finalize_names_the_records_of_phases_that_were_given_up() {
    let (desk, line) = (Desk::with_cube(), "in out --var v --dtype i16 --pack auto");
    desk.ok(&format!("{line} --part 0/2 --phase 0"));
    (0..2).for_each(|part| drop(desk.ok(&format!("{line} --part {part}/2"))));
    let message = desk.run(&format!("{line} --finalize")).stderr;
    std::fs::remove_dir_all(desk.path(message.split_once("without --phase, remove ").unwrap().1.trim())).unwrap();
    desk.ok(&format!("{line} --finalize"));
}
