//! A source whose chunks have uneven edges goes through every kind of pass.

use std::sync::Arc;

use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Buffer;

use super::job;
use super::support::{Random, files, positions, write_u16};
use crate::dataset::{Dataset, Edges};
use crate::ops::{Context, Operation, Outcome};
use crate::source::{ChunkLayout, ChunkSource, Medium, ReadCost};
use crate::zarr::ChunkReader;
use crate::{Monitor, convert};

const SHAPE: [usize; 2] = [23, 31];

fn value(at: &[usize]) -> u16 {
    (1 + at[0] * 100 + at[1]) as u16
}

struct Uneven(ChunkLayout);

impl ChunkSource for Uneven {
    fn layout(&self) -> &ChunkLayout {
        &self.0
    }

    fn read_cost(&self) -> ReadCost {
        ReadCost { medium: Medium::Files, is_raw: true, decode_memory: 0, cache_memory: 0, work: 1.0 }
    }

    fn fetch(&self, _: &[u64], _: &mut ChunkReader, _: &mut Buffer) -> Result<bool> {
        Ok(true)
    }

    fn decode(&self, chunk: &[u64], _: &mut ChunkReader, out: &mut Buffer) -> Result<()> {
        let [rows, columns] = [0, 1].map(|axis| self.0.chunks[axis].range(chunk[axis]));
        let within = positions(&[rows.clone().count(), columns.clone().count()]);
        let moved = |at: &Vec<usize>| value(&[at[0] + rows.start as usize, at[1] + columns.start as usize]);
        let values: Vec<u16> = within.iter().map(moved).collect();
        out.resize(2 * values.len())?;
        out.copy_from_slice(bytemuck::cast_slice(&values));
        Ok(())
    }
}

/// Puts an uneven source with these chunk lengths in the place of the first input.
struct Replace([Vec<u64>; 2]);

impl Operation for Replace {
    fn apply(&self, context: &mut Context, datasets: Vec<Dataset>) -> Result<Outcome> {
        let chunks: Vec<_> = self.0.iter().map(|lengths| Edges::from_lengths(lengths)).collect();
        let (shape, objects) = (SHAPE.map(|len| len as u64).to_vec(), chunks.clone());
        let layout = ChunkLayout { shape, chunks, objects, order: vec![0, 1], fill: vec![0; 2], item: Some(2) };
        context.sources[0] = Arc::new(Uneven(layout));
        Ok(Outcome::Ready(datasets))
    }
}

struct Sequence(Arc<[Box<dyn Operation>]>);

impl Operation for Sequence {
    fn apply(&self, context: &mut Context, datasets: Vec<Dataset>) -> Result<Outcome> {
        crate::ops::apply_all(&self.0, context, datasets)
    }
}

#[test]
fn uneven_chunks_give_what_regular_ones_do() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Random(7));
    let folder = folder.path();
    write_u16(&folder.join("a"), &SHAPE, &[5, 8], &[0, 1], value);
    write_u16(&folder.join("b"), &SHAPE, &[4, 31], &[1, 0], |at| value(at) / 3);
    let expressions = ["a", "a+b", "a[::-2,3:]", "a[7]", "sum(a)", "sum(a*b,axis=0)", "a-min(a,axis=1,keepdims=True)"];
    for (round, expression) in expressions.iter().cycle().take(70).enumerate() {
        let lengths = SHAPE.map(|len| {
            let mut ends: Vec<_> = (0..=random.below(8)).map(|_| random.below(len)).chain([0, len]).collect();
            ends.sort_unstable();
            ends.windows(2).map(|two| (two[1] - two[0]) as u64).filter(|&len| len > 0).collect()
        });
        let line =
            |out| format!("@a @b @{out} --overwrite --fill-value 0 --expr {expression} --threads {}", 1 + round % 3);
        convert(&job(folder, &line("regular")).unwrap(), &Monitor::default()).unwrap();
        let mut uneven = job(folder, &line("uneven")).unwrap();
        let usual = std::mem::take(&mut uneven.operations);
        uneven.operations = Arc::new([Box::new(Replace(lengths.clone())) as _, Box::new(Sequence(usual)) as _]);
        convert(&uneven, &Monitor::default()).unwrap();
        assert!(files(&folder.join("regular")) == files(&folder.join("uneven")), "{expression} {lengths:?}");
    }
}
