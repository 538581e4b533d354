//! Appends and updates that fail at each store operation in turn.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde_json::json;

use super::run;
use super::support::{files, metadata, positions, write_group, write_u16};
use crate::commit::{self, ParentLocks};
use crate::store::Opener;
use crate::store::faulty::Faults;

const NAMES: [&str; 3] = ["a", "b", "time"];
const OLD: usize = 4;
const NEW: usize = 8;

fn value(name: &str, day: usize, x: usize) -> u16 {
    (if name == "time" { 1 + day } else { 1000 * usize::from(name.as_bytes()[0] - b'a') + 10 * day + x + 1 }) as u16
}

/// A group of the named arrays for these days, in chunks of three days.
fn days(path: &Path, names: &[&str], days: std::ops::Range<usize>) {
    write_group(path);
    for name in names {
        let (array, rank) = (path.join(name), if *name == "time" { 1 } else { 2 });
        let element = |at: &[usize]| value(name, days.start + at[0], at[rank - 1]);
        write_u16(&array, &[days.len(), 3][..rank], &[3, 2][..rank], &[0, 1][..rank], element);
        let mut document = metadata(&array);
        document["dimension_names"] = json!(["time", "x"][..rank]);
        fs::write(array.join("zarr.json"), document.to_string()).unwrap();
    }
    let mut document = metadata(path);
    for name in names {
        document["consolidated_metadata"]["metadata"][name] = metadata(&path.join(name));
    }
    fs::write(path.join("zarr.json"), document.to_string()).unwrap();
}

fn element(store: &Path, name: &str, at: &[usize], case: &str) -> u16 {
    let (key, place) = match at[..] {
        [day, x] => (format!("c/{}/{}", day / 3, x / 2), day % 3 * 2 + x % 2),
        _ => (format!("c/{}", at[0] / 3), at[0] % 3),
    };
    let bytes = fs::read(store.join(name).join(key)).expect(case);
    u16::from_le_bytes([bytes[2 * place], bytes[2 * place + 1]])
}

/// The number of days in the consolidated metadata, once every element that any reader sees is known to be right.
fn checked_length(store: &Path, names: &[&str], case: &str) -> usize {
    let shape = |document: &serde_json::Value| serde_json::from_value::<Vec<usize>>(document["shape"].clone()).unwrap();
    let consolidated = &metadata(store)["consolidated_metadata"]["metadata"];
    let length = shape(&consolidated["a"])[0];
    for name in names {
        let own = shape(&metadata(&store.join(name)));
        assert!(shape(&consolidated[name])[0] == length && own[0] >= length, "{case}: {name}");
        for at in positions(&own) {
            let found = element(store, name, &at, case);
            assert_eq!(found, value(name, at[0], at[at.len() - 1]), "{case}: {name}{at:?}");
        }
    }
    length
}

/// Fails each store operation of an append in turn, both once and for good. `next` is then given the folder, the command
/// and the case.
fn after_every_fault(names: &[&str], flags: &str, next: impl Fn(&Path, &str, &str)) {
    let line = format!("@new @out --append time --threads 1 {flags}");
    let attempt = |faults: &Arc<Faults>, case: &str| {
        let folder = tempfile::tempdir().unwrap();
        days(&folder.path().join("out"), names, 0..OLD);
        days(&folder.path().join("new"), names, OLD..NEW);
        let outcome = run(folder.path(), &line, faults);
        let length = checked_length(&folder.path().join("out"), names, case);
        assert!(length == NEW || (length == OLD && outcome.is_err()), "{case}: {length}");
        outcome.is_err().then_some(folder)
    };
    let (clean, mut failures) = (Arc::<Faults>::default(), 0);
    assert!(attempt(&clean, "no fault").is_none());
    for (at, fatal) in (0..clean.operations.load(Ordering::SeqCst)).flat_map(|at| [(at, false), (at, true)]) {
        let case = format!("operation {at}, fatal {fatal}");
        if let Some(folder) = attempt(&Arc::new(Faults { fail_at: Some(at), fatal, ..Faults::default() }), &case) {
            failures += 1;
            next(folder.path(), &line, &case);
            let is_trace = |path: &std::path::PathBuf| path.to_string_lossy().contains("zarr-convert");
            assert_eq!(files(folder.path()).into_keys().find(is_trace), None, "{case}");
        }
    }
    assert!(failures > 100, "{failures}");
}

#[test]
fn the_same_command_finishes_an_append_after_any_fault() {
    // Without the coordinate, only the append's record keeps the values from being added twice.
    for (names, flags) in [(&NAMES[..], "--each a+0 --dtype u16"), (&NAMES[..2], "")] {
        after_every_fault(names, flags, |folder, line, case| {
            run(folder, line, &Arc::default()).expect(case);
            assert_eq!(checked_length(&folder.join("out"), names, case), NEW, "{case}");
        });
    }
}

