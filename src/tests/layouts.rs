use std::collections::BTreeSet;
use std::sync::Arc;

use super::support::{Random, files, listed, numbers, positions, write_u16};
use super::{least_memory, plan, run};
use crate::store::faulty::Faults;

fn layout_flags(random: &mut Random, shape: &[usize]) -> String {
    let codec = random.pick(&[
        "",
        "--codec none",
        "--codec zstd:1",
        "--codec gzip:1",
        "--codec blosc:lz4",
        "--codec blosc:zstd:1:bitshuffle",
    ]);
    if shape.is_empty() || random.below(6) == 0 {
        return codec.to_owned();
    }
    let chunks: Vec<_> =
        shape.iter().map(|&len| len / 5 + 1 + random.below(len + 1) / random.pick(&[1, 3, 9])).collect();
    let shards: Vec<_> = chunks.iter().map(|chunk| chunk * (1 + random.below(3))).collect();
    let grouping = match random.below(3) {
        0 => format!("--zarr-format 3 --shards {}", listed(&shards)),
        1 => "--zarr-format 3 --shards none".to_owned(),
        _ => "--zarr-format 2".to_owned(),
    };
    format!("{codec} --chunks {} {grouping}", listed(&chunks))
}

/// A subscript for one axis, the positions that it takes, and whether the axis stays.
fn selection(random: &mut Random, len: usize) -> (String, Vec<usize>, bool) {
    let (start, step) = (random.below(len + 1), 1 + random.below(3));
    match random.below(7) {
        0 if start < len => (start.to_string(), vec![start], false),
        1 => (format!("{start}::{step}"), (start..len).step_by(step).collect(), true),
        2 if start < len => (format!("{start}::-{step}"), (0..=start).rev().step_by(step).collect(), true),
        3 => (format!(":{start}"), (0..start).collect(), true),
        _ => (":".to_owned(), (0..len).collect(), true),
    }
}

#[test]
fn a_spill_goes_region_by_region_and_a_part_spills_only_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, shape) = (folder.path(), [40, 565_000]);
    // The second spill region has a hole where the first had values.
    let value = |at: &[usize]| if at[0] == 3 && at[1] >= 300_000 { 0 } else { (at[0] * 7 + at[1] / 3) as u16 };
    write_u16(&folder.join("raw"), &shape, &[1, 50_000], &[0, 1], value);
    run(folder, "@raw @in --codec zstd:1", &Arc::default()).unwrap();
    write_u16(&folder.join("want"), &shape, &[40, 2500], &[0, 1], value);
    let line = "@in @out --chunks 40,2500 --codec none --threads 1";
    let line = format!("{line} --max-memory {}KiB", least_memory(folder, line));
    let spilled = plan(folder, &line).unwrap().passes[0].temporary_bytes;
    assert!((1..40 * 565_000).contains(&spilled), "{spilled}");
    let part = |n| run(folder, &format!("{line} --part {n}/2"), &Arc::default()).unwrap().arrays[0].chunks_read;
    assert!(part(0).max(part(1)) < 40 * 10);
    run(folder, &format!("{line} --finalize"), &Arc::default()).unwrap();
    assert!(files(&folder.join("out/c")) == files(&folder.join("want/c")));
}

#[test]
fn any_layout_gives_back_every_value_in_objects_written_once_whatever_the_threads() {
    let mut kinds = BTreeSet::new();
    for seed in 0..120 {
        let (random, folder) = (&mut Random(seed), tempfile::tempdir().unwrap());
        let folder = folder.path();
        let longest = [(0, 1), (1, 300), (2, 40), (3, 14), (4, 7), (2, 40), (3, 14)];
        let (rank, longest) = random.pick(&longest);
        let mut shape: Vec<_> = (0..rank).map(|_| random.below(longest) + usize::from(random.below(30) > 0)).collect();
        let mut chunks: Vec<_> = shape.iter().map(|&len| len / 5 + 1 + random.below(len + 1) / 2).collect();
        // A few arrays are too large for their budget, and cut across the chunks that they will get.
        let is_large = seed % 60 == 0;
        if is_large {
            (shape, chunks) = (vec![250 + random.below(9), 130, 140], vec![1, 130, 140]);
        }
        let mut order: Vec<_> = (0..shape.len()).collect();
        (0..order.len()).for_each(|axis| order.swap(axis, random.pick(&[axis, axis, 0])));
        let blank = random.pick(&[0, 0, shape.first().map_or(0, |len| len / 2)]);
        let value = |at: &[usize]| {
            if at.first().is_some_and(|&first| first < blank) {
                0
            } else {
                at.iter().fold(1, |sum, at| sum * 131 + at) as u16
            }
        };
        write_u16(&folder.join("in"), &shape, &chunks, &order, value);
        let first = if is_large { "--codec zstd:1".to_owned() } else { layout_flags(random, &shape) };
        run(folder, &format!("@in @middle {first}"), &Arc::default()).expect(&first);

        let picks: Vec<_> = shape
            .iter()
            .map(|&len| if is_large { (":".into(), (0..len).collect(), true) } else { selection(random, len) })
            .collect();
        let kept: Vec<_> = picks.iter().filter(|pick| pick.2).map(|pick| pick.1.len()).collect();
        let select = if shape.is_empty() {
            String::new()
        } else {
            format!("--select {}", picks.iter().map(|pick| &pick.0[..]).collect::<Vec<_>>().join(","))
        };
        let layout =
            if is_large { format!("--chunks -1,{},9", 9 + random.below(9)) } else { layout_flags(random, &kept) };
        let flags = format!("{select} {layout} {}", random.pick(&["", "", "--dtype f32", "--expr a+a-a", "--verify"]));
        let budget = least_memory(folder, &format!("@middle @out {flags} --threads 4"))
            + random.pick(&[0, 1024, if is_large { 0 } else { 1 << 20 }]);
        let faults = Arc::new(Faults::default());
        let tight = format!("@middle @out {flags} --threads 4 --max-memory {budget}KiB");
        let plan = plan(folder, &tight).expect(&tight);
        kinds.extend(plan.passes.iter().map(|pass| if pass.reads_per_chunk > 1.0 { "re-read" } else { pass.kind }));
        run(folder, &tight, &faults).expect(&tight);
        let created: Vec<_> = faults.created.lock().iter().filter(|key| !key.contains("journal")).cloned().collect();
        assert_eq!(created.len(), BTreeSet::from_iter(&created).len(), "seed {seed}: {tight}");
        for threads in [1, 4] {
            run(folder, &format!("@middle @again {flags} --threads {threads} --overwrite"), &Arc::default()).unwrap();
            assert!(files(&folder.join("out")) == files(&folder.join("again")), "seed {seed}: {tight}");
        }

        // The printed result is limited to a million elements.
        let (thinned, step) = if is_large { ("--select ::7,::7,::7", 7) } else { ("", 1) };
        let got = numbers(&run(folder, &format!("@out - {thinned}"), &Arc::default()).unwrap().result.unwrap());
        let all = positions(&picks.iter().map(|pick| pick.1.len().div_ceil(step)).collect::<Vec<_>>());
        let want = all.iter().map(|at| {
            f64::from(value(&at.iter().zip(&picks).map(|(&at, pick)| pick.1[at * step]).collect::<Vec<_>>()))
        });
        assert!(want.eq(got), "seed {seed}: {shape:?} {chunks:?} {order:?} {first} | {tight}");
    }
    assert!(["move", "copy", "compute", "stage", "re-read"].iter().all(|kind| kinds.contains(kind)), "{kinds:?}");
}
