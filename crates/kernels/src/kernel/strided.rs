//! Copies between arrays of any strides, and fills.

use std::ptr;

use smallvec::SmallVec;

use super::{take_every, transpose};

const READS_OUTSIDE: &str = "a strided copy reads outside its source";
const WRITES_OUTSIDE: &str = "a strided copy writes outside its target";

/// One axis of a copy, with its strides in bytes.
#[derive(Clone, Copy)]
pub(super) struct CopyAxis {
    pub len: usize,
    pub src: isize,
    pub dst: isize,
}

impl CopyAxis {
    const POINT: Self = Self { len: 1, src: 0, dst: 0 };
}

/// Copies an array of `shape`, whose first item is at each side's offset. Strides are in bytes.
/// Where items of `dst` overlap, which one ends up there is unspecified.
///
/// # Panics
/// If an item lies outside `src` or `dst`.
#[allow(clippy::too_many_arguments)]
pub fn copy_strided(
    item: usize,
    shape: &[usize],
    src: &[u8],
    src_offset: usize,
    src_strides: &[isize],
    dst: &mut [u8],
    dst_offset: usize,
    dst_strides: &[isize],
) {
    if item == 0 || shape.contains(&0) {
        return;
    }
    let (src_strides, dst_strides) = (&src_strides[..shape.len()], &dst_strides[..shape.len()]);
    if let Some(len) = contiguous_len(item, shape, src_strides, dst_strides) {
        let from = src.get(src_offset..).and_then(|src| src.get(..len)).expect(READS_OUTSIDE);
        return dst
            .get_mut(dst_offset..)
            .and_then(|dst| dst.get_mut(..len))
            .expect(WRITES_OUTSIDE)
            .copy_from_slice(from);
    }
    assert!(is_within(item, shape, src_offset, src_strides, src.len()), "{READS_OUTSIDE}");
    assert!(is_within(item, shape, dst_offset, dst_strides, dst.len()), "{WRITES_OUTSIDE}");

    let mut from = src.as_ptr().wrapping_add(src_offset);
    let mut to = dst.as_mut_ptr().wrapping_add(dst_offset);
    // The axes are ordered from the target's slowest to its fastest, each running forwards in the target.
    let mut axes = SmallVec::<[CopyAxis; 8]>::new();
    for ((&len, &src), &dst) in shape.iter().zip(src_strides).zip(dst_strides).filter(|((len, _), _)| **len > 1) {
        let mut axis = CopyAxis { len, src, dst };
        if dst < 0 {
            from = from.wrapping_offset(src * (len - 1) as isize);
            to = to.wrapping_offset(dst * (len - 1) as isize);
            axis = CopyAxis { len, src: -src, dst: -dst };
        }
        if dst != 0 {
            let place = axes.iter().rposition(|slower| slower.dst >= axis.dst).map_or(0, |index| index + 1);
            axes.insert(place, axis);
        }
    }
    axes.dedup_by(|inner, outer| {
        let span = |stride: isize| stride.wrapping_mul(inner.len as isize);
        let joins = outer.src == span(inner.src) && outer.dst == span(inner.dst);
        if joins {
            *outer = CopyAxis { len: outer.len * inner.len, ..*inner };
        }
        joins
    });
    // A row that is contiguous on both sides is one large item.
    let is_row = |axis: &&CopyAxis| axis.src == item as isize && axis.dst == item as isize;
    let row = axes.last().filter(is_row).map(|row| row.len);
    axes.truncate(axes.len() - usize::from(row.is_some()));
    let item = item * row.unwrap_or(1);

    let inner = axes.pop().unwrap_or(CopyAxis::POINT);
    let nearest = (0..axes.len()).filter(|&index| axes[index].src != 0).min_by_key(|&index| axes[index].src.abs());
    let outer = match nearest.filter(|&index| axes[index].src.abs() < inner.src.abs()) {
        Some(index) => axes.remove(index),
        None => axes.pop().unwrap_or(CopyAxis::POINT),
    };
    // SAFETY: the axes reach only items that `is_within` found inside the slices, which cannot overlap.
    unsafe { copy_planes(item, &axes, outer, inner, from, to) }
}

/// The bytes to copy, if both sides are one run in C order.
fn contiguous_len(item: usize, shape: &[usize], src_strides: &[isize], dst_strides: &[isize]) -> Option<usize> {
    shape.iter().zip(src_strides).zip(dst_strides).try_rfold(item, |len, ((&count, &src), &dst)| {
        (count == 1 || (src == dst && usize::try_from(src) == Ok(len))).then(|| len.saturating_mul(count))
    })
}

fn is_within(item: usize, shape: &[usize], offset: usize, strides: &[isize], len: usize) -> bool {
    let (mut before, mut after) = (0usize, item);
    for (&count, &stride) in shape.iter().zip(strides) {
        let side = if stride < 0 { &mut before } else { &mut after };
        *side = side.saturating_add((count - 1).saturating_mul(stride.unsigned_abs()));
    }
    before <= offset && offset.saturating_add(after) <= len
}

/// # Safety
/// Every item that the axes reach must be readable from `src` and writable from `dst`, with no byte in both.
unsafe fn copy_planes(item: usize, axes: &[CopyAxis], outer: CopyAxis, inner: CopyAxis, src: *const u8, dst: *mut u8) {
    // SAFETY: each call covers a part of what the caller vouches for.
    unsafe {
        if let [axis, rest @ ..] = axes {
            for index in 0..axis.len as isize {
                copy_planes(item, rest, outer, inner, src.offset(index * axis.src), dst.offset(index * axis.dst));
            }
            return;
        }
        match item {
            1 => copy_plane::<1>(outer, inner, src, dst),
            2 => copy_plane::<2>(outer, inner, src, dst),
            4 => copy_plane::<4>(outer, inner, src, dst),
            8 => copy_plane::<8>(outer, inner, src, dst),
            16 => copy_plane::<16>(outer, inner, src, dst),
            17..=128 => copy_rows(item, outer, inner, src, dst),
            _ => copy_tiled(item, outer, inner, src, dst),
        }
    }
}