#[test]
fn an_update_loses_no_value_after_any_fault_and_the_same_command_finishes() {
    const REPLACED: usize = 2;
    let line = "@new @out --update time --threads 1 --each a+500 --dtype u16";
    let check = |store: &Path, is_done: bool, case: &str| {
        for name in &NAMES[..2] {
            let length = metadata(&store.join(name))["shape"][0].as_u64().unwrap() as usize;
            assert!(length == NEW || (length == OLD && !is_done), "{case}");
            for at in positions(&[length, 3]) {
                let (found, old) = (element(store, name, &at, case), value(name, at[0], at[1]));
                let may_be_old = at[0] < REPLACED || (at[0] < OLD && !is_done);
                assert!((found == old && may_be_old) || (found == old + 500 && at[0] >= REPLACED), "{case}: {at:?}");
            }
        }
    };
    let attempt = |faults: &Arc<Faults>, case: &str| {
        let folder = tempfile::tempdir().unwrap();
        days(&folder.path().join("out"), &NAMES, 0..OLD);
        days(&folder.path().join("new"), &NAMES, REPLACED..NEW);
        let is_done = run(folder.path(), line, faults).is_ok();
        check(&folder.path().join("out"), is_done, case);
        run(folder.path(), line, &Arc::default()).expect(case);
        check(&folder.path().join("out"), true, case);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2, "{case}");
        is_done
    };
    let clean = Arc::<Faults>::default();
    assert!(attempt(&clean, "no fault"));
    let cases = (0..clean.operations.load(Ordering::SeqCst)).flat_map(|at| [(at, false), (at, true)]);
    let failures = cases.filter(|&(at, fatal)| {
        !attempt(&Arc::new(Faults { fail_at: Some(at), fatal, ..Faults::default() }), &format!("{at}, {fatal}"))
    });
    assert!(failures.count() > 100);
}

#[test]
fn another_append_after_any_fault_leaves_arrays_of_one_length() {
    after_every_fault(&NAMES, "", |folder, _, case| {
        days(&folder.join("repeated"), &NAMES, 0..1);
        run(folder, "@repeated @out --append time", &Arc::default()).expect(case);
        let length = checked_length(&folder.join("out"), &NAMES, case);
        assert!(NAMES.iter().all(|name| metadata(&folder.join("out").join(name))["shape"][0] == length), "{case}");
    });
}

#[test]
fn a_changed_input_without_labels_never_replaces_what_a_stopped_append_has_added() {
    after_every_fault(&NAMES[..1], "", |folder, line, case| {
        let length = metadata(&folder.join("out/a"))["shape"][0].as_u64().unwrap() as usize;
        days(&folder.join("new"), &NAMES[..1], length..length + NEW - OLD);
        run(folder, line, &Arc::default()).expect(case);
        assert_eq!(checked_length(&folder.join("out"), &NAMES[..1], case), length + NEW - OLD, "{case}");
    });
}

#[test]
fn computed_rows_follow_the_kept_ones_and_results_share_their_reads() {
    let (folder, faults) = (tempfile::tempdir().unwrap(), Arc::new(Faults::default()));
    let folder = folder.path();
    let flags = "--expr p=a+b --expr q=b-a --dtype i32 --append time --threads 1";
    days(&folder.join("all"), &NAMES, 0..NEW);
    run(folder, &format!("@all @whole {flags}"), &Arc::default()).unwrap();
    // The first append starts at the end of a chunk, and the second within one.
    for (name, range) in [("first", 0..3), ("second", 3..OLD), ("third", OLD..NEW)] {
        days(&folder.join(name), &NAMES, range);
        faults.read.lock().clear();
        run(folder, &format!("@{name} @out {flags}"), &faults).unwrap();
    }
    assert_eq!(faults.read.lock().iter().filter(|key| key.starts_with("a/c/")).count(), 4);
    assert!(
        ["p/c", "q/c"]
            .iter()
            .all(|name| files(&folder.join("out").join(name)) == files(&folder.join("whole").join(name)))
    );
}

#[test]
fn an_append_and_a_run_on_one_variable_exclude_each_other() {
    let (folder, faults, monitor) = (tempfile::tempdir().unwrap(), Arc::default(), crate::Monitor::default());
    let folder = folder.path();
    days(&folder.join("out"), &NAMES, 0..OLD);
    days(&folder.join("new"), &NAMES, OLD..NEW);
    let open = |path: &str| commit::open(&Opener::default(), &folder.join(path), None, None).unwrap();
    let is_refused =
        |line: &str| run(folder, line, &faults).is_err_and(|error| error.to_string().contains("another run"));

    let mut member = open("out/a");
    member.find_parent_groups().unwrap();
    let locks = ParentLocks::take(member.destination(), &monitor).unwrap();
    assert!(is_refused("@new @out --append time") && is_refused("@new @out --overwrite"));
    run(folder, "@out/b @out/b --overwrite", &faults).unwrap();
    assert!(is_refused("@new @out --append time"), "another member's run has taken the lock away");
    drop(locks);

    let mut group = open("out");
    group.lock(None, &monitor).unwrap();
    assert!(is_refused("@out/a @out/a --overwrite") && is_refused("@out/a @out/deep/c"));
    drop(group);

    run(folder, "@new @out --append time", &faults).unwrap();
    run(folder, "@out/a @out/a --overwrite", &faults).unwrap();
    assert_eq!(checked_length(&folder.join("out"), &NAMES, "at the end"), NEW);
    assert_eq!(fs::read_dir(folder).unwrap().count(), 2);
}
