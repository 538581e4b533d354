//! Measurements of the inner parts, for `bench/`. None of this is public API.
#![allow(missing_docs)]

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Buffer, Isa, fill};

use super::views::Options;
use crate::backend::{Machine, Program, Strided};
use crate::expr::{Builder, Compiler, Expression, Graph, Scope, Tape, Value};
use crate::output::{OutputArray, WriteMode, ZarrArray};
use crate::region::{self, Coords};
use crate::source::{self, ChunkSource, OpenOptions, Sources};
use crate::store::{Location, Opener};
use crate::zarr::{Array, ChunkReader};

type StoredObjects = (Arc<dyn ChunkSource>, Vec<Coords>);

/// Each array at a path that is not a mere coordinate, and the coordinates of its stored objects.
fn open(path: &Path) -> Result<Vec<StoredObjects>> {
    let (mut sources, mut arrays) = (Sources::new(), Vec::new());
    source::open(&mut sources, &Opener::default(), path, None, &OpenOptions::PLAIN, None)?;
    for source in sources.into_iter().filter(|source| source.layout().shape.len() > 1) {
        source.list(u64::MAX)?;
        let all = source.layout().object_grid();
        let objects = match source.listing() {
            Some(listing) => listing.objects.iter().map(|object| region::nth(&all, object)).collect(),
            None => region::positions(&all).collect(),
        };
        arrays.push((source, objects));
    }
    Ok(arrays)
}

type Buffers = (ChunkReader, Buffer, Buffer);

/// The time that `work` reports for all the objects, divided among the threads. Each thread first
/// does one object unmeasured, so that its buffers exist.
fn shared(
    objects: &[Coords],
    threads: usize,
    work: impl Fn(&mut Buffers, &Coords) -> Result<Duration> + Sync,
) -> Result<f64> {
    let next = AtomicUsize::new(0);
    let thread = |n: usize| -> Result<Duration> {
        let buffers = &mut Buffers::default();
        objects.get(objects.len().saturating_sub(n + 1)).map(|object| work(buffers, object)).transpose()?;
        // Neighbours share a folder, so they go to one thread.
        let batches: Vec<_> = objects.chunks(objects.len().div_ceil(64)).collect();
        std::iter::from_fn(|| batches.get(next.fetch_add(1, Ordering::Relaxed)))
            .flat_map(|batch| *batch)
            .map(|object| work(buffers, object))
            .sum()
    };
    let total: Result<Duration> = std::thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|n| scope.spawn(move || thread(n))).collect();
        running.into_iter().flat_map(|thread| thread.join()).sum()
    });
    Ok(total?.as_secs_f64() / threads as f64)
}

/// The seconds that it takes only to read and decode `inputs`, and to encode the chunks of `output`
/// and write them to `copy`. With `moves`, nothing is decoded or encoded.
pub fn floor(inputs: &[&Path], output: &Path, copy: &Path, threads: usize, moves: bool) -> Result<f64, Error> {
    let mut seconds = 0.0;
    for (source, objects) in inputs.iter().map(|path| open(path)).collect::<Result<Vec<_>>>()?.into_iter().flatten() {
        seconds += shared(&objects, threads, |(reader, chunk, _), object| {
            let start = Instant::now();
            if moves { source.fetch_encoded(object, reader) } else { source.read(object, reader, chunk) }?;
            Ok(start.elapsed())
        })?;
    }
    let copy = Opener::default().output(copy)?;
    for (number, (source, objects)) in open(output)?.into_iter().enumerate() {
        let Some((location, meta)) = source.input() else { continue };
        let array = Array::new(location.clone(), meta.clone().into());
        seconds += writing(&array, &objects, &copy.join(&number.to_string()), threads, moves)?;
    }
    Ok(seconds)
}

fn writing(array: &Array, objects: &[Coords], copy: &Location, threads: usize, moves: bool) -> Result<f64> {
    let (meta, output) = (&array.meta, ZarrArray::new(array.meta.clone()));
    let per_object: Coords =
        meta.object_shape().iter().zip(&meta.chunks).map(|(object, chunk)| object / chunk).collect();
    shared(objects, threads, |(reader, chunk, encoded), object| {
        let mode = WriteMode { is_atomic: false, verify: false };
        let (mut writer, mut spent) = (output.object_sink(copy, object, mode), Duration::ZERO);
        for coords in region::positions(&region::cell_region(object, &per_object)) {
            if if moves { array.fetch(&coords, chunk)?.is_some() } else { array.read(&coords, reader, chunk)? } {
                let start = Instant::now();
                let len = (!moves && !meta.codecs.is_raw(&meta.element))
                    .then(|| reader.coder.encode(meta, chunk, encoded))
                    .transpose()?;
                writer.append(&coords, len.map_or(&chunk[..], |len| &encoded[..len]))?;
                spent += start.elapsed();
            }
        }
        let start = Instant::now();
        writer.finish(encoded)?;
        Ok(spent + start.elapsed())
    })
}

/// A scope in which every name is an array of this type and length.
struct Uniform(DType, u64);

impl Scope for Uniform {
    fn lookup(&self, name: &str, compiler: &mut Compiler) -> Result<Option<Value>> {
        Ok(name.bytes().next().map(|letter| compiler.load(letter.into(), self.0, &[self.1])))
    }
}

/// Times tapes on one thread, in buffers that it keeps.
#[derive(Default)]
pub struct Stopwatch(Vec<Buffer>);

impl Stopwatch {
    /// The least nanoseconds an element of `expression`, on `len` elements of `from` that are `step` apart, cast to `to`.
    pub fn time(
        &mut self,
        expression: &str,
        [from, to]: [DType; 2],
        numpy: bool,
        len: usize,
        step: usize,
    ) -> Result<f64, Error> {
        let (scope, rule) = (Uniform(from, len as u64), Options { numpy, ..Options::default() }.rule());
        let mut graph = Graph::default();
        let mut compiler = Compiler::new(Builder { graph: &mut graph, rule }, &scope, false);
        let value = compiler.compile(&Expression::parse(expression)?)?;
        let root = compiler.node_of(&value)?;
        let root = compiler.builder.cast(root, to, rule);
        let program = Program::new(Tape::compile(&graph, &[root]).0, Isa::detect()?)?;
        self.0.resize_with(program.tape.inputs.len() + 1, Buffer::default);
        let (out, operands) = self.0.split_at_mut(1);
        out[0].resize(len * to.size())?;
        let mut inputs = Vec::new();
        for operand in operands {
            operand.resize(len * step * from.size())?;
            if let Some(one) = Scalar::exact(from, Number::Int(1)) {
                fill(operand, one.bytes());
            }
            inputs.push(Strided {
                bytes: &operand[..],
                offset: 0,
                strides: [(step * from.size()) as isize][..].into(),
            });
        }
        let outputs = &mut [Strided { bytes: &mut out[0][..], offset: 0, strides: [to.size() as isize][..].into() }];
        let (mut machine, mut least) = (Machine::default(), f64::INFINITY);
        let (rounds, repeats) = if len < 1 << 18 { (9, 10) } else { (3, 1) };
        for _ in 0..rounds {
            let start = Instant::now();
            for _ in 0..repeats {
                machine
                    .store(&program, &[len], &inputs, outputs, &mut program.tallies())?
                    .map_err(|failure| failure.error())?;
            }
            least = least.min(start.elapsed().as_secs_f64() * 1e9 / (len * repeats) as f64);
        }
        Ok(least)
    }
}
