//! Rechunks that pass through temporary files.

use crate::Desk;
use crate::support::{files, write_u16};

#[test]
fn a_spill_that_feeds_another_reuses_its_space_and_keeps_every_value() {
    let (desk, shape) = (Desk::new(), [1499, 1802]);
    let value = |at: &[usize]| (at[0] * 41 + at[1] * 7 + 1) as u16;
    write_u16(&desk.path("rows"), &shape, &[1, shape[1]], &[0, 1], value);
    write_u16(&desk.path("want"), &shape, &[shape[0], 2], &[0, 1], value);
    let line = "rows out --chunks -1,2 --codec none --threads 2 --max-memory 13000KiB";
    let plan = desk.report(&format!("{line} --dry-run"));
    let spilled =
        Vec::from_iter(plan["passes"].as_array().unwrap().iter().map(|pass| pass["temporary_bytes"].as_u64()));
    assert!(spilled.len() > 2 && spilled[0] < spilled[spilled.len() - 2], "{spilled:?}");
    desk.ok(line);
    assert!(files(&desk.path("out/c")) == files(&desk.path("want/c")));
}