/// # Safety
/// Every item of the plane must be readable from `src` and writable from `dst`, with no byte in both.
unsafe fn copy_plane<const ITEM: usize>(outer: CopyAxis, inner: CopyAxis, src: *const u8, dst: *mut u8) {
    let item = ITEM as isize;
    // SAFETY: each branch touches just the items that the caller vouches for. Byte arrays need no alignment.
    unsafe {
        if inner.dst == item && inner.len >= 8 && (inner.src == 0 || inner.src == -item) {
            for row in 0..outer.len as isize {
                let first = src.offset(row * outer.src).cast::<[u8; ITEM]>();
                let out = std::slice::from_raw_parts_mut(dst.offset(row * outer.dst).cast::<[u8; ITEM]>(), inner.len);
                if inner.src == 0 {
                    out.fill(first.read());
                } else {
                    out.iter_mut().enumerate().for_each(|(index, out)| *out = first.sub(index).read());
                }
            }
        } else if inner.dst == item && inner.len >= 32 && is_short_step(outer, inner, item) {
            let (stride, span) = (inner.src as usize, (inner.len - 1) * inner.src as usize + ITEM);
            for row in 0..outer.len as isize {
                let from = std::slice::from_raw_parts(src.offset(row * outer.src), span);
                let out = std::slice::from_raw_parts_mut(dst.offset(row * outer.dst), inner.len * ITEM);
                take_every(ITEM, stride, from, out, &[]);
            }
        } else if inner.dst == item && outer.src == item && transpose::fills_vectors::<ITEM>(outer, inner) {
            transpose::transpose::<ITEM>(outer, inner, src, dst);
        } else {
            copy_tiled(ITEM, outer, inner, src, dst);
        }
    }
}

/// Whether rows take every second, third or fourth item, and share no cache lines that a tiled copy would reuse.
fn is_short_step(outer: CopyAxis, inner: CopyAxis, item: isize) -> bool {
    [2 * item, 3 * item, 4 * item].contains(&inner.src) && (outer.len == 1 || outer.src.abs() >= inner.src)
}

/// Copies items of over 16 bytes that are too short to be worth a call each, 16 bytes at a time.
///
/// # Safety
/// The contract of `copy_planes` applies.
unsafe fn copy_rows(item: usize, outer: CopyAxis, inner: CopyAxis, src: *const u8, dst: *mut u8) {
    for row in 0..outer.len as isize {
        for index in 0..inner.len as isize {
            let (from, to) = (row * outer.src + index * inner.src, row * outer.dst + index * inner.dst);
            for at in (0..item).step_by(16).map(|at| at.min(item - 16)) {
                // SAFETY: these 16 bytes lie within one of the items that the caller vouches for.
                unsafe { ptr::copy_nonoverlapping(src.offset(from).add(at), dst.offset(to).add(at), 16) };
            }
        }
    }
}

/// Copies item by item. Where the sides disagree on the fastest axis, or it is short, the plane is walked in strips, so
/// that a cache line is used up before it is evicted.
///
/// # Safety
/// The contract of `copy_planes` applies.
#[inline(always)]
pub(super) unsafe fn copy_tiled(item: usize, outer: CopyAxis, inner: CopyAxis, src: *const u8, dst: *mut u8) {
    let (outer, inner, strip) = if inner.len < 8 && outer.len > inner.len {
        (inner, outer, 256)
    } else if outer.src != 0 && outer.src.abs() < inner.src.abs() && item < 64 {
        (outer, inner, if outer.len < 8 { 256 } else { 32 })
    } else {
        (outer, inner, inner.len)
    };
    let mut start = 0;
    while start < inner.len {
        let end = inner.len.min(start + strip);
        for row in 0..outer.len as isize {
            for index in start as isize..end as isize {
                let (from, to) = (row * outer.src + index * inner.src, row * outer.dst + index * inner.dst);
                // SAFETY: this is one of the items that the caller vouches for.
                unsafe { ptr::copy_nonoverlapping(src.offset(from), dst.offset(to), item) };
            }
        }
        start = end;
    }
}

/// Repeats `item` through `out`.
pub fn fill(out: &mut [u8], item: &[u8]) {
    /// A source this long stays in the L1 cache, and is long enough for a copy to reach full speed.
    const PATTERN: usize = 8192;
    let Some(&first) = item.first() else { return };
    if item.iter().all(|&byte| byte == first) {
        return out.fill(first);
    }
    let mut done = item.len().min(out.len());
    out[..done].copy_from_slice(&item[..done]);
    let mut pattern = done;
    while done < out.len() {
        let len = pattern.min(out.len() - done);
        out.copy_within(..len, done);
        done += len;
        if pattern < PATTERN {
            pattern = done;
        }
    }
}

/// Whether `bytes` is nothing but repeats of `item`.
pub fn is_filled(bytes: &[u8], item: &[u8]) -> bool {
    // Bytes that equal themselves one item further on repeat their first item.
    bytes.is_empty() || bytes.strip_prefix(item).is_some_and(|rest| *rest == bytes[..rest.len()])
}
