//! Transposes a plane in 16-byte vectors, which every x86-64 and AArch64 CPU has.

use std::mem::MaybeUninit;
use std::ptr;

use super::strided::{CopyAxis, copy_tiled};

const VECTOR: usize = 16;
/// A tile is this many bytes wide on both sides, and is turned in a buffer, so that each cache line
/// is visited once. Rows a power of two apart would otherwise evict each other half used.
const TILE: usize = 64;

type Vector = [u8; VECTOR];

pub(super) fn fills_vectors<const ITEM: usize>(outer: CopyAxis, inner: CopyAxis) -> bool {
    outer.len.min(inner.len) * ITEM >= VECTOR
}

/// Copies a plane that is contiguous along `outer` in the source and along `inner` in the target.
///
/// # Safety
/// Every item of the plane must be readable from `src` and writable from `dst`, with no byte in both.
pub(super) unsafe fn transpose<const ITEM: usize>(outer: CopyAxis, inner: CopyAxis, src: *const u8, dst: *mut u8) {
    let (square, side) = (VECTOR / ITEM, TILE / ITEM);
    let (rows, columns) = (outer.len - outer.len % square, inner.len - inner.len % square);
    let place = |row: usize, column: usize| {
        let (row, column) = (row as isize, column as isize);
        (
            src.wrapping_offset(row * outer.src + column * inner.src),
            dst.wrapping_offset(row * outer.dst + column * inner.dst),
        )
    };
    // A few tiles' worth of source rows at a time stay in the TLB, and are read on by the prefetcher.
    let strip = 4 * side.max(16);
    // SAFETY: the tiles and the two margins are parts of the plane.
    unsafe {
        for first in (0..columns).step_by(strip) {
            for row in (0..rows).step_by(side) {
                for column in (first..columns.min(first + strip)).step_by(side) {
                    let (from, to) = place(row, column);
                    if row + side <= rows && column + side <= columns {
                        transpose_tile::<ITEM>(side, side, from, inner.src, to, outer.dst);
                    } else {
                        transpose_tile::<ITEM>(
                            side.min(rows - row),
                            side.min(columns - column),
                            from,
                            inner.src,
                            to,
                            outer.dst,
                        );
                    }
                }
            }
        }
        let (from, to) = place(0, columns);
        copy_tiled(ITEM, CopyAxis { len: rows, ..outer }, CopyAxis { len: inner.len - columns, ..inner }, from, to);
        let (from, to) = place(rows, 0);
        copy_tiled(ITEM, CopyAxis { len: outer.len - rows, ..outer }, inner, from, to);
    }
}

/// Transposes one tile. `rows` and `columns` are the target's. Both are whole vectors, and at most a tile.
///
/// # Safety
/// The contract of `transpose` applies.
#[inline(always)]
unsafe fn transpose_tile<const ITEM: usize>(
    rows: usize,
    columns: usize,
    src: *const u8,
    src_stride: isize,
    dst: *mut u8,
    dst_stride: isize,
) {
    let square = VECTOR / ITEM;
    let mut tile = [[MaybeUninit::<Vector>::uninit(); TILE / VECTOR]; TILE];
    #[allow(clippy::needless_range_loop)] // With iterators the loops are not unrolled.
    for across in 0..columns / square {
        for down in 0..rows / square {
            let mut vectors = [[0; VECTOR]; VECTOR];
            for (index, vector) in vectors[..square].iter_mut().enumerate() {
                let offset = (across * square + index) as isize * src_stride + (down * VECTOR) as isize;
                // SAFETY: these are `square` items of one of the tile's source rows.
                *vector = unsafe { src.offset(offset).cast::<Vector>().read() };
            }
            // Each perfect shuffle moves one bit of the row's number into the column's.
            for _ in 0..square.ilog2() {
                let before = vectors;
                for index in 0..square / 2 {
                    [vectors[2 * index], vectors[2 * index + 1]] =
                        interleave::<ITEM>(before[index], before[index + square / 2]);
                }
            }
            for index in 0..square {
                tile[down * square + index][across].write(vectors[index]);
            }
        }
    }
    for (row, vectors) in tile[..rows].iter().enumerate() {
        for (across, vector) in vectors[..columns / square].iter().enumerate() {
            let offset = row as isize * dst_stride + (across * VECTOR) as isize;
            // SAFETY: the loops above wrote this vector, and it goes to `square` items of a target row.
            unsafe { ptr::write(dst.offset(offset).cast::<Vector>(), vector.assume_init()) };
        }
    }
}

/// The items of `a` and `b` in turn.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn interleave<const ITEM: usize>(a: Vector, b: Vector) -> [Vector; 2] {
    use std::arch::x86_64::*;
    let (a, b) = (bytemuck::cast(a), bytemuck::cast(b));
    // SAFETY: SSE2 is part of x86-64.
    bytemuck::cast(unsafe {
        match ITEM {
            1 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
            2 => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
            4 => [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)],
            _ => [_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)],
        }
    })
}

#[cfg(not(target_arch = "x86_64"))]
use interleave_bytes as interleave;

/// The plain twin of `interleave`, which the compiler turns into the target's own shuffles.
#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline(always)]
pub(super) fn interleave_bytes<const ITEM: usize>(a: Vector, b: Vector) -> [Vector; 2] {
    let mut both = [0; 2 * VECTOR];
    for (index, byte) in both.iter_mut().enumerate() {
        let item = index / ITEM;
        *byte = [a, b][item % 2][item / 2 * ITEM + index % ITEM];
    }
    bytemuck::cast(both)
}
