//! Writes one unsharded chunk block by block, with the bytes that encoding it whole would give.

use std::io::Read;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Buffer, fill};

use crate::output::{BlockSink, BlockTools};
use crate::store::{Location, Sink};
use crate::zarr::format::{ArrayMeta, BlockEncoder, BlockReader, Coder};

pub(super) struct BlockWriter<'a> {
    meta: &'a ArrayMeta,
    location: Location,
    atomic: bool,
    encoder: BlockEncoder,
    /// The object's sink. It is opened by the first block that is not all fill, so that a chunk of fill stays absent.
    sink: Option<Box<dyn Sink>>,
    blanks: usize,
    /// Whether the chunk is stored plain, as Blosc stores one that does not shrink. The first block decides this.
    is_plain: Option<bool>,
    len: u64,
}

impl<'a> BlockWriter<'a> {
    /// A writer for one chunk. `None` if the codecs take a chunk only whole.
    pub fn new(meta: &'a ArrayMeta, location: Location, atomic: bool) -> Option<Self> {
        let encoder = BlockEncoder::new(meta)?;
        Some(Self { meta, location, atomic, encoder, sink: None, blanks: 0, is_plain: None, len: 0 })
    }

    fn put(&mut self, block: &[u8], coder: &mut Coder, encoded: &mut Buffer) -> Result<()> {
        // A plain chunk's blocks are encoded too, as only their total says whether it should be plain.
        let encoded = self.encoder.encode(coder, block, encoded)?;
        let is_plain = *self.is_plain.get_or_insert(!self.encoder.shrinks());
        let sink = match &mut self.sink {
            Some(sink) => sink,
            empty => {
                self.len = self.encoder.head(is_plain).len() as u64;
                let sink = empty.insert(self.location.store.create(&self.location.key, self.atomic)?);
                sink.reserve(self.len)?;
                sink
            }
        };
        let bytes = if is_plain { block } else { encoded };
        self.len += bytes.len() as u64;
        sink.write(bytes)
    }

    /// Writes the chunk again from what was `stored`, as its first block predicted the wrong form.
    fn rewrite_in_other_form(&self, mut stored: Box<dyn Read>, head: usize, tools: &mut BlockTools) -> Result<Self> {
        let changed = || Error::data("it changed while it was being written");
        let mut other = Self::new(self.meta, self.location.clone(), true).ok_or_else(changed)?;
        other.is_plain = self.is_plain.map(|is_plain| !is_plain);
        let (total, step) = (self.meta.chunk_bytes() as usize, self.encoder.len);
        let BlockTools { coder, encoded, spare } = tools;
        if self.is_plain == Some(true) {
            stored.read_exact(&mut vec![0; head])?;
            for start in (0..total).step_by(step) {
                spare.resize(step.min(total - start))?;
                stored.read_exact(spare)?;
                other.put(spare, coder, encoded)?;
            }
        } else {
            let mut blocks = BlockReader::open(self.meta, stored, self.len).ok_or_else(changed)?;
            for _ in (0..total).step_by(step) {
                blocks.next(coder, encoded, spare)?;
                other.put(spare, coder, encoded)?;
            }
        }
        if other.encoder.shrinks() == self.encoder.shrinks() { Ok(other) } else { Err(changed()) }
    }
}

impl BlockSink for BlockWriter<'_> {
    fn block_len(&self) -> usize {
        self.encoder.len
    }

    fn append(&mut self, block: &[u8], is_worth_writing: &dyn Fn() -> bool, tools: &mut BlockTools) -> Result<()> {
        if self.sink.is_none() && !is_worth_writing() {
            self.blanks += 1;
            return Ok(());
        }
        if self.blanks > 0 {
            tools.spare.resize(self.encoder.len)?;
            fill(tools.spare, &self.meta.fill_bytes());
        }
        let blanks = std::iter::repeat_n(&tools.spare[..], std::mem::take(&mut self.blanks));
        let put = blanks.chain([block]).try_for_each(|block| self.put(block, tools.coder, tools.encoded));
        self.location.blame(put)
    }

    fn skip(&mut self, blocks: usize) {
        self.blanks += blocks;
    }

    fn rest(&mut self) -> Result<()> {
        self.location.blame(self.sink.as_mut().map_or(Ok(()), |sink| sink.rest()))
    }

    fn finish(mut self: Box<Self>, tools: &mut BlockTools) -> Result<Option<u64>> {
        let (Some(sink), Some(is_plain)) = (self.sink.take(), self.is_plain) else { return Ok(None) };
        let head = self.encoder.head(is_plain);
        if is_plain != self.encoder.shrinks() {
            return self.location.blame(sink.finish(&head)).map(|()| Some(self.len));
        }
        let other = sink.take_back(&head).and_then(|stored| self.rewrite_in_other_form(stored, head.len(), tools));
        Box::new(self.location.blame(other)?).finish(tools)
    }
}
