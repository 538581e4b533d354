//! Makes masks: flags that are 0 where another variable is missing.

use zarr_convert_kernels::dtype::{Number, Scalar};
use zarr_convert_kernels::error::Result;

use super::encode::edit;
use super::roles::{MASK_MEANINGS, is_locating, named_by};
use crate::dataset::{CfEncoding, Role, Variable};

const ANCILLARY: &str = "ancillary_variables";

/// The names of the variables that may be the mask of `variable`.
pub(crate) fn candidates(variable: &Variable) -> impl Iterator<Item = &str> {
    named_by(&variable.attributes, &[ANCILLARY])
}

/// Makes `variable` a mask that is 0 where values are missing, with only the attributes that locate it.
pub(crate) fn make_mask(variable: &mut Variable) {
    variable.role = Role::Mask;
    variable.cf = variable.cf.as_ref().map(|cf| CfEncoding { is_flags: true, ..CfEncoding::plain(cf.dtype, None) });
    let valid = variable.cf.as_ref().and_then(|cf| cf.dtype.limits()).map_or(1, |(_, greatest)| greatest as u64);
    edit(variable, |attributes| {
        attributes.retain(|key, _| is_locating(key));
        attributes.insert("flag_values".to_owned(), vec![0, valid].into());
        attributes.insert("flag_meanings".to_owned(), MASK_MEANINGS.into());
    });
}

/// The code that a mask has where values are valid.
pub(crate) fn valid_code(mask: &Variable) -> Result<Scalar> {
    let (dtype, codes) = (mask.numeric()?.dtype, mask.attributes.get("flag_values"));
    let stated = codes.and_then(|codes| super::cf::number(codes.get(1)?));
    Ok(Scalar::exact(dtype, stated.unwrap_or(Number::Int(1))).unwrap_or(Scalar::from_bits(dtype, 1)))
}

/// Makes the variable called `name` the mask of `variable`.
pub(crate) fn link_mask(variable: &mut Variable, name: &str) {
    edit(variable, |attributes| {
        let all = Vec::from_iter(named_by(attributes, &[ANCILLARY]).filter(|own| *own != name).chain([name])).join(" ");
        attributes.insert(ANCILLARY.to_owned(), all.into());
    });
    if let Some(cf) = &mut variable.cf {
        cf.validity.mask = Some(name.to_owned());
    }
}
