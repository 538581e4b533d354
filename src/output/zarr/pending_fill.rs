//! Fill values and markers that depend on what an array turns out to hold. Metadata is written last, so they can wait.

use std::collections::BTreeMap;
use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::{Result, printable};
use zarr_convert_kernels::kernel::Buffer;

use crate::conventions::cf;
use crate::output::{Attachments, Sighting};
use crate::region;
use crate::source::{ChunkSource, ZarrSource};
use crate::store::Location;
use crate::zarr::ChunkReader;
use crate::zarr::format::ArrayMeta;

/// An unused fill value is sought among at most this many values at one end of the type.
const MOST_CANDIDATES: i128 = 1 << 16;

#[derive(Clone)]
pub(super) enum PendingFill {
    /// A marker that is declared only if the array holds it.
    Marker {
        marker: Scalar,
        /// True if the fill value declares it, as in v2.
        is_fill: bool,
        /// The fill value of an array that does not hold it.
        unused_fill: Option<Scalar>,
    },
    /// A map of integers with no marker, whose fill value GDAL would hide. The value is the first choice for that.
    Unused(Scalar),
}

impl PendingFill {
    /// The search for an unused fill value. `None` unless the type is an integer.
    pub fn unused(dtype: DType) -> Option<Self> {
        let (least, greatest) = dtype.limits().filter(|_| dtype.kind() == Kind::Integer && dtype.bits() >= 8)?;
        Scalar::exact(dtype, Number::Int(if least < 0 { least } else { greatest })).map(Self::Unused)
    }

    pub fn watched(&self) -> Scalar {
        match *self {
            Self::Marker { marker: value, .. } | Self::Unused(value) => value,
        }
    }
}

/// Completes the metadata of each array in `pending`, which also names the array whose values decide.
pub(super) fn settle(
    arrays: &mut BTreeMap<String, Arc<ArrayMeta>>,
    pending: &BTreeMap<String, (String, PendingFill)>,
    attachments: &Attachments,
    data: &Location,
) -> Result<()> {
    let (planned, mut is_held_in) = (arrays.clone(), BTreeMap::new());
    for (path, (model, choice)) in pending {
        let (Some(meta), Some(of_model)) = (arrays.get_mut(path), planned.get(model)) else { continue };
        if !is_held_in.contains_key(model) {
            let sighting = attachments.sightings.get(&model[..]).copied().unwrap_or_default();
            is_held_in.insert(model, holds(data.join(model), of_model, choice.watched(), sighting)?);
        }
        let bytes = |fill: Scalar| fill.bytes().to_vec();
        match (choice, is_held_in[model]) {
            (PendingFill::Marker { is_fill: true, .. }, true) => {}
            (&PendingFill::Marker { marker, .. }, true) => {
                let meta = Arc::make_mut(meta);
                meta.attributes.insert(cf::FILL_VALUE.to_owned(), cf::fill_attribute(marker, meta.format));
            }
            (PendingFill::Marker { unused_fill, .. }, false) => Arc::make_mut(meta).fill = unused_fill.map(bytes),
            (&PendingFill::Unused(first), false) => Arc::make_mut(meta).fill = Some(bytes(first)),
            (&PendingFill::Unused(first), true) => {
                let unused = nearest_unused(data.join(path), meta, first)?;
                Arc::make_mut(meta).fill = Some(bytes(unused.unwrap_or(Scalar::from_bits(first.dtype(), 0))));
                if unused.is_none() && path == model {
                    let name = if path.is_empty() { "the array".to_owned() } else { printable(path) };
                    attachments.warnings.lock().push(format!(
                        "{name} holds every value of {}, and GDAL takes the fill value that Zarr v3 needs for nodata, so \
                         it hides 0; --zarr-format 2 needs none",
                        first.dtype()
                    ));
                }
            }
        }
    }
    Ok(())
}

/// Whether the stored array holds `value`.
fn holds(folder: Location, meta: &Arc<ArrayMeta>, value: Scalar, sighting: Sighting) -> Result<bool> {
    if sighting.has_absent_chunks && meta.fill.as_deref() == Some(value.bytes()) {
        return Ok(true);
    }
    if let Some(is_held) = sighting.is_held {
        return Ok(is_held);
    }
    let mut is_held = false;
    read_back(folder, meta, |element| {
        is_held |= element == value.bytes();
        !is_held
    })?;
    Ok(is_held)
}

/// The value nearest to `first`, which is an end of its type, that the stored array does not hold.
fn nearest_unused(folder: Location, meta: &Arc<ArrayMeta>, first: Scalar) -> Result<Option<Scalar>> {
    let (dtype, start) = (first.dtype(), first.number().whole().unwrap_or(0));
    let mut is_held = vec![false; MOST_CANDIDATES.min(1 << dtype.bits()) as usize];
    let mut unseen = is_held.len();
    read_back(folder, meta, |element| {
        let mut bits = [0; 8];
        bits[..element.len()].copy_from_slice(element);
        // At either end of a type, the bits that differ count the distance.
        let distance = u64::from_le_bytes(bits) ^ first.bits() as u64;
        if let Some(is_held) = usize::try_from(distance).ok().and_then(|distance| is_held.get_mut(distance)) {
            unseen -= usize::from(!std::mem::replace(is_held, true));
        }
        unseen > 0
    })?;
    let (distance, direction) = (is_held.iter().position(|is_held| !is_held), if start < 0 { 1 } else { -1 });
    Ok(distance.and_then(|distance| Scalar::exact(dtype, Number::Int(start + direction * distance as i128))))
}

/// Shows `visit` each element of the stored chunks, up to the end of the chunk in which it gives false.
fn read_back(folder: Location, meta: &Arc<ArrayMeta>, mut visit: impl FnMut(&[u8]) -> bool) -> Result<()> {
    let (source, whole) = (ZarrSource::new(folder, meta.clone()), region::whole(&meta.shape));
    let (mut reader, mut decoded, layout) = (ChunkReader::default(), Buffer::default(), source.layout());
    let (item, inner) = (layout.item.unwrap_or(1), layout.order.last().copied());
    for chunk in region::positions(&region::covering(&whole, &meta.chunks)) {
        if !source.fetch(&chunk, &mut reader, &mut decoded)? {
            continue;
        }
        source.decode(&chunk, &mut reader, &mut decoded)?;
        // Padding is no element, so the chunk is read row by row.
        let mut rows =
            region::whole(&region::extents(&region::intersection(&region::cell_region(&chunk, &meta.chunks), &whole)));
        let row_len = inner.map_or(1, |axis| std::mem::replace(&mut rows[axis], 0..1).end as usize);
        let (strides, mut goes_on) = (layout.strides(&chunk), true);
        for row in region::positions(&rows) {
            let start: usize = row.iter().zip(&strides).map(|(&at, &stride)| at as usize * stride as usize).sum();
            decoded[start..][..row_len * item].chunks_exact(item).for_each(|element| goes_on &= visit(element));
        }
        if !goes_on {
            break;
        }
    }
    Ok(())
}
