//! A stencil that only this file knows of, to show that a windowed operation needs no change elsewhere.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use smallvec::smallvec;
use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Binary;

use super::job;
use super::support::{Random, files, write_u16};
use crate::dataset::{ARRAY, Dataset, Provenance};
use crate::expr::derived::{self, WindowedArgument};
use crate::expr::nodes;
use crate::ops::{Context, Operation, Outcome};
use crate::region::{self, Coords};
use crate::windowed::{ArgumentWindow, ArgumentWindows, Patch, Tiling, Windowed};
use crate::{Job, Monitor, Report};

const SHAPE: [usize; 2] = [37, 50];

/// The sum of an element's 3 by 3 neighbourhood, in which each place has its own weight.
fn weighted_sum(at: &[usize], value: impl Fn(&[usize]) -> u16) -> u16 {
    let near = |axis: usize| at[axis].saturating_sub(1)..SHAPE[axis].min(at[axis] + 2);
    let weight = |y: usize, x: usize| (3 * (y + 1 - at[0]) + x + 2 - at[1]) as u16;
    near(0).flat_map(|y| near(1).map(move |x| (y, x))).map(|(y, x)| weight(y, x) * value(&[y, x])).sum()
}

struct Stencil {
    shape: Vec<u64>,
}

impl Windowed for Stencil {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        DType::UInt16
    }

    fn tiling(&self, chunks: &[Coords]) -> Tiling {
        let window_bytes = 2 * region::product(chunks[0].iter().map(|chunk| chunk + 2));
        Tiling {
            tile: chunks[0].clone(),
            window: None,
            window_bytes,
            working_bytes: 0,
            is_chunkwise: false,
            preserves_fill: true,
        }
    }

    fn windows(&self, tile: &[Range<u64>]) -> ArgumentWindows {
        let with_halo = |(range, &len): (&Range<u64>, &u64)| range.start.saturating_sub(1)..len.min(range.end + 1);
        smallvec![ArgumentWindow { argument: 0, region: tile.iter().zip(&self.shape).map(with_halo).collect() }]
    }

    fn compute(&self, windows: &[Patch<&[u8]>], tile: Patch<&mut [u8]>) -> Result<()> {
        let offset = |region: &[Range<u64>], strides: &[isize], at: &[usize]| {
            (0..2).map(|axis| (at[axis] - region[axis].start as usize) * strides[axis] as usize).sum::<usize>()
        };
        let value = |at: &[usize]| {
            let bytes = &windows[0].bytes[offset(windows[0].region, windows[0].strides, at)..];
            u16::from_le_bytes([bytes[0], bytes[1]])
        };
        for at in region::positions(tile.region).map(|at| [at[0] as usize, at[1] as usize]) {
            let place = offset(tile.region, tile.strides, &at);
            tile.bytes[place..][..2].copy_from_slice(&weighted_sum(&at, value).to_le_bytes());
        }
        Ok(())
    }
}

/// Applies the stencil to the input, or to the input with only the bits of `mask`.
#[derive(Clone, Copy)]
struct ApplyStencil {
    mask: Option<u16>,
}

impl Operation for ApplyStencil {
    fn apply(&self, context: &mut Context, mut datasets: Vec<Dataset>) -> Result<Outcome> {
        let (graph, variable) = (&mut context.graph, Arc::make_mut(&mut datasets[0].variables[ARRAY]));
        let (mut node, shape) = (graph.add(variable.node.clone()), variable.shape());
        if let Some(mask) = self.mask {
            let mask = graph.number(DType::UInt16, Number::Int(mask.into()))?;
            node = nodes::binary(graph, Binary::And, node, mask)?;
        }
        variable.node =
            derived::windowed(graph, Stencil { shape: shape.clone() }, vec![WindowedArgument::new(node, shape)]);
        variable.provenance = Provenance::Converted;
        Ok(Outcome::Ready(datasets))
    }
}

/// The job of a command line, with the stencil before its own operations.
fn with_stencil(folder: &Path, line: &str, mask: Option<u16>) -> Job {
    let (mut job, stencil) = (job(folder, line).unwrap(), || Box::new(ApplyStencil { mask }) as Box<dyn Operation>);
    let own = Arc::get_mut(&mut job.operations).unwrap().iter_mut().map(|own| std::mem::replace(own, stencil()));
    job.operations = std::iter::once(stencil()).chain(own).collect();
    job
}

fn convert(job: &Job) -> Report {
    crate::convert(job, &Monitor::default()).unwrap()
}

fn noise(at: &[usize]) -> u16 {
    Random((at[0] << 24 | at[1]) as u64).below(500) as u16
}

#[test]
fn a_stencil_gives_the_same_bits_for_any_chunks_threads_and_budget() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let flags = "--expr a[2:,::-3]/7 --chunks 16,5 --codec zstd --overwrite";
    for mask in [None, Some(0x55)] {
        let expected = |at: &[usize]| weighted_sum(at, |at| noise(at) & mask.unwrap_or(u16::MAX));
        for (chunks, order) in [([37, 50], [0, 1]), ([8, 9], [0, 1]), ([1, 64], [0, 1]), ([5, 2], [1, 0])] {
            let folder = tempfile::tempdir_in(folder).unwrap();
            let folder = folder.path();
            write_u16(&folder.join("in"), &SHAPE, &chunks, &order, noise);
            write_u16(&folder.join("sums"), &SHAPE, &chunks, &order, expected);
            convert(&job(folder, &format!("@sums @expected {flags}")).unwrap());
            for limits in ["--threads 1 --max-memory 16MiB", "--threads 5"] {
                convert(&with_stencil(folder, &format!("@in @out {flags} {limits}"), mask));
                let [found, expected] = ["out/c", "expected/c"].map(|name| files(&folder.join(name)));
                assert!(!found.is_empty() && found == expected, "{mask:?} {chunks:?} {limits}");
            }
        }
    }
}

#[test]
fn a_stencil_is_fused_with_what_follows_and_only_a_computed_argument_takes_a_pass() {
    let folder = tempfile::tempdir().unwrap();
    write_u16(&folder.path().join("in"), &SHAPE, &[8, 9], &[0, 1], noise);
    for (mask, passes) in [(None, 1), (Some(0x55), 2)] {
        let job = with_stencil(folder.path(), "@in @out --expr sqrt(a)+1 --dtype u8", mask);
        assert_eq!(crate::plan(&job).unwrap().passes.len(), passes);
    }
}

#[test]
fn a_stencil_reads_and_writes_only_around_stored_chunks() {
    let folder = tempfile::tempdir().unwrap();
    write_u16(&folder.path().join("in"), &SHAPE, &[10, 10], &[0, 1], |at| u16::from(at == [19, 25]));
    let report = convert(&with_stencil(folder.path(), "@in @out", None));
    // Nine tiles have the one stored chunk in their halo, and the element is at the edge of two.
    assert_eq!([report.arrays[0].chunks_read, report.arrays[0].chunks_written], [9, 2]);
}
