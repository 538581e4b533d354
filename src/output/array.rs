//! One array of an output: how its chunks are encoded, stored and read back.

use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Buffer;

use crate::region::Coords;
use crate::source::{ChunkLayout, ChunkSource, ReadCost};
use crate::store::Location;
use crate::zarr::format::Coder;

/// The chunks that an array takes, and the order that it needs them in.
pub(crate) struct ArrayLayout {
    /// The grids of chunks and objects, which are regular. The chunks of one object arrive in C order and objects in
    /// any order, so a format that must be written from start to end has one object.
    pub grid: ChunkLayout,
    /// The shape of the stored array. It is the grid's unless a region of an existing array is written.
    pub whole: Coords,
    /// The name of the element type in reports.
    pub type_name: String,
    /// False if readers may make anything of an absent chunk.
    pub has_fill: bool,
    /// True if the encoded bytes of a chunk are the decoded ones.
    pub is_raw: bool,
    /// True if the array's objects are shards, whose shape limits that of the chunks.
    pub is_sharded: bool,
    /// Set if a chunk can be written in blocks: the decoded bytes of every block but the last.
    pub block_len: Option<usize>,
}

/// The bytes that one worker needs for an array, beside a decoded chunk or block.
pub(crate) struct ArrayMemory {
    /// The most that the chunk or block takes when it is encoded.
    pub encoded: u64,
    /// The codecs' own memory.
    pub encoding: u64,
    pub decoding: u64,
    /// The bytes that an open [`ObjectSink`] holds, beside the store's buffer.
    pub sink: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct WriteMode {
    /// True if each object must appear whole or not at all.
    pub is_atomic: bool,
    /// True if what is written is read back and compared.
    pub verify: bool,
}

/// One array of an output. Its objects lie in a `folder` of their own until the format finishes.
pub(crate) trait OutputArray: Send + Sync {
    fn layout(&self) -> &ArrayLayout;

    /// The memory needed for a chunk or block of `bytes` decoded bytes.
    fn memory(&self, bytes: u64) -> ArrayMemory;

    /// Bytes that differ between two arrays unless one's objects can serve as the other's.
    fn fingerprint(&self, skips_history: bool) -> Vec<u8>;

    /// Encodes a chunk into the start of `out`, and gives the encoded length.
    fn encode(&self, coder: &mut Coder, chunk: &[u8], out: &mut Buffer) -> Result<usize>;

    /// Encodes a chunk of strings of any length.
    fn encode_strings(&self, coder: &mut Coder, strings: &[&[u8]]) -> Result<Vec<u8>>;

    fn decode(&self, coder: &mut Coder, encoded: &[u8], out: &mut [u8]) -> Result<()>;

    /// Starts the object with these coordinates.
    fn object_sink(&self, folder: &Location, object: &[u64], mode: WriteMode) -> Box<dyn ObjectSink>;

    /// Starts an object of one chunk that arrives in blocks. `None` unless the layout has a block length.
    fn block_sink(&self, _folder: &Location, _object: &[u64], _mode: WriteMode) -> Option<Box<dyn BlockSink + '_>> {
        None
    }

    /// The number in C order of the object that has this key in the folder.
    fn object_at(&self, key: &str) -> Option<u64>;

    /// Reads the objects that have been written.
    fn read_back(&self, folder: Location) -> Box<dyn ChunkSource>;

    /// What [`Self::read_back`] will cost.
    fn read_cost(&self, is_remote: bool) -> ReadCost;
}

/// Takes the encoded chunks of one object. A chunk that is all fill is left out.
pub(crate) trait ObjectSink: Send {
    fn append(&mut self, chunk: &[u64], encoded: &[u8]) -> Result<()>;

    /// Completes the object and gives its size; `None` if it has no chunk and so was not made.
    fn finish(self: Box<Self>, spare: &mut Buffer) -> Result<Option<u64>>;
}

/// The coder and buffers that a worker lends a [`BlockSink`] for one call.
pub(crate) struct BlockTools<'a> {
    pub coder: &'a mut Coder,
    pub encoded: &'a mut Buffer,
    pub spare: &'a mut Buffer,
}

/// Encodes and stores one chunk a block at a time, so that it is never in memory whole.
pub(crate) trait BlockSink: Send {
    /// The decoded bytes of every block but the last.
    fn block_len(&self) -> usize;

    /// Takes the next decoded block. The object is made only once a block is worth writing.
    fn append(&mut self, block: &[u8], is_worth_writing: &dyn Fn() -> bool, tools: &mut BlockTools) -> Result<()>;

    /// Counts blocks of fill that come before any other, without looking at them.
    fn skip(&mut self, blocks: usize);

    /// Closes the file until the next block, so that any number of chunks can be under way.
    fn rest(&mut self) -> Result<()>;

    /// Completes the chunk and gives its size; `None` if it is all fill and so was not made.
    fn finish(self: Box<Self>, tools: &mut BlockTools) -> Result<Option<u64>>;
}
