//! A small result as JSON text.

use std::fmt::Write;

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};

use crate::plan::InMemory;

/// A scalar as a bare number, anything else as nested lists. NaN and the infinities are spelled as
/// Python's `json` module reads them, and a complex number is the pair of its parts.
pub(crate) fn to_json(printed: &InMemory) -> String {
    let bytes = printed.values.contents();
    let shown = |value: Scalar| match Scalar::nan(DType::Float64) {
        Some(nan) if printed.marker == Some(value) => nan,
        _ if printed.is_bool => Scalar::from_bits(DType::Bool, (value.bits() != 0).into()),
        _ => value,
    };
    let mut values = bytes.chunks(printed.dtype.size()).map(|bytes| shown(Scalar::from_bytes(printed.dtype, bytes)));
    let mut text = String::new();
    nest(&mut text, printed.shape(), &mut values);
    text
}

fn nest(text: &mut String, shape: &[u64], values: &mut impl Iterator<Item = Scalar>) {
    let Some((&len, inner)) = shape.split_first() else {
        if let Some(value) = values.next() {
            number(text, value);
        }
        return;
    };
    text.push('[');
    for n in 0..len {
        text.push_str(if n > 0 { ", " } else { "" });
        nest(text, inner, values);
    }
    text.push(']');
}

fn number(text: &mut String, value: Scalar) {
    let dtype = value.dtype();
    match value.number() {
        _ if dtype.kind() == Kind::Complex => {
            nest(
                text,
                &[2],
                &mut value
                    .bytes()
                    .chunks(dtype.part().size())
                    .map(|part| Scalar::from_bytes(dtype.part(), part))
                    .collect::<Vec<_>>()
                    .into_iter(),
            );
        }
        Number::Float(float) if float.is_infinite() => {
            text.push_str(if float > 0.0 { "Infinity" } else { "-Infinity" })
        }
        _ => drop(write!(text, "{value}")),
    }
}
