//! Takes encoded chunks out of the spool for a file. One thread writes the file, so another reads ahead for it.

use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Buffer;

use super::{ArrayPart, Extent};

/// A batch ends with the chunk that brings it to this many bytes or chunks.
const BATCH_BYTES: u64 = 1 << 20;
const BATCH_CHUNKS: usize = 1024;

/// Chunks side by side, each with its key and its length.
struct Batch<K> {
    bytes: Buffer,
    chunks: Vec<(K, usize)>,
}

impl<K> Batch<K> {
    fn read<'a>(&mut self, chunks: impl Iterator<Item = (K, &'a ArrayPart<'a>, Extent)>) -> Result<()> {
        let (mut taken, mut total) = (Vec::new(), 0);
        for chunk in chunks.take(BATCH_CHUNKS) {
            total += chunk.2.len;
            taken.push(chunk);
            if total >= BATCH_BYTES {
                break;
            }
        }
        self.bytes.resize(total as usize)?;
        let mut start = 0;
        for (key, array, extent) in taken {
            array.read_encoded(extent, &mut self.bytes[start..][..extent.len as usize])?;
            self.chunks.push((key, extent.len as usize));
            start += extent.len as usize;
        }
        Ok(())
    }

    fn drain(&mut self, visit: &mut impl FnMut(K, &[u8]) -> Result<()>) -> Result<()> {
        let mut rest = &self.bytes[..];
        self.chunks.drain(..).try_for_each(|(key, len)| visit(key, rest.split_off(..len).unwrap_or_default()))
    }
}

/// Hands `visit` the key and the bytes of each chunk, in order.
pub(in crate::output) fn each_encoded<'a, K: Send>(
    mut chunks: impl Iterator<Item = (K, &'a ArrayPart<'a>, Extent)> + Send,
    mut visit: impl FnMut(K, &[u8]) -> Result<()>,
) -> Result<()> {
    let [mut current, mut next] = [(); 2].map(|()| Batch { bytes: Buffer::default(), chunks: Vec::new() });
    current.read(&mut chunks)?;
    while !current.chunks.is_empty() {
        let mut read = Ok(());
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| read = next.read(&mut chunks));
            current.drain(&mut visit)
        })?;
        read?;
        std::mem::swap(&mut current, &mut next);
    }
    Ok(())
}
