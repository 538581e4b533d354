//! Physical units: how they are spelled, and how one becomes another.

mod conversion;
mod spelling;

pub(crate) use self::conversion::{Conversion, in_unit, per, split_unit};
pub(crate) use self::spelling::UnitFormula;
