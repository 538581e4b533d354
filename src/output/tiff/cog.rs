//! A Cloud Optimized GeoTIFF: the directories, and then the tiles of each level from the smallest up.

use std::sync::Arc;

use zarr_convert_kernels::dtype::Number;
use zarr_convert_kernels::error::{Error, Result};

use super::directory::{Page, Tag, Tags, Tiff};
use super::gdal::{self, Metadata};
use super::tiles::{Colours, IS_MASK, IS_OVERVIEW, SUBFILE_TYPE, Tiling, page_tags, tiles_in};
use crate::conventions::raster::{self, BAND_DATA, BandAttributes, ControlPoints};
use crate::conventions::{mappings, roles};
use crate::crs::keys::{ASCII_PARAMETERS, DOUBLE_PARAMETERS, GEO_KEY_DIRECTORY};
use crate::crs::{GeoKeyTags, geo_keys};
use crate::dataset::{Affine, Dataset, Role, Variable, VariablePath};
use crate::ops::export::{self, Raster, UNNAMED};
use crate::ops::{Context, CoordinateLabels, Overviews, is_band};
use crate::output::file::{
    Arranged, FileContents, FileFormat, FileOptions, FileWriter, Storage, StorageRequest, Target,
};
use crate::region;

const PIXEL_SCALE: u16 = 33550;
const TIE_POINTS: u16 = 33922;
const TRANSFORMATION: u16 = 34264;
const RPC_COEFFICIENTS: u16 = 50844;

pub(super) fn arrange(context: &mut Context, dataset: Dataset, options: &FileOptions) -> Result<Arranged> {
    let tiling = Tiling::new(options, false)?;
    let (raster, described, stored) =
        export::raster(context, dataset, options.single, (options.flags.pyramid, |map: &Variable| tiling.tile(map)))?;
    let first = &described.variables[&raster.bands[0]];
    if let Some(dim) = first
        .dims
        .iter()
        .find(|dim| dim.axis.is_on_map() && options.divided.iter().any(|name| Some(name) == dim.name.as_ref()))
    {
        let name = dim.name.as_deref().unwrap_or_default();
        return Err(Error::usage(format!("{{{name}}} in OUT: each GeoTIFF has all the rows and columns")));
    }
    let format = Cog { tile: tiling.tile(first)?, raster: Arc::new(raster), tiling };
    Ok(Arranged { format: Box::new(format), described, stored })
}

struct Cog {
    raster: Arc<Raster>,
    tiling: Tiling,
    tile: [u64; 2],
}

impl FileFormat for Cog {
    fn storage(&self, request: &StorageRequest) -> Result<Storage> {
        self.tiling.storage(request, self.tile, self.raster.mask.as_deref() == Some(request.path))
    }

    fn pads_chunks(&self) -> bool {
        true
    }

    fn writer(&self, context: &Context, dataset: &Dataset) -> Result<Box<dyn FileWriter>> {
        let paths = &self.raster.bands;
        let count: u64 = paths.iter().map(|path| region::volume(&band_grid(&dataset.variables[path]))).sum();
        if count > u16::MAX.into() {
            let why = format!("the result has {count} bands, and a TIFF at most 65,535");
            return Err(Error::usage(format!(
                "{why}; write a file for each label, as with {{time}} in OUT, or NetCDF"
            )));
        }
        let (first, group) = (&dataset.variables[&paths[0]], &dataset.groups[""].attributes);
        let (palette, mut bands) = (raster::palette(first).filter(|_| count == 1), Vec::new());
        for path in paths {
            let described = describe_bands(context, dataset, path, (paths.len() > 1, palette.is_some()))?;
            bands.extend(described.into_iter().map(|band| (&dataset.variables[path], band)));
        }
        let colours = Colours {
            names: bands.iter().map(|(_, band)| band.colour.clone()).collect(),
            palette,
            is_white_at_zero: raster::is_white_at_zero(first),
        };
        let (mut metadata, is_point) = (Metadata::default(), raster::is_point(group, first));
        let mut tags = place_tags(self.raster.transform, raster::control_points(dataset, &paths[0]), is_point);
        let mut items = raster::file_items(group, first);
        add_scalars(context, dataset, &mut items)?;
        metadata.add_file_items(&items, &mut tags);
        for (number, (variable, band)) in bands.iter().enumerate() {
            metadata.add_band(number, variable, band, colours.implied(number));
        }
        if self.raster.wkt.is_some() || is_point {
            let GeoKeyTags { directory, doubles, ascii } = geo_keys(self.raster.wkt.as_deref(), is_point)?;
            tags.insert(GEO_KEY_DIRECTORY, Tag::Shorts(directory));
            tags.extend((!doubles.is_empty()).then_some((DOUBLE_PARAMETERS, Tag::Doubles(doubles))));
            tags.extend((!ascii.is_empty()).then_some((ASCII_PARAMETERS, Tag::Text(ascii))));
        }
        metadata.add_to(&mut tags);
        let row_axis = |path: &VariablePath| dataset.variables[path].plane().map_or(0, |[y, _]| y);
        let row_axes = [row_axis(&paths[0]), self.raster.mask.as_ref().map_or(0, row_axis)];
        Ok(Box::new(CogFile { raster: self.raster.clone(), row_axes, colours, tags, nodata: gdal::nodata(first) }))
    }

