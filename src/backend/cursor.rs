//! Steps through strided elements in C order, a block at a time.

use smallvec::SmallVec;
use zarr_convert_kernels::kernel::{copy_strided, take_every};

use crate::region::Strides;

/// Elements in a buffer, at byte strides of any size or sign.
#[derive(Clone)]
pub(crate) struct Strided<B> {
    pub bytes: B,
    pub offset: usize,
    pub strides: Strides,
}

impl<B> Strided<B> {
    /// The offset of the element at `position`.
    pub(super) fn offset_of(&self, position: impl IntoIterator<Item = u64>) -> usize {
        let moved = position.into_iter().zip(&self.strides).map(|(at, stride)| at as isize * stride).sum();
        self.offset.wrapping_add_signed(moved)
    }
}

#[derive(Clone, Copy)]
struct Wheel {
    len: usize,
    stride: isize,
    at: usize,
}

pub(super) struct Cursor {
    /// At least two axes, fastest first, merged wherever one continues another.
    wheels: SmallVec<[Wheel; 4]>,
    offset: usize,
    item: usize,
    /// If every element is the same one: how many copies of it `read` has left in its spare block.
    repeats: Option<usize>,
}

/// A packed row of this many elements is worth a block that ends with it, which saves copying it.
const LONG_ROW: usize = 512;

/// A run of elements: whole rows, or a part of one row.
pub(super) struct ElementRun {
    pub offset: usize,
    pub shape: [usize; 2],
    pub strides: [isize; 2],
}

impl Cursor {
    pub fn new(shape: &[usize], offset: usize, strides: &[isize], item: usize) -> Self {
        let mut wheels = SmallVec::<[Wheel; 4]>::new();
        for (&len, &stride) in shape.iter().zip(strides).rev().filter(|&(&len, _)| len != 1) {
            match wheels.last_mut() {
                Some(last) if last.stride * last.len as isize == stride => last.len *= len,
                _ => wheels.push(Wheel { len, stride, at: 0 }),
            }
        }
        while wheels.len() < 2 {
            wheels.push(Wheel { len: 1, stride: item as isize, at: 0 });
        }
        let repeats = strides.iter().all(|&stride| stride == 0).then_some(0);
        Self { wheels, offset, item, repeats }
    }

    /// Whether the next `len` elements lie side by side.
    pub fn is_packed(&self, len: usize) -> bool {
        let row = self.wheels[0];
        row.stride == self.item as isize && len <= row.len - row.at
    }

    /// Whether long rows are walked forwards, in steps of more than one element.
    pub fn skips_items(&self) -> bool {
        self.wheels[0].stride > self.item as isize && self.wheels[0].len >= LONG_ROW
    }

    /// The bytes of the next `len` elements, or none unless they lie side by side.
    pub fn upcoming<'a>(&self, bytes: &'a [u8], len: usize) -> &'a [u8] {
        if self.is_packed(len) { &bytes[self.offset..][..len * self.item] } else { &[] }
    }

    /// The most elements that the next block should have.
    pub fn best_len(&self) -> usize {
        let row = self.wheels[0];
        if row.stride == self.item as isize && row.len >= LONG_ROW { row.len - row.at } else { usize::MAX }
    }

    /// The next run, of at most `most` elements.
    pub fn next(&mut self, most: usize) -> ElementRun {
        let [row, rows] = [self.wheels[0], self.wheels[1]];
        let (offset, strides) = (self.offset, [rows.stride, row.stride]);
        if row.at == 0 && most >= row.len {
            let count = (most / row.len).min(rows.len - rows.at);
            self.advance_wheels(1, count);
            return ElementRun { offset, shape: [count, row.len], strides };
        }
        let count = most.min(row.len - row.at);
        self.advance_wheels(0, count);
        ElementRun { offset, shape: [1, count], strides }
    }

    fn advance_wheels(&mut self, first: usize, mut by: usize) {
        for wheel in &mut self.wheels[first..] {
            wheel.at += by;
            self.offset = self.offset.wrapping_add_signed(wheel.stride * by as isize);
            if wheel.at < wheel.len {
                return;
            }
            self.offset = self.offset.wrapping_add_signed(-wheel.stride * wheel.len as isize);
            (wheel.at, by) = (0, 1);
        }
    }

    /// The next `len` elements: in place if they lie side by side, or else copied into `spare`, which must be the same
    /// at each call. `upcoming` is brought into the cache meanwhile.
    pub fn read<'a>(&mut self, bytes: &'a [u8], len: usize, spare: &'a mut [u8], upcoming: &[u8]) -> &'a [u8] {
        let item = self.item;
        if self.is_packed(len) {
            return &bytes[self.next(len).offset..][..len * item];
        }
        let row = self.wheels[0];
        if len <= row.len - row.at
            && let Ok(stride) = usize::try_from(row.stride)
            && take_every(item, stride, &bytes[self.offset..], &mut spare[..len * item], upcoming)
        {
            self.next(len);
        } else if self.repeats.is_none_or(|repeats| repeats < len) {
            self.copy_into(bytes, len, spare);
            self.repeats = self.repeats.map(|_| len);
        }
        &spare[..len * item]
    }

    fn copy_into(&mut self, bytes: &[u8], len: usize, block: &mut [u8]) {
        let item = self.item;
        self.each_run(len, |run, done, packed| {
            copy_strided(item, &run.shape, bytes, run.offset, &run.strides, block, done, packed);
        });
    }

    /// Copies the next `len` elements into `block`, which is just as long.
    pub fn read_into(&mut self, bytes: &[u8], len: usize, block: &mut [u8]) {
        if self.is_packed(len) {
            block.copy_from_slice(self.read(bytes, len, &mut [], &[]));
        } else {
            self.copy_into(bytes, len, block);
        }
    }

    pub fn write(&mut self, bytes: &mut [u8], len: usize, values: &[u8]) {
        let item = self.item;
        self.each_run(len, |run, done, packed| {
            copy_strided(item, &run.shape, values, done, packed, bytes, run.offset, &run.strides);
        });
    }

    /// Visits the next `len` elements' runs, each with its offset and strides in a packed block.
    fn each_run(&mut self, len: usize, mut visit: impl FnMut(&ElementRun, usize, &[isize])) {
        let mut done = 0;
        while done < len {
            let run = self.next(len - done);
            visit(&run, done * self.item, &[(run.shape[1] * self.item) as isize, self.item as isize]);
            done += run.shape[0] * run.shape[1];
        }
    }
}
