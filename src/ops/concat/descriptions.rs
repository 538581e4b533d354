//! Rasters of one band, whose description says which band that is.

use std::collections::HashMap;

use zarr_convert_kernels::error::{Error, Result};

use super::Concatenation;
use super::label::Label;
use crate::conventions::cf::axes;
use crate::conventions::legend::is_same_band;
use crate::expr::AxisDirection;
use crate::region;

/// Whether inputs along a dimension of this name show one band, at other times or places.
pub(super) fn keeps_band(name: &str) -> bool {
    let name = name.to_lowercase();
    matches!(axes::by_name(&name), Some(AxisDirection::Time | AxisDirection::X | AxisDirection::Y))
        || ["t", "date", "year", "month", "day"].contains(&name.as_str())
}

impl Concatenation<'_> {
    /// Refuses inputs that are described as other bands, unless a dimension tells them apart that may run over bands.
    pub(super) fn check_descriptions(&self) -> Result<()> {
        if self.axes.dimension.as_deref().is_some_and(|name| !keeps_band(name)) {
            return Ok(());
        }
        let may_be_bands =
            |(name, labels): &(String, Vec<Label>)| !keeps_band(name) && labels[0].as_instant().is_none();
        let (cells, mut firsts) = (self.cells(), HashMap::new());
        for input in &self.inputs {
            let index = region::nth(&cells, input.cell).into_iter().zip(&self.stacked);
            let band = Vec::from_iter(index.filter(|(_, field)| may_be_bands(field)).map(|(at, _)| at));
            for (place, own) in input.kept.iter().filter_map(|(place, kept)| Some((place, kept.description.as_ref()?)))
            {
                let (first, known) = *firsts.entry((place, band.clone())).or_insert((&input.location, own));
                if !is_same_band(known, own) {
                    return Err(Error::data(format!(
                        "{first} and {} differ in the description of their band: {known:?} and {own:?}\n\
                         {{var}} or {{band}} in a pattern keeps bands apart; if they are one band, \
                         --in-attr 'band_data@long_name=...' says so",
                        input.location
                    )));
                }
            }
        }
        Ok(())
    }
}