    fn memory(&self, chunks: u64, chunk_bytes: u64) -> u64 {
        Tiling::memory(chunks, chunk_bytes)
    }
}

/// Adds each variable of one value to the items of the file, with its attributes as `name#attribute`.
fn add_scalars(context: &Context, dataset: &Dataset, items: &mut Vec<(String, String)>) -> Result<()> {
    for (path, scalar) in export::scalars(dataset) {
        let refuse = |why: &str| Error::usage(format!("a GeoTIFF keeps {path:?} as metadata, and {why}"));
        if items.iter().any(|(name, _)| name.eq_ignore_ascii_case(path)) {
            return Err(refuse("that name is taken; give it another with --rename, or leave it out with --drop"));
        }
        let Some((_, value)) = export::listed(&context.sources, scalar)? else {
            return Err(refuse("its value is no text; leave it out with --drop, or write NetCDF"));
        };
        items.push((path.to_string(), value.text(0)));
        items.extend(raster::scalar_items(scalar).map(|(key, text)| (format!("{path}#{key}"), text)));
    }
    Ok(())
}

/// The position of each band along a variable's dimensions, with 0 along the rows and columns.
fn band_grid(variable: &Variable) -> region::Region {
    variable.dims.iter().map(|dim| 0..if dim.axis.is_on_map() { 1 } else { dim.len }).collect()
}

/// What is stated of each band of one variable. A band's name has what tells it from the file's others, and its items
/// have all its labels.
fn describe_bands(
    context: &Context,
    dataset: &Dataset,
    path: &VariablePath,
    (has_other_variables, has_palette_tag): (bool, bool),
) -> Result<Vec<BandAttributes>> {
    let variable = &dataset.variables[path];
    // Each list of labels has its name, its axis unless it is a scalar, and whether it labels a dimension.
    let mut lists = Vec::new();
    for (axis, dim) in variable.dims.iter().enumerate().filter(|(_, dim)| !dim.axis.is_on_map()) {
        let labels = export::labels(&context.sources, dataset, path, dim)?.filter(|own| own.len() as u64 == dim.len);
        let counts_bands = |labels: &CoordinateLabels| match labels {
            CoordinateLabels::Numbers(own) => {
                is_band(dim) && own.values.iter().eq((1..=dim.len).map(|n| Number::Int(n.into())))
            }
            _ => false,
        };
        let positions = || CoordinateLabels::of_numbers((0..dim.len).map(|i| Number::Int(i.into())));
        let labels = labels.or_else(|| (!is_band(dim) && dim.len > 1).then(positions)).filter(|own| !counts_bands(own));
        lists.extend(labels.map(|labels| (dim.name.as_deref().unwrap_or_default(), Some(axis), true, labels)));
    }
    for name in
        roles::describing(&variable.attributes).filter(|name| variable.dimension_names().all(|own| own != *name))
    {
        let found = dataset.resolve(path, name).filter(|found| !mappings::is_mapping(dataset, found));
        let Some(coordinate) =
            found.and_then(|found| dataset.variables.get(&found)).filter(|own| own.role == Role::Coordinate)
        else {
            continue;
        };
        let Some((dim, labels)) = export::listed(&context.sources, coordinate)? else { continue };
        let axis =
            variable.dims.iter().position(|own| Some(&own.name) == dim.map(|dim| &dim.name) && !own.axis.is_on_map());
        lists.extend((dim.is_none() || axis.is_some()).then_some((name, axis, false, labels)));
    }
    let is_unnamed = [BAND_DATA, UNNAMED].contains(&&**path) && !has_other_variables;
    let describe = |position: region::Coords| {
        let (mut band, mut parts) = (raster::band(variable, &position, has_palette_tag), Vec::new());
        for (name, axis, is_of_dimension, labels) in &lists {
            let (text, dim) =
                (labels.text(axis.map_or(0, |axis| position[axis] as usize)), axis.map(|axis| &variable.dims[axis]));
            let is_name = matches!(labels, CoordinateLabels::Text(_)) && dim.map_or(*name == "band", is_band);
            if (is_name && (*is_of_dimension || dim.is_none()))
                || (*is_of_dimension && dim.is_some_and(|dim| dim.len > 1))
            {
                parts.push(if matches!(labels, CoordinateLabels::Numbers(_)) {
                    format!("{name}={text}")
                } else {
                    text.clone()
                });
            }
            band.items.extend((!is_name || !is_of_dimension).then(|| ((*name).to_owned(), text)));
        }
        if has_other_variables || (parts.is_empty() && !is_unnamed && region::volume(&band_grid(variable)) == 1) {
            parts.insert(0, path.to_string());
        }
        if !parts.is_empty() {
            let long_name = band.long_name.replace(parts.join(" ")).filter(|own| Some(own) != band.long_name.as_ref());
            band.items.extend(long_name.map(|text| ("long_name".to_owned(), text)));
        }
        band
    };
    Ok(region::positions(&band_grid(variable)).map(describe).collect())
}

