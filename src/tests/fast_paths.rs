//! The shortcuts that speed rests on. Results stay right without them, so each needs a test of its own.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::support::{Random, files, write_u16};
use super::{least_memory, plan, run};
use crate::store::faulty::Faults;

fn noise(at: &[usize]) -> u16 {
    1 + Random((at[0] << 24 | at[1]) as u64).below(60_000) as u16
}

/// A folder with the arrays `a` and `b`, each of four by four chunks.
fn two_arrays() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a", "b"] {
        write_u16(&folder.path().join(name), &[40, 40], &[10, 10], &[0, 1], noise);
    }
    folder
}

fn kinds(folder: &Path, line: &str) -> Vec<&'static str> {
    plan(folder, line).unwrap().passes.iter().map(|pass| pass.kind).collect()
}

#[test]
fn chunks_move_undecoded_where_only_their_keys_change() {
    // c-blosc wrote these chunks, and our encoder gives other bytes for the same values.
    let level = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/image.ome.zarr/0");
    let folder = tempfile::tempdir().unwrap();
    let line = format!("{} @out --zarr-format 3", level.display());
    assert_eq!(kinds(folder.path(), &line), ["move"]);
    run(folder.path(), &line, &Arc::default()).unwrap();
    assert!(files(&folder.path().join("out/c/1")) == files(&level.join("1")));
}

#[test]
fn large_chunks_are_streamed_in_blocks_and_never_read_whole() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    write_u16(&folder.join("raw"), &[80, 4096], &[40, 4096], &[0, 1], |at| noise(at) >> 8);
    run(folder, "@raw @blosc --codec blosc:lz4", &Arc::default()).unwrap();
    for input in ["raw", "blosc"] {
        for flags in ["--dtype f32", "--expr a*a+1", "--expr mean(a,axis=0)"] {
            let faults = Arc::new(Faults::default());
            run(folder, &format!("@{input} @out {flags} --overwrite"), &faults).unwrap();
            let chunks = |keys: &[String]| keys.iter().filter(|key| key.starts_with("c/")).count();
            let (streamed, whole) = (chunks(&faults.streamed.lock()), chunks(&faults.read.lock()));
            assert_eq!((streamed, whole), (2, 0), "{input} {flags}");
        }
    }
}

#[test]
fn an_expression_and_its_packing_are_one_pass_that_reads_each_chunk_once() {
    let folder = two_arrays();
    let line = "@a @b @out --expr where(a>0,(a-b)/(a+b),0) --dtype i16 --pack scale=1e-4";
    assert_eq!(kinds(folder.path(), line), ["compute"]);
    assert_eq!(run(folder.path(), line, &Arc::default()).unwrap().arrays[0].chunks_read, 32);
}

#[test]
fn a_subscript_of_a_result_reads_only_the_chunks_under_it() {
    let folder = two_arrays();
    for (flags, chunks) in [("--expr (a+b)[5,12:28]", 4), ("--expr mean(a*b,axis=0)[::-39]", 16)] {
        let report = run(folder.path(), &format!("@a @b @out {flags} --overwrite"), &Arc::default()).unwrap();
        assert_eq!(report.arrays[0].chunks_read, chunks, "{flags}");
    }
}

#[test]
fn named_results_share_one_pass() {
    let folder = two_arrays();
    let line = "@a @b @out --expr total=a+b --expr ratio=a/total --expr high=b>9";
    assert_eq!(kinds(folder.path(), line), ["compute"]);
    let report = run(folder.path(), line, &Arc::default()).unwrap();
    assert_eq!(report.bytes.unwrap().read, 2 * 40 * 40 * 2);
}

#[test]
fn absent_chunks_are_never_visited() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    write_u16(&folder.join("in"), &[1000, 1000], &[10, 10], &[0, 1], |at| u16::from(at == [500, 500]));
    for flags in ["--dtype f32", "--expr a+1", "--chunks 20,20"] {
        let report = run(folder, &format!("@in @out {flags} --overwrite"), &Arc::default()).unwrap();
        assert_eq!([report.arrays[0].chunks_read, report.arrays[0].chunks_written], [1, 1], "{flags}");
        assert!(report.bytes.unwrap().processed <= 20 * 20 * 4, "{flags}");
    }
}

#[test]
fn a_budget_that_is_too_small_is_refused_before_any_write() {
    let (folder, faults) = (two_arrays(), Arc::new(Faults::default()));
    for flags in ["--dtype f32", "--dtype i16 --pack auto", "--expr a-mean(a)"] {
        let error = run(folder.path(), &format!("@a @new/out {flags} --max-memory 1MiB"), &faults).unwrap_err();
        assert!(error.to_string().contains("the least that would do"), "{error}");
    }
    assert!(faults.created.lock().is_empty() && !folder.path().join("new").exists());
}

#[test]
fn sums_have_the_same_bits_whatever_the_threads_and_budget() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    write_u16(&folder.join("in"), &[700, 3000], &[7, 3000], &[0, 1], noise);
    for expression in ["sum(a/7)", "std(a/7,axis=0)", "a/7-mean(a/7,axis=0)"] {
        let line = format!("@in @out --expr {expression} --overwrite");
        let least = least_memory(folder, &format!("{line} --threads 1"));
        let results = [format!("--threads 1 --max-memory {least}KiB"), "--threads 5".to_owned()].map(|limits| {
            run(folder, &format!("{line} {limits}"), &Arc::default()).unwrap();
            files(&folder.join("out"))
        });
        assert!(results[0] == results[1], "{expression}");
    }
}

/// `bench/latency.py` times the start-up. This test bounds the calls that take that time.
#[test]
fn a_tiny_job_makes_few_calls_to_the_store() {
    let (folder, faults) = (tempfile::tempdir().unwrap(), Arc::new(Faults::default()));
    write_u16(&folder.path().join("in"), &[2, 3], &[2, 3], &[0, 1], noise);
    run(folder.path(), "@in @out --dtype f32", &faults).unwrap();
    // Three of the calls look for metadata in each folder above the output.
    let calls = faults.operations.load(Ordering::SeqCst) - 3 * folder.path().components().count() as u64;
    assert!(calls <= 24, "{calls}");
}
