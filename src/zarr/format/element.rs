//! What one element of an array is, and the order of its bytes.

use std::ops::Range;

use zarr_convert_kernels::dtype::DType;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ElementType {
    Number(DType),
    /// An element of fixed size that is not a number.
    Fixed(Fixed),
    Variable(VariableLength),
}

/// The elements of fixed size that are not numbers. Sizes are in bytes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Fixed {
    /// A date, or with `delta` a duration: an `int64` count of `scale` units.
    Time {
        delta: bool,
        unit: &'static str,
        scale: u64,
    },
    /// NumPy's `S`.
    Bytes(usize),
    /// NumPy's `U`.
    Utf32(usize),
    /// NumPy's `V`.
    Raw(usize),
    Struct(Vec<Field>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Field {
    pub(super) name: String,
    pub(super) element: ElementType,
    /// The field's shape. Empty unless the field is itself an array.
    pub(super) shape: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum VariableLength {
    Utf8,
    Bytes,
    /// Python objects of a v2 array, which move as encoded chunks and are never decoded.
    Object,
}

impl ElementType {
    /// Strings of any length.
    pub const TEXT: Self = Self::Variable(VariableLength::Utf8);

    pub fn dtype(&self) -> Option<DType> {
        if let Self::Number(dtype) = self { Some(*dtype) } else { None }
    }

    /// For `datetime64`: NumPy's name for the unit, and how many of those it counts in.
    pub fn datetime_unit(&self) -> Option<(&'static str, u64)> {
        if let Self::Fixed(Fixed::Time { delta: false, unit, scale }) = *self { Some((unit, scale)) } else { None }
    }

    /// As [`Self::datetime_unit`], and for `timedelta64` too.
    pub fn time_unit(&self) -> Option<(&'static str, u64)> {
        if let Self::Fixed(Fixed::Time { unit, scale, .. }) = *self { Some((unit, scale)) } else { None }
    }

    /// The length of NumPy's `S`.
    pub fn bytes_len(&self) -> Option<usize> {
        if let Self::Fixed(Fixed::Bytes(len)) = *self { Some(len) } else { None }
    }

    pub fn is_text(&self) -> bool {
        self.stored_text("").is_some()
    }

    /// The bytes of one element in memory.
    pub fn size(&self) -> Option<usize> {
        match self {
            Self::Number(dtype) => Some(dtype.size()),
            Self::Fixed(Fixed::Time { .. }) => Some(8),
            Self::Fixed(Fixed::Bytes(size) | Fixed::Utf32(size) | Fixed::Raw(size)) => Some(*size),
            Self::Fixed(Fixed::Struct(fields)) => Some(fields.iter().map(Field::size).fold(0, usize::saturating_add)),
            Self::Variable(_) => None,
        }
    }

    /// Whether chunks can only move as they are encoded, and only within v2.
    pub fn is_opaque(&self) -> bool {
        *self == Self::Variable(VariableLength::Object)
    }

    pub fn name(&self) -> String {
        match self {
            Self::Number(dtype) => dtype.name().into(),
            Self::Fixed(Fixed::Time { delta, unit, scale }) => {
                format!("{}64{}", if *delta { "timedelta" } else { "datetime" }, time_suffix(unit, *scale))
            }
            Self::Fixed(Fixed::Bytes(size)) => format!("S{size}"),
            Self::Fixed(Fixed::Utf32(size)) => format!("U{}", size / 4),
            Self::Fixed(Fixed::Raw(size)) => format!("V{size}"),
            Self::Fixed(Fixed::Struct(_)) => "structured".into(),
            Self::Variable(VariableLength::Utf8) => "string".into(),
            Self::Variable(VariableLength::Bytes) => "bytes".into(),
            Self::Variable(VariableLength::Object) => "object".into(),
        }
    }

    /// One element of a string type, without its padding. `None` for other types and for invalid text.
    pub fn text(&self, item: &[u8]) -> Option<String> {
        let padded: String = match self {
            Self::Variable(VariableLength::Utf8 | VariableLength::Bytes) => {
                return String::from_utf8(item.to_vec()).ok();
            }
            Self::Fixed(Fixed::Bytes(_)) => String::from_utf8(item.to_vec()).ok()?,
            Self::Fixed(Fixed::Utf32(_)) => item
                .as_chunks()
                .0
                .iter()
                .map(|unit| char::from_u32(u32::from_le_bytes(*unit)))
                .collect::<Option<_>>()?,
            _ => return None,
        };
        Some(padded.trim_end_matches('\0').into())
    }

    /// `text` as one element of a string type. `None` for other types, and if it is too long.
    pub fn stored_text(&self, text: &str) -> Option<Vec<u8>> {
        let (mut item, size): (Vec<u8>, _) = match *self {
            Self::Variable(VariableLength::Utf8 | VariableLength::Bytes) => return Some(text.into()),
            Self::Fixed(Fixed::Bytes(size)) => (text.into(), size),
            Self::Fixed(Fixed::Utf32(size)) => (text.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect(), size),
            _ => return None,
        };
        (item.len() <= size).then(|| {
            item.resize(size, 0);
            item
        })
    }

    /// The size of the words that byte order applies to, in an element that has no fields.
    pub(super) fn word(&self) -> usize {
        match self {
            Self::Number(dtype) => dtype.part().size(),
            Self::Fixed(Fixed::Time { .. }) => 8,
            Self::Fixed(Fixed::Utf32(_)) => 4,
            _ => 1,
        }
    }

    /// Whether there is a byte order to state.
    pub(super) fn has_order(&self) -> bool {
        match self {
            Self::Fixed(Fixed::Struct(fields)) => fields.iter().any(|field| field.element.has_order()),
            _ => self.word() > 1,
        }
    }

    /// Calls `visit` for each leaf that has a byte order, with its number among those, its bytes and
    /// its word size. Gives the next leaf's number.
    fn leaves(&self, first: usize, offset: usize, visit: &mut impl FnMut(usize, Range<usize>, usize)) -> usize {
        let Self::Fixed(Fixed::Struct(fields)) = self else {
            if self.word() > 1 {
                visit(first, offset..offset + self.size().unwrap_or(0), self.word());
            }
            return first + usize::from(self.word() > 1);
        };
        let (mut leaf, mut offset) = (first, offset);
        for field in fields {
            let (first, end) = (leaf, offset + field.size());
            for start in (offset..end).step_by(field.element.size().unwrap_or(1)) {
                leaf = field.element.leaves(first, start, visit);
            }
            offset = end;
        }
        leaf
    }
}

impl Field {
    fn size(&self) -> usize {
        let lengths = self.shape.iter().map(|&len| usize::try_from(len).unwrap_or(usize::MAX));
        lengths.fold(self.element.size().unwrap_or(0), usize::saturating_mul)
    }
}

/// NumPy's `[10ms]`.
pub(super) fn time_suffix(unit: &str, scale: u64) -> String {
    match (unit, scale) {
        ("generic", _) => String::new(),
        (_, 1) => format!("[{unit}]"),
        _ => format!("[{scale}{unit}]"),
    }
}

/// How the words of a stored element are laid out.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum ByteOrder {
    Little,
    Big,
    /// Which of a structure's leaves are big-endian, among those that have an order.
    Mixed(Vec<bool>),
}

impl ByteOrder {
    pub fn from_leaves(big: Vec<bool>) -> Self {
        match (big.contains(&true), big.contains(&false)) {
            (false, _) => Self::Little,
            (true, false) => Self::Big,
            (true, true) => Self::Mixed(big),
        }
    }

    pub fn is_big(&self, leaf: usize) -> bool {
        match self {
            Self::Little => false,
            Self::Big => true,
            Self::Mixed(big) => big.get(leaf) == Some(&true),
        }
    }

    /// Turns elements in this order into little-endian ones, or back.
    pub fn swap(&self, element: &ElementType, items: &mut [u8]) {
        match (self, element) {
            (Self::Little, _) => {}
            (_, ElementType::Fixed(Fixed::Struct(_))) => {
                for item in items.chunks_exact_mut(element.size().unwrap_or(1)) {
                    element.leaves(0, 0, &mut |leaf, range, word| {
                        if self.is_big(leaf) {
                            swap_words(&mut item[range], word);
                        }
                    });
                }
            }
            _ => swap_words(items, element.word()),
        }
    }
}

pub(super) fn swap_words(bytes: &mut [u8], word: usize) {
    match word {
        2 => bytes.as_chunks_mut().0.iter_mut().for_each(|word| *word = u16::from_be_bytes(*word).to_le_bytes()),
        4 => bytes.as_chunks_mut().0.iter_mut().for_each(|word| *word = u32::from_be_bytes(*word).to_le_bytes()),
        8 => bytes.as_chunks_mut().0.iter_mut().for_each(|word| *word = u64::from_be_bytes(*word).to_le_bytes()),
        _ => {}
    }
}

/// Whether a value takes only part of its byte. Writers leave anything in the other bits.
pub(super) fn is_narrow(dtype: DType) -> bool {
    dtype.bits() < 8 && dtype != DType::Bool
}

/// Makes narrow values, one a byte, what they are in memory: sign-extended or masked.
pub(super) fn widen(dtype: DType, bytes: &mut [u8]) {
    if is_narrow(dtype) {
        let mask = u8::MAX >> (8 - dtype.bits());
        let sign = if dtype.is_signed_integer() { 1 << (dtype.bits() - 1) } else { 0 };
        bytes.iter_mut().for_each(|byte| *byte = ((*byte & mask) ^ sign).wrapping_sub(sign));
    }
}

/// Clears the bits above narrow values, as TensorStore stores them.
pub(super) fn mask(dtype: DType, bytes: &mut [u8]) {
    if is_narrow(dtype) {
        let mask = u8::MAX >> (8 - dtype.bits());
        bytes.iter_mut().for_each(|byte| *byte &= mask);
    }
}
