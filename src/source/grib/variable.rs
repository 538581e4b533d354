//! A series of fields as an array, with a chunk for each field.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};
use zarr_convert_kernels::error::{Error, Result};

use super::coordinates::{self, Axis, GRID_MAPPING, VALID_TIME};
use super::grid::Layout;
use super::packing::FieldDecoder;
use super::product::UNKNOWN;
use super::series::Series;
use crate::conventions::cf;
use crate::conventions::legend::GRIB_QUANTITY;
use crate::region;
use crate::source::file::{ChunkLocator, Extent, FileArray, InputFile, Manifest, attributes};
use crate::zarr::format::{Attributes, NumpyType, json};

/// The periods of a statistic in hours, as in `0-3 0-6 6-9`.
fn periods(series: &Series) -> Option<String> {
    let periods =
        BTreeSet::from_iter(series.fields.iter().map(|field| (field.labels.period[1], field.labels.period[0])));
    let hours = |seconds: &i64| *seconds as f64 / 3600.0;
    let texts = Vec::from_iter(periods.iter().map(|(end, start)| format!("{}-{}", hours(start), hours(end))));
    periods.iter().any(|(end, start)| end != start).then(|| texts.join(" "))
}

/// What two variables of one name must share to be joined.
fn identity(series: &Series) -> String {
    let details = series.quantity.details.iter().map(|(key, value)| format!(" {key}={value}"));
    String::from_iter([series.quantity.statistic.to_owned()].into_iter().chain(details))
}

fn describe(series: &Series, axes: &[Axis]) -> Attributes {
    let (quantity, grid, first) = (&series.quantity, series.grid(), &series.fields[0]);
    let mut own = attributes(json!({
        "GRIB_stepType": quantity.statistic, "GRIB_gridType": grid.name, "GRIB_uvRelativeToGrid": u8::from(grid.has_grid_winds),
    }));
    let mut set = |key: &str, value: Value| drop(own.insert(key.to_owned(), value));
    let is_turned = grid.has_grid_winds && matches!(grid.layout, Layout::Regular { mapping: Some(_), .. });
    if let Some([id, short_name, units, name]) =
        quantity.parameter.map(|values| Vec::from_iter(values.split('\t'))).as_deref()
    {
        set("GRIB_paramId", id.parse::<i64>().unwrap_or(0).into());
        set("GRIB_shortName", (*short_name).into());
        if quantity.is_probability && *units != "%" {
            set("long_name", format!("Probability of a range of: {name} ({units})").into());
            set("units", "%".into());
        } else {
            set("long_name", (*name).into());
            set("units", (*units).into());
        }
    }
    match quantity.standard_name.filter(|name| *name != UNKNOWN && !quantity.is_probability) {
        Some("eastward_wind") if is_turned => set("standard_name", "x_wind".into()),
        Some("northward_wind") if is_turned => set("standard_name", "y_wind".into()),
        Some(name) => set("standard_name", name.into()),
        None => {}
    }
    if let Some(level_type) = &quantity.level_type {
        set("GRIB_typeOfLevel", level_type.name.into());
        if let Some([code, _]) = level_type.code {
            set("GRIB_levelType", code.into());
        }
    }
    set(GRIB_QUANTITY, identity(series).into());
    if let Some(periods) = periods(series).filter(|_| !first.labels.is_by_valid_time) {
        set("GRIB_stepRange", periods.into());
    }
    if let Some(list) =
        first.coefficients.as_ref().filter(|_| series.fields.iter().all(|own| own.coefficients == first.coefficients))
    {
        set("GRIB_pv", list.to_vec().into());
    }
    for (key, value) in series.details.iter().filter(|(key, _)| !key.is_empty()) {
        set(
            &format!("GRIB_{key}"),
            value.parse::<serde_json::Number>().map_or_else(|_| value.clone().into(), Value::from),
        );
    }
    let mut names = Vec::from_iter(
        axes.iter()
            .filter(|axis| !axis.is_kept)
            .map(|axis| axis.name)
            .chain((!first.labels.is_by_valid_time).then_some(VALID_TIME)),
    );
    match grid.layout {
        Layout::Regular { mapping: Some(_), .. } => {
            set("grid_mapping", GRID_MAPPING.into());
            names.push(GRID_MAPPING);
        }
        Layout::Reduced { .. } => names.extend(["latitude", "longitude"]),
        _ => {}
    }
    if !names.is_empty() {
        set("coordinates", names.join(" ").into());
    }
    set(cf::FILL_VALUE, json::float(f64::NAN));
    own
}

/// `axes` has the variable's own dimensions.
pub(super) fn array(series: &Series, axes: &[Axis], all_files: &[Arc<InputFile>]) -> Result<FileArray> {
    let (grid, first) = (series.grid(), &series.fields[0]);
    if let Layout::Refused(why) = &grid.layout {
        return Err(Error::data(format!("the message at byte {}: {why}", first.packed.message)));
    }
    let (kept, plane) = (Vec::from_iter(axes.iter().filter(|axis| axis.is_kept)), coordinates::grid_dimensions(grid));
    let (names, shape): (Vec<&str>, Vec<u64>) = kept.iter().filter_map(|axis| axis.dim()).chain(plane).unzip();
    if region::product(shape.iter().copied()) > 1 << 60 {
        return Err(Error::data("its fields have so many different labels that no array can hold their combinations"));
    }
    let (mut files, mut fields, mut table) = (indexmap::IndexSet::new(), Vec::new(), Vec::new());
    for field in &series.fields {
        let (file, bytes) = (files.insert_full(field.file).0 as u32, &field.packed.bytes);
        let next = |place: u64, axis: &&Axis| {
            place * axis.labels.len() as u64 + field.label(axis.dimension).map_or(0, |own| axis.position(own))
        };
        table.push((
            kept.iter().fold(0, next),
            Extent { file, start: bytes.start, len: bytes.end - bytes.start, skipped_filters: 0 },
        ));
        fields.push((file, field.packed.clone(), field.grid.clone()));
    }
    fields.sort_by_key(|(file, packed, _)| (*file, packed.bytes.start));
    let files = Vec::from_iter(files.into_iter().map(|number| all_files[number as usize].clone()));
    let is_double = fields.iter().any(|(_, packed, _)| packed.is_double);
    let has_jpeg = fields.iter().any(|(_, packed, _)| packed.is_jpeg);
    let (mut chunks, mut order) = (shape.clone(), region::c_order(shape.len()));
    chunks[..kept.len()].fill(1);
    if grid.is_by_columns {
        order[kept.len()..].reverse();
    }
    let table = parking_lot::Mutex::new(table);
    let manifest = Manifest {
        files: files.clone(),
        stored: NumpyType::parse(&if is_double { "<f8" } else { "<f4" }.into())?,
        shape,
        chunks,
        order,
        is_chunked: true,
        index: ChunkLocator::lazy(move || Ok(std::mem::take(&mut *table.lock()))),
        decoder: Box::new(FieldDecoder { files, fields, is_double, has_jpeg }),
    };
    Ok(FileArray::new(manifest).named(&names, describe(series, axes)))
}
