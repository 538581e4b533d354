//! Refuses layout flags that contradict the store of an append. The command that made the store never does.

use zarr_convert_kernels::dtype::Scalar;
use zarr_convert_kernels::error::{Error, Result};

use crate::dataset::{Dataset, Dimension, Variable};
use crate::ops::StoredPyramid;
use crate::ops::concat::Axes;
use crate::output::{Layout, Sizing, listed};
use crate::region;
use crate::zarr::format::Format;

pub(super) fn check(layout: &Layout, store: &Dataset, axes: &Axes) -> Result<()> {
    layout.check(&[], store, !store.is_array())?;
    if layout.format.is_some_and(|format| format != store.format) {
        let own = if store.format == Format::V2 { "Zarr v2" } else { "Zarr v3" };
        return Err(contradiction("--zarr-format", &format!("{} is {own}", store.location)));
    }
    // Overviews follow the array that they are made from, and variables that do not grow are not written.
    let derived = StoredPyramid::derived(store, axes.dimension.as_deref());
    let growing = store.members().filter(|(path, _)| !derived.contains_key(*path));
    for (_, variable) in growing.filter(|(_, variable)| variable.is_data() || variable.dims.len() > 2) {
        if let Some(axis) = axes.axis_in(variable) {
            check_array(layout, variable, axis)?;
        }
    }
    Ok(())
}

fn contradiction(flag: &str, fact: &str) -> Error {
    Error::usage(format!("{fact}, which {flag} contradicts; leave it out, or convert the store first"))
}

fn check_array(layout: &Layout, variable: &Variable, axis: usize) -> Result<()> {
    let (meta, subject) = (&variable.encoding, &variable.subject);
    let item = meta.element.size().unwrap_or(64) as u64;
    let grid = |extents| Grid { extents, variable, axis, item };
    if layout.chunks.as_ref().is_some_and(|asked| !grid(&meta.chunks).agrees(asked, 1)) {
        return Err(contradiction("--chunks", &format!("{subject} has chunks of {}", listed(&meta.chunks))));
    }
    let shards_agree = |asked: &Sizing| match (asked, &meta.shards) {
        (Sizing::None, shards) => shards.is_none(),
        (_, Some(_)) => grid(meta.object_shape()).agrees(asked, region::product(meta.chunks.iter().copied())),
        (Sizing::Bytes(_), None) => !variable.is_data(),
        (_, None) => asked_extents(asked, variable).iter().all(Option::is_none),
    };
    if layout.shards.as_ref().is_some_and(|asked| !shards_agree(asked)) {
        let own = meta
            .shards
            .as_ref()
            .map_or("no shards".to_owned(), |_| format!("shards of {}", listed(meta.object_shape())));
        return Err(contradiction("--shards", &format!("{subject} has {own}")));
    }
    if let Some(flag) = &layout.codec
        && !meta.codecs.is_named_by(flag, meta)?
    {
        return Err(contradiction("--codec", &format!("{subject} has the codecs {}", meta.codecs)));
    }
    if let (Some(asked), Some(dtype)) = (layout.fill.filter(|_| variable.is_data()), meta.element.dtype()) {
        let own = Scalar::from_bytes(dtype, &meta.fill_bytes());
        if !Scalar::nearest(dtype, asked).is_some_and(|asked| asked.number().same(own.number())) {
            return Err(contradiction("--fill-value", &format!("{subject} has the fill value {own}")));
        }
    }
    Ok(())
}

/// For each axis, `None` if the flag leaves it alone, or the extent, where `None` is the whole axis.
fn asked_extents(asked: &Sizing, variable: &Variable) -> Vec<Option<Option<u64>>> {
    let dims = &variable.dims;
    match asked {
        Sizing::Extents(extents) if extents == &[None] && variable.is_data() => vec![Some(None); dims.len()],
        Sizing::Extents(extents) if extents.len() == dims.len() => extents.iter().copied().map(Some).collect(),
        Sizing::Named(named) => {
            let find = |dim: &Dimension| named.iter().find(|(name, _)| Some(name) == dim.name.as_ref());
            dims.iter().map(|dim| find(dim).map(|(_, extent)| *extent)).collect()
        }
        _ => Vec::new(),
    }
}

/// The chunks or the shards of an array that grows along `axis`.
struct Grid<'a> {
    extents: &'a [u64],
    variable: &'a Variable,
    axis: usize,
    item: u64,
}

impl Grid<'_> {
    /// Whether the flag could have made this grid, when the array had some shorter length. `least` is the number of
    /// elements below which a size in bytes cannot go.
    fn agrees(&self, asked: &Sizing, least: u64) -> bool {
        let is_whole = |axis: usize| axis == self.axis || self.extents[axis] >= self.variable.dims[axis].len;
        let elements = region::product(self.extents.iter().copied());
        match asked {
            Sizing::Bytes(_) if !self.variable.is_data() => true,
            Sizing::Bytes(bytes) => {
                let own = elements.saturating_mul(self.item);
                (own <= *bytes || elements <= least) && (own >= bytes / 8 || (0..self.extents.len()).all(is_whole))
            }
            // The shards of an array that is not data are rounded up to its chunks.
            _ => asked_extents(asked, self.variable).into_iter().enumerate().all(|(axis, extent)| match extent {
                Some(Some(extent)) => self.extents[axis] == extent || (least > 1 && !self.variable.is_data()),
                Some(None) => is_whole(axis),
                None => true,
            }),
        }
    }
}
