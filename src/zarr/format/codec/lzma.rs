//! numcodecs' `lzma`: the `.xz`, `.lzma` and raw formats of Python's module.

use liblzma::stream::{self, Action, Check, Filters, LzmaOptions, Status, Stream};
use serde_json::{Value, json};
use zarr_convert_kernels::error::{Error, Result};

use super::corrupt;
use super::stream::{StreamTotals, members, run_stream};
use crate::zarr::format::json::brief;

const XZ: i64 = 1;
const ALONE: i64 = 2;
const RAW: i64 = 3;
const LZMA1: u64 = 0x4000_0000_0000_0001;
const LZMA2: u64 = 0x21;
const DELTA: u64 = 3;
const XZ_MAGIC: &[u8] = b"\xfd7zXZ\0";
const DEFAULT_PRESET: u32 = 6;
const MIN_WINDOW: u64 = 4096;
/// The window of each preset, as a power of two.
const PRESET_WINDOWS: [u32; 10] = [18, 20, 21, 22, 22, 23, 23, 24, 25, 26];
/// The window that is always allowed. Writers state their preset's window however small the chunk is, but only as much
/// of it as the chunk fills is ever touched.
const WINDOW_ALLOWANCE: u64 = 65 << 20;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Lzma {
    format: i64,
    check: i64,
    preset: Option<u32>,
    /// Python's list of filter specifications, or null.
    filters: Value,
}

impl Lzma {
    pub fn read(config: &Value) -> Result<Self> {
        let lzma = Self {
            format: config["format"].as_i64().unwrap_or(XZ),
            check: config["check"].as_i64().unwrap_or(-1),
            preset: config["preset"].as_u64().map(|preset| preset as u32),
            filters: config["filters"].clone(),
        };
        if !(0..=RAW).contains(&lzma.format) {
            return Err(Error::data(format!("format {} is not 1, 2 or 3", lzma.format)));
        }
        lzma.chain(MIN_WINDOW)?;
        Ok(lzma)
    }

    pub fn config(&self) -> Value {
        json!({"format": self.format, "check": self.check, "preset": self.preset, "filters": self.filters})
    }

    /// The window that a chunk of `len` bytes can use.
    pub(super) fn window(&self, len: u64) -> u64 {
        self.window_of(self.last_filter(), len)
    }

    fn last_filter(&self) -> &Value {
        self.filters.as_array().and_then(|filters| filters.last()).unwrap_or(&Value::Null)
    }

    fn preset_of(&self, filter: &Value) -> u32 {
        filter["preset"].as_u64().map(|preset| preset as u32).or(self.preset).unwrap_or(DEFAULT_PRESET)
    }

    fn window_of(&self, filter: &Value, len: u64) -> u64 {
        let of_preset = 1 << PRESET_WINDOWS[(self.preset_of(filter) as usize & 0x1f).min(9)];
        filter["dict_size"].as_u64().unwrap_or(of_preset).min(len).clamp(MIN_WINDOW, 1 << 30)
    }

    fn options(&self, filter: &Value, len: u64) -> Result<LzmaOptions, stream::Error> {
        let mut options = LzmaOptions::new_preset(self.preset_of(filter))?;
        options.dict_size(self.window_of(filter, len) as u32);
        let bits = |key: &str, usual| filter[key].as_u64().map_or(usual, |bits| bits.min(9) as u32);
        options.literal_context_bits(bits("lc", 3)).literal_position_bits(bits("lp", 0)).position_bits(bits("pb", 2));
        Ok(options)
    }

    fn chain(&self, len: u64) -> Result<Filters> {
        let usual = [json!({"id": LZMA2})];
        let mut chain = Filters::new();
        for filter in self.filters.as_array().map_or(&usual[..], Vec::as_slice) {
            let distance = filter["dist"].as_u64().unwrap_or(1).wrapping_sub(1) as u8;
            let start = (filter["start_offset"].as_u64().unwrap_or(0) as u32).to_le_bytes();
            let added = match filter["id"].as_u64() {
                Some(LZMA1) => self.options(filter, len).map(|options| chain.lzma1(&options)),
                Some(LZMA2) => self.options(filter, len).map(|options| chain.lzma2(&options)),
                Some(DELTA) => chain.delta_properties(&[distance]),
                Some(4) => chain.x86_properties(&start),
                Some(5) => chain.powerpc_properties(&start),
                Some(6) => chain.ia64_properties(&start),
                Some(7) => chain.arm_properties(&start),
                Some(8) => chain.arm_thumb_properties(&start),
                Some(9) => chain.sparc_properties(&start),
                _ => Err(stream::Error::Options),
            };
            added.map_err(|_| Error::data(format!("the settings {} are not supported", brief(&self.config()))))?;
        }
        Ok(chain)
    }

    pub(super) fn decode(&self, src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
        let len = dst.len() as u64;
        members(XZ_MAGIC, src, dst, |src, dst| {
            let stream = match self.format {
                RAW => Stream::new_raw_decoder(&self.chain(len)?),
                _ => Stream::new_auto_decoder(WINDOW_ALLOWANCE + 2 * len, 0),
            };
            run(stream, Action::Run, src, dst)
        })
    }

    pub(super) fn encode(&self, src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
        let len = src.len() as u64;
        let check = match self.check {
            0 => Check::None,
            1 => Check::Crc32,
            10 => Check::Sha256,
            _ => Check::Crc64,
        };
        let stream = match self.format {
            RAW => Stream::new_raw_encoder(&self.chain(len)?),
            ALONE => self.options(self.last_filter(), len).and_then(|options| Stream::new_lzma_encoder(&options)),
            _ => Stream::new_stream_encoder(&self.chain(len)?, check),
        };
        Ok(run(stream, Action::Finish, src, dst)?.map(|progress| progress.written))
    }
}

fn run(
    stream: Result<Stream, stream::Error>,
    action: Action,
    src: &[u8],
    dst: &mut [u8],
) -> Result<Option<StreamTotals>> {
    let refusal = |error| match error {
        stream::Error::MemLimit => corrupt("it asks for a window far larger than itself"),
        stream::Error::Data | stream::Error::Format => corrupt(error),
        _ => Error::data(error.to_string()),
    };
    let mut stream = stream.map_err(refusal)?;
    run_stream(src, dst, |src, dst| {
        let status = stream.process(src, dst, action).map_err(refusal)?;
        Ok(StreamTotals::new(stream.total_in(), stream.total_out(), status == Status::StreamEnd))
    })
}
