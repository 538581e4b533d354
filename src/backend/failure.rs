//! An element that has no result, and how to tell the user.

use zarr_convert_kernels::dtype::{DType, Kind, Scalar};
use zarr_convert_kernels::error::Error;
use zarr_convert_kernels::kernel::{Binary, Fault, Op};

use crate::region::Coords;

#[derive(Debug)]
pub(crate) struct Failure {
    pub position: Coords,
    /// The index of an output that needed the element.
    pub output: usize,
    pub fault: Fault,
    /// The operation that failed. `None` for a reduction.
    pub op: Option<Op>,
    pub values: Vec<Scalar>,
}

impl Failure {
    /// A sum or product that does not fit its type.
    pub fn overflow(position: Coords) -> Self {
        Self { position, output: 0, fault: Fault::Overflow, op: None, values: Vec::new() }
    }

    /// The error for the user, which names the element, its value and the remedies.
    pub fn error(&self) -> Error {
        Error::data(format!("element {:?}: {}", self.position.as_slice(), self.explain()))
    }

    /// Whether its message advises another type or marker, by `--dtype` or `--nodata`.
    pub fn advises_encoding(&self) -> bool {
        match (self.fault, self.op) {
            (Fault::OutOfRange, Some(Op::Cast { rule, .. } | Op::Pack { rule, .. })) => !rule.exact,
            (fault, _) => matches!(fault, Fault::OnMarker | Fault::Nan | Fault::NoMarker),
        }
    }

    fn explain(&self) -> String {
        let value = self.values.last().map_or(String::new(), Scalar::to_string);
        let target = self.op.map_or(DType::Float64, Op::dtype);
        match (self.fault, self.op) {
            (Fault::OutOfRange, Some(Op::Cast { rule, .. } | Op::Pack { rule, .. })) if rule.exact => {
                format!("{value} is out of range for {target} ({}), and --exact forbids changing it", range_of(target))
            }
            (Fault::OutOfRange | Fault::OnMarker, Some(Op::Cast { rule, .. } | Op::Pack { rule, .. })) => {
                let packed = if matches!(self.op, Some(Op::Pack { .. })) { ", once packed," } else { "" };
                let marker = rule.reserved.map_or(String::new(), |marker| format!(", where {marker} marks nodata"));
                let finite = self.values.iter().all(|value| value.number().to_f64().is_finite());
                let declare = match (rule.reserved, self.values.last()) {
                    (Some(marker), Some(value)) if marker.number().same(value.number()) => {
                        format!("; if it means missing, --in-nodata {marker}")
                    }
                    _ => String::new(),
                };
                // Wrapping would leave a value that equals the marker where it is.
                let wrap = if target.kind() == Kind::Integer && finite && declare.is_empty() { " or wrap" } else { "" };
                let wider = if declare.is_empty() { "a wider --dtype" } else { "another --nodata" };
                format!(
                    "{value}{packed} is out of range for {target} ({}{marker}); \
                     use {wider}, or --out-of-range clamp{wrap}{declare}",
                    range_of(target)
                )
            }
            (Fault::OutOfRange, _) => {
                format!("{value} rounds out of range for {target}; use more --keepbits, or --out-of-range clamp")
            }
            (Fault::OnMarker, _) => format!(
                "the valid value {value} is out of range, as it would be stored as the nodata marker; choose \
                 another with --nodata, move the value with --out-of-range clamp, or declare it missing with --in-nodata"
            ),
            (Fault::Nan, _) => format!(
                "NaN has no value in {target}; name a marker for it with --nodata, or within an expression use nan_to_num"
            ),
            (Fault::NoMarker, _) if target == DType::Bool => {
                "it is missing, and bool has no marker for that; add --dtype u8, or make it false, as in nan_to_num(a > 0)"
                    .to_owned()
            }
            (Fault::NoMarker, _) => {
                format!(
                    "it is missing, and no value of {target} is known to be free to mark that; name one with --nodata, \
                     or for a cast within an expression use nan_to_num"
                )
            }
            (Fault::Invalid, _) => format!(
                "{value} lies outside the store's valid range, and would read as missing; \
                 join the two into a new store with --concat"
            ),
            (Fault::Unlisted, _) => {
                format!("lookup does not list {value}; add it to the table, or give default=nan or another value")
            }
            (Fault::OnFill, _) => format!(
                "{value} is the store's fill value, which GDAL hides as nodata; accept that with --fill-value {value}, \
                 or join the two into a new store with --concat"
            ),
            (Fault::DefaultFill, _) => format!(
                "{value} is NetCDF's default fill, so it was never written; add --in-nodata {value} to treat it as \
                 missing, or --raw to compute with it"
            ),
            (Fault::Imaginary, _) => format!(
                "{value} has an imaginary part, which {target} lacks; \
                 use --expr \"real(a)\" or \"abs(a)\", or drop it with --numpy"
            ),
            (Fault::Inexact, _) => format!("{value} would change in {target}, which --exact forbids"),
            (Fault::Rounded, _) => {
                "the store's type or packing would round this value; accept that with --rounding nearest-even, \
                 or join the two into a new store with --concat"
                    .to_owned()
            }
            (Fault::Overflow, op) => {
                let what = match (op, &self.values[..]) {
                    (Some(Op::Checked { op, .. }), [left, right]) => format!("{left} {} {right}", symbol(op)),
                    _ => "the total".to_owned(),
                };
                format!("{what} overflows 64 bits; compute in floats, as in float64(a), or wrap with --numpy")
            }
            (Fault::DivisionByZero, _) => {
                "integer division by zero; divide by where(b == 0, 1, b), use floats, or get 0 with --numpy".to_owned()
            }
            (Fault::NegativePower, _) => {
                format!("an integer has no negative power {value}; compute in floats, as in float64(a)")
            }
            (Fault::NoValue, _) => {
                "every value is missing, so no position has the least or greatest; idxmin and idxmax give NaN there"
                    .to_owned()
            }
            (Fault::NegativeShift, _) => format!("a shift by {value} is negative; --numpy shifts every bit out"),
        }
    }
}

fn range_of(dtype: DType) -> String {
    match (dtype.limits(), dtype.float_format()) {
        (Some((least, greatest)), _) => format!("{least} to {greatest}"),
        (_, format) => {
            let greatest = Scalar::from_bits(dtype.part(), format.map_or(0, |format| format.greatest()).into());
            format!("at most {greatest}")
        }
    }
}

fn symbol(op: Binary) -> &'static str {
    match op {
        Binary::Add => "+",
        Binary::Subtract => "-",
        Binary::Multiply => "*",
        Binary::Power => "**",
        Binary::FloorDivide => "//",
        Binary::Remainder => "%",
        Binary::ShiftLeft => "<<",
        _ => "with",
    }
}
