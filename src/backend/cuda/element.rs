//! How an element lives in a register, and what is noted about it.
//!
//! `bool` is a predicate. Integers are extended to 32 or 64 bits, and 16-bit floats are their codes.

use zarr_convert_kernels::dtype::{DType, Kind};

use super::ptx::{PtxValue, Type};

/// The type of register that holds a `dtype`. `None` for a type that stays on the CPU.
pub(super) fn register_type(dtype: DType) -> Option<Type> {
    let word = if dtype.size() == 8 { Type::U64 } else { Type::U32 };
    match (dtype.kind(), dtype.size()) {
        (Kind::Bool, _) => Some(Type::Pred),
        (Kind::Integer, _) if dtype.is_signed_integer() => Some(word.signed()),
        (Kind::Integer, _) | (Kind::Float, 2) => Some(word),
        (Kind::Float, 4) => Some(Type::F32),
        (Kind::Float, 8) => Some(Type::F64),
        _ => None,
    }
}

/// Element `index` of the array that starts `offset` bytes into `arena`.
pub(super) fn load<'a>(arena: PtxValue<'a>, offset: usize, index: PtxValue<'a>, dtype: DType) -> Option<PtxValue<'a>> {
    let address = address(arena, index, dtype.size());
    Some(match register_type(dtype)? {
        Type::Pred => address.load(offset, 1, Type::U32).ne(0),
        ty => address.load(offset, dtype.size(), ty),
    })
}

pub(super) fn address<'a>(arena: PtxValue<'a>, index: PtxValue<'a>, size: usize) -> PtxValue<'a> {
    arena + index.to(Type::U64) * size as u64
}

/// The low bits of an integer as a value of `dtype`.
pub(super) fn wrap(x: PtxValue<'_>, dtype: DType) -> PtxValue<'_> {
    match x.ty.width() - dtype.bits() {
        0 => x,
        unused => x << unused >> unused,
    }
}

/// The figures of a `Tally`, in the order of their words on the device.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Figure {
    /// The device has no result, which the CPU must find or explain.
    Faults,
    Clamped,
    Wrapped,
    Nodata,
    Unmasked,
    MaxError,
}

impl Figure {
    pub const COUNT: usize = Self::MaxError as usize + 1;
}

/// What one step adds to the figures: a predicate for each count, and a `float64` for the error.
pub(super) type Notes<'a> = Vec<(Figure, PtxValue<'a>)>;
