//! ImageJ's calibration of grey levels: a function from the stored integers to what they measure.

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};

/// The values of `cf` that are no curve of ImageJ's `CurveFitter`.
const NO_FUNCTION: u64 = 20;
const OPTICAL_DENSITY: u64 = 21;

#[derive(Default)]
pub(super) enum Calibration {
    #[default]
    None,
    Linear {
        scale: f64,
        offset: f64,
    },
    /// The value of each stored integer, by its bits.
    Table(Vec<f64>),
}

impl Calibration {
    /// The calibration that the settings of a description give samples of this type. `is_inverted` says that 0 is white.
    pub fn of<'a>(setting: impl Fn(&str) -> Option<&'a str>, dtype: Option<DType>, is_inverted: bool) -> Result<Self> {
        // ImageJ calibrates only integers of up to 16 bits, and holds signed ones raised by 32768.
        let (levels, raised_by) = match dtype {
            Some(DType::UInt8) => (1 << 8, 0),
            Some(DType::UInt16) => (1 << 16, 0),
            Some(DType::Int16) => (1 << 16, 1u32 << 15),
            _ => return Ok(Self::None),
        };
        let Some(text) = setting("cf") else { return Ok(Self::None) };
        let unknown = || {
            Error::data(format!(
                "ImageJ's calibration function {text:?} is not read, or lacks a coefficient; save it as 32-bit in ImageJ"
            ))
        };
        let function: u64 = text.parse().map_err(|_| unknown())?;
        let terms = Vec::from_iter((0..5).map_while(|n| setting(&format!("c{n}"))?.parse::<f64>().ok()));
        let clips = setting("zeroclip") == Some("true");
        match (function, &terms[..]) {
            (NO_FUNCTION, _) => return Ok(Self::None),
            (0, &[offset, scale, ..]) if !clips => {
                return Ok(Self::Linear { scale, offset: offset + scale * f64::from(raised_by) });
            }
            (OPTICAL_DENSITY, _) if levels > 1 << 8 => return Err(unknown()),
            _ => {}
        }
        let value = |bits: u32| {
            let level = f64::from(bits ^ raised_by);
            if function == OPTICAL_DENSITY {
                let brightness = if is_inverted { 255.0 - level } else { level };
                return Some((255.0 / brightness.max(0.5)).log10());
            }
            let value = curve(function, &terms, level)?;
            Some(if clips && value < 0.0 { 0.0 } else { value })
        };
        (0..levels).map(value).collect::<Option<_>>().map(Self::Table).ok_or_else(unknown)
    }
}

/// The curves of `CurveFitter`, with the values that it gives where they are undefined.
fn curve(function: u64, terms: &[f64], level: f64) -> Option<f64> {
    Some(match (function, terms) {
        (degree @ 0..=3, _) => terms.get(..degree as usize + 2)?.iter().rfold(0.0, |sum, term| sum * level + term),
        (4, &[a, b, ..]) => a * (b * level).exp(),
        (5, &[a, b, ..]) => a * level.powf(b),
        (6, &[a, b, ..]) => a * if level == 0.0 { -1000.0 } else { (b * level).ln() },
        (7, &[a, b, c, d, ..]) => d + (a - d) / (1.0 + (level / c).powf(b)),
        (8, &[a, _, _, _, ..]) if level <= a => 0.0,
        (8, &[a, b, c, d, ..]) => b * (level - a).powf(c) * ((a - level) / d).exp(),
        (9, &[_, _, c, ..]) if level <= c => f64::NAN,
        (9, &[a, b, c, ..]) => a + b * (level - c).ln(),
        (10, &[a, _, _, d, ..]) if !(a..d).contains(&level) => 0.0,
        (10, &[a, b, c, d, ..]) => c * ((level - a) / (d - level)).powf(b.recip()),
        (11, &[a, b, c, ..]) => a * (-b * level).exp() + c,
        (12, &[a, b, c, d, ..]) => a + (b - a) * (-0.5 * ((level - c) / d).powi(2)).exp(),
        (13, &[a, b, c, ..]) => a * (1.0 - (-b * level).exp()) + c,
        _ => return None,
    })
}
