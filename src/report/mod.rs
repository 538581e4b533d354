//! What a run did, or what a plan would do.

pub(crate) mod print;

use std::collections::BTreeMap;

use serde::Serialize;

/// The figures of one run. It serialises to what `--json` prints; a plan's has no measured figures.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Each array written.
    pub arrays: Vec<ArrayReport>,
    /// Each file written, if the output is not Zarr.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// The method that moved each variable of the inputs to another grid, by its name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub resampling: BTreeMap<String, String>,
    /// Time taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<Seconds>,
    /// Stored bytes moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<Bytes>,
    /// Resident memory.
    pub memory: Memory,
    /// The most threads that compute at once.
    pub threads: usize,
    /// The instruction set of the kernels.
    pub simd: &'static str,
    /// Where the arithmetic runs.
    pub device: &'static str,
    /// What the user should know, though the result is right.
    pub warnings: Vec<String>,
    /// The passes over the data, in order. Only a plan has them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub passes: Vec<PassReport>,
    /// How many phases `--phase` cuts the job into. A plan that stores its result has them, and so has a part in a
    /// phase once the job could be planned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phases: Option<usize>,
    /// Where the output is `-`: the result as JSON text. Of several, it is the last.
    #[serde(skip)]
    pub result: Option<String>,
    /// Where the output is `-`: the name and JSON text of each named result that no later expression uses.
    #[serde(skip)]
    pub results: Vec<(String, String)>,
    /// In a plan with `--device cuda`: its kernels, as one PTX module.
    #[serde(skip)]
    pub ptx: Option<String>,
    /// What `--preview` draws.
    #[serde(skip)]
    pub(crate) sample: Option<Sample>,
}

/// A plane of the result, row by row from the top. NaN is missing.
#[derive(Clone, Debug)]
pub(crate) struct Sample {
    pub values: Vec<f64>,
    pub columns: usize,
    /// The channels of a colour image. If there are any, `values` has a plane for each.
    pub channels: Vec<SampleChannel>,
    pub title: String,
}

#[derive(Clone, Debug)]
pub(crate) struct SampleChannel {
    pub label: String,
    pub colour: [u8; 3],
    /// The values that are drawn darkest and brightest, if they do not depend on the sample.
    pub range: Option<[f64; 2]>,
}

impl Report {
    pub(crate) fn empty(threads: usize, isa: zarr_convert_kernels::kernel::Isa) -> Self {
        Self {
            arrays: Vec::new(),
            files: Vec::new(),
            resampling: BTreeMap::new(),
            seconds: None,
            bytes: None,
            memory: Memory { planned: 0, peak: None },
            threads,
            simd: isa.name(),
            device: "cpu",
            warnings: Vec::new(),
            passes: Vec::new(),
            phases: None,
            result: None,
            results: Vec::new(),
            ptx: None,
            sample: None,
        }
    }

    /// Adds the report of another plan of the same job.
    pub(crate) fn add(&mut self, other: Self) {
        let offset = self.passes.len();
        let moved =
            |pass: PassReport| PassReport { needs: pass.needs.iter().map(|place| place + offset).collect(), ..pass };
        self.passes.extend(other.passes.into_iter().map(moved));
        self.arrays.extend(other.arrays);
        self.resampling.extend(other.resampling);
        self.memory.planned = self.memory.planned.max(other.memory.planned);
        self.device = if other.device == "cpu" { self.device } else { other.device };
        self.warnings.extend(other.warnings);
        self.warnings.sort();
        self.warnings.dedup();
    }
}

/// One output array.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ArrayReport {
    /// The array's path in the output; empty if the output is this array.
    pub path: String,
    /// The array's shape.
    pub shape: Vec<u64>,
    /// The stored type of each array that this array is made from.
    pub input_dtypes: Vec<String>,
    /// The type in which the array's values were last worked on.
    pub intermediate: String,
    /// The array's type.
    pub dtype: String,
    /// Input chunks fetched, repeats included. A plan gives an estimate.
    pub chunks_read: u64,
    /// Chunks stored. A plan gives the most that it could be.
    pub chunks_written: u64,
    /// Chunks left absent because they hold only the fill value.
    pub chunks_skipped: u64,
    /// What became of elements that were out of range or missing.
    #[serde(flatten)]
    pub counts: Option<Counts>,
    /// The largest error that packing made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_error: Option<f64>,
    /// The method that made a lower level of a pyramid, or moved the array to another grid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
}

impl ArrayReport {
    /// Adds the counts of another part of the same array.
    pub(crate) fn add(&mut self, other: &Self) {
        self.chunks_read += other.chunks_read;
        self.chunks_written += other.chunks_written;
        self.chunks_skipped += other.chunks_skipped;
        if let (Some(own), Some(other)) = (&mut self.counts, other.counts) {
            own.clamped += other.clamped;
            own.wrapped += other.wrapped;
            own.nodata += other.nodata;
        }
        self.max_error = self.max_error.into_iter().chain(other.max_error).reduce(f64::max);
    }
}

/// Elements that were not simply converted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// Elements moved to the nearest value in range.
    pub clamped: u64,
    /// Elements reduced modulo 2^N.
    pub wrapped: u64,
    /// Elements stored as the missing-value marker.
    pub nodata: u64,
}

impl From<zarr_convert_kernels::kernel::Tally> for Counts {
    fn from(tally: zarr_convert_kernels::kernel::Tally) -> Self {
        Self { clamped: tally.clamped, wrapped: tally.wrapped, nodata: tally.nodata }
    }
}

/// The times of a run, in seconds. All but `wall` are summed over threads.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Seconds {
    /// Time from the start of planning to the end.
    pub wall: f64,
    /// Time spent fetching and decoding.
    pub read: f64,
    /// Time spent casting, computing and rearranging.
    pub process: f64,
    /// Time spent encoding and storing.
    pub write: f64,
}

/// Bytes as they are stored.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Bytes {
    /// Bytes read from the inputs.
    pub read: u64,
    /// Bytes written to the output.
    pub written: u64,
    /// Bytes of output values made, before encoding.
    pub processed: u64,
}

/// Bytes of resident memory.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Memory {
    /// The memory that the plan allows for.
    pub planned: u64,
    /// The most memory that the process has had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak: Option<u64>,
}

/// One pass of a plan.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PassReport {
    /// The output that the pass works towards.
    pub array: String,
    /// `move`, `copy`, `compute`, `reduce`, `window`, `gather`, `histogram`, `lookup`, or `stage` for a spill.
    pub kind: &'static str,
    /// The part of the result that is held at once.
    pub tile: Vec<u64>,
    /// How often an input chunk is decoded, on average.
    pub reads_per_chunk: f64,
    /// The objects that the pass may write.
    pub objects: u64,
    /// The bytes that the pass puts in temporary storage.
    pub temporary_bytes: u64,
    /// The passes whose results it reads, by their places in the list, from 0.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<usize>,
}