/// The tags that tie pixels to the map. Under `is_point` they speak of the pixels' centres.
fn place_tags(transform: Option<Affine>, control: ControlPoints, is_point: bool) -> Tags {
    let (half, mut tags) = (if is_point { 0.5 } else { 0.0 }, Vec::new());
    match transform.map(|[a, b, c, d, e, f]| [a, b, c + half * (a + b), d, e, f + half * (d + e)]) {
        Some([width, 0.0, x, 0.0, height, y]) if width > 0.0 && height < 0.0 => {
            tags.push((PIXEL_SCALE, vec![width, -height, 0.0]));
            tags.push((TIE_POINTS, vec![0.0, 0.0, 0.0, x, y, 0.0]));
        }
        Some([a, b, c, d, e, f]) => {
            tags.push((TRANSFORMATION, [[a, b, 0.0, c], [d, e, 0.0, f], [0.0; 4], [0.0, 0.0, 0.0, 1.0]].concat()));
        }
        None => {
            let tie = |&[column, row, x, y, z]: &[f64; 5]| [column - half, row - half, 0.0, x, y, z];
            tags.push((TIE_POINTS, control.points.iter().flat_map(tie).collect()));
        }
    }
    tags.push((RPC_COEFFICIENTS, control.rpcs));
    tags.into_iter()
        .filter(|(_, values)| !values.is_empty())
        .map(|(code, values)| (code, Tag::Doubles(values)))
        .collect()
}

struct CogFile {
    raster: Arc<Raster>,
    /// The axis of the rows in the first variable, and in the mask.
    row_axes: [usize; 2],
    colours: Colours,
    /// The tags that only the full level has.
    tags: Tags,
    nodata: Option<(u16, Tag)>,
}

impl FileWriter for CogFile {
    fn write(&self, contents: &FileContents, target: &Target) -> Result<()> {
        let Raster { bands, mask, levels, .. } = &*self.raster;
        let arrays = |paths: &[VariablePath]| {
            let level = |level| paths.iter().map(|path| contents.array(&Overviews::path(level, path))).collect();
            (0..*levels).map(level).collect::<Result<Vec<Vec<_>>>>()
        };
        let (images, masks) = (arrays(bands)?, arrays(mask.as_slice())?);
        let of_mask = Colours { names: vec![None], ..Colours::default() };
        let mut pages = Vec::new();
        // GDAL's order: the full image, its mask, the overviews, and theirs.
        let mut listed = Vec::from_iter(
            [false, true].into_iter().flat_map(|is_mask| (0..*levels).map(move |level| (is_mask, level))),
        );
        listed.retain(|(is_mask, _)| !is_mask || mask.is_some());
        listed.sort_by_key(|(_, level)| *level > 0);
        for &(is_mask, level) in &listed {
            let (arrays, colours) = if is_mask { (&masks[level], &of_mask) } else { (&images[level], &self.colours) };
            let mut tags = page_tags(&arrays[0], self.row_axes[usize::from(is_mask)], colours)?;
            let kind = u32::from(level > 0) * IS_OVERVIEW + u32::from(is_mask) * IS_MASK;
            tags.extend(if kind == 0 { self.tags.clone() } else { [(SUBFILE_TYPE, Tag::Long(kind))].into() });
            tags.extend(self.nodata.clone().filter(|_| !is_mask));
            let tiles = arrays.iter().map(|array| tiles_in(array, &array.chunk_grid())).collect::<Result<Vec<_>>>()?;
            pages.push(Page { tags, tiles: tiles.concat(), sub_pages: 0 });
        }
        let is_planar = self.colours.names.len() > 1 && images[0][0].shape().len() == self.row_axes[0] + 2;
        let mut order = Vec::new();
        for level in (0..*levels).rev() {
            let own = (0..pages.len()).filter(|&page| listed[page].1 == level);
            let mut tiles = Vec::from_iter(
                own.flat_map(|page| (0..pages[page].tiles.len()).map(move |tile| (page as u32, tile as u32))),
            );
            // Where a tile has all the bands, its mask follows it.
            tiles.sort_by_key(|(_, tile)| if is_planar { 0 } else { *tile });
            order.extend(tiles);
        }
        let layout = [
            "LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\nBLOCK_TRAILER=LAST_4_BYTES_REPEATED\n",
            if is_planar { "INTERLEAVE=BAND\n" } else { "" },
            // The space leaves room for GDAL to write YES after it has edited the file.
            "KNOWN_INCOMPATIBLE_EDITION=NO\n ",
            if mask.is_some() && !is_planar { "MASK_INTERLEAVED_WITH_IMAGERY=YES\n" } else { "" },
        ];
        Tiff { pages, order, layout: Some(layout.concat()) }.write(target)
    }
}
