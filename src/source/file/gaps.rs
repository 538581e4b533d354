//! The elements of an array that its file does not store, where they may differ from the output's fill value.

use zarr_convert_kernels::kernel::copy_strided;

/// Values are elements as the array's decoder gives them.
#[derive(Default)]
pub(in crate::source) struct Gaps {
    /// What a chunk that was never written holds. `None` leaves that to the fill value.
    pub unwritten: Option<Vec<u8>>,
    pub tail: Option<Tail>,
}

/// The part of a NetCDF variable between its own shape and the lengths of its unlimited dimensions.
pub(in crate::source) struct Tail {
    pub stored_shape: Vec<u64>,
    pub value: Vec<u8>,
}

impl Gaps {
    /// Whether every gap holds `fill`, so that a chunk that is not stored can count as absent.
    pub fn all_hold(&self, fill: &[u8]) -> bool {
        self.unwritten.iter().chain(self.tail.iter().map(|tail| &tail.value)).all(|value| value == fill)
    }
}

impl Tail {
    /// Overwrites the tail within the decoded chunk at the grid position `chunk`.
    pub(super) fn overwrite(&self, chunk: &[u64], extents: &[u64], strides: &[isize], out: &mut [u8]) {
        let repeated = vec![0; extents.len()];
        for (axis, &stored) in self.stored_shape.iter().enumerate() {
            let kept = stored.saturating_sub(chunk[axis] * extents[axis]);
            if kept < extents[axis] {
                let mut lengths = Vec::from_iter(extents.iter().map(|&len| len as usize));
                lengths[axis] -= kept as usize;
                let start = kept as usize * strides[axis] as usize;
                copy_strided(self.value.len(), &lengths, &self.value, 0, &repeated, out, start, strides);
            }
        }
    }
}
