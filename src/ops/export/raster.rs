//! A result as the bands of one raster: one grid, one type and one marker.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Op;

use super::{SEPARATE, full_level, main_variables, name_dimensions, only, transposed, ways_to_separate};
use crate::conventions::bands::Transparency;
use crate::conventions::cf::axes;
use crate::conventions::{self, crs, durations, geo, mappings, raster};
use crate::dataset::{Affine, CfEncoding, Dataset, Dimension, Markers, Provenance, Role, Variable, VariablePath};
use crate::expr::{AxisMap, Graph, Pick, either, nodes};
use crate::ops::encode::{apply_mask, decode};
use crate::ops::metadata::transforms;
use crate::ops::pyramid::{Overviews, Pyramid};
use crate::ops::selection::take::take;
use crate::ops::{Context, Levels};

const WGS_84: u32 = 4326;

pub(crate) struct Raster {
    /// The variables, each with its other dimensions before y and x. A picture has its colours after them.
    pub bands: Vec<VariablePath>,
    /// The mask of all the bands, which is 0 or 255.
    pub mask: Option<VariablePath>,
    pub transform: Option<Affine>,
    pub wkt: Option<String>,
    /// The number of levels, the full one included.
    pub levels: usize,
}

/// The raster, the dataset that describes it, and the arrays to store. Each file has one position along the dimensions
/// in `single`. Without `--pyramid`, levels are added until one fits in `tile`.
pub(crate) fn raster(
    context: &mut Context,
    dataset: Dataset,
    single: &[String],
    (pyramid, tile): (Pyramid, impl Fn(&Variable) -> Result<[u64; 2]>),
) -> Result<(Raster, Dataset, Dataset)> {
    let mut dataset = full_level(context, dataset)?;
    name_dimensions(&mut dataset);
    let bands = band_paths(&dataset)?;
    let mut dataset = north_up(context, dataset, &bands[0])?;
    let (transform, wkt) = placement(context, &dataset, &bands)?;
    let methods = Overviews::methods(&dataset, &bands, pyramid.method);
    let mask = shared_mask(&dataset, &bands, single);
    for path in bands.iter().filter(|_| mask.is_none()) {
        apply_mask(&mut context.graph, &mut dataset, path)?;
    }
    share_encoding(&mut context.graph, &mut dataset, &bands)?;
    for path in bands.iter().chain(&mask) {
        let mut variable = (*dataset.variables[path]).clone();
        if mask.as_ref() == Some(path) {
            as_bits(&mut context.graph, &mut variable)?;
        }
        let order = band_order(&variable, bands.len() == 1, single);
        dataset.variables[path] = Arc::new(transposed(context, &variable, &order)?);
    }
    conventions::encode(&mut dataset);
    let first = &dataset.variables[&bands[0]];
    let levels = Levels::count_for(pyramid.levels.unwrap_or(Levels::Auto), first, tile(first)?);
    let mut stored =
        only(&dataset, bands.iter().chain(&mask).map(|path| (path.clone(), dataset.variables[path].clone())));
    Overviews { methods, mask: mask.clone(), levels }.add_to(context, &mut stored)?;
    Ok((Raster { bands, mask, transform, wkt, levels }, dataset, stored))
}

/// Whether a dataset is one plain picture with a mask of all its bands, which a COG keeps and an OME-TIFF cannot.
pub(crate) fn is_masked_picture(dataset: &Dataset) -> bool {
    let [(path, picture)] = main_variables(dataset)[..] else { return false };
    picture.image_path().is_none() && shared_mask(dataset, std::slice::from_ref(path), &[]).is_some()
}

fn band_paths(dataset: &Dataset) -> Result<Vec<VariablePath>> {
    let main = main_variables(dataset);
    let is_map = |variable: &Variable| variable.plane().is_some() && variable.cf.is_some();
    let plane = |path: &VariablePath, variable: &Variable| {
        let dims = variable.plane()?.map(|axis| &variable.dims[axis]);
        Some(
            dims.map(|dim| (dim.name.clone(), dim.len, dim.name.as_ref().and_then(|name| dataset.resolve(path, name)))),
        )
    };
    let maps = || main.iter().filter(|(_, own)| is_map(own));
    let Some(&(first_path, first)) = maps().find(|(_, own)| geo::is_on_earth(own)).or(maps().next()) else {
        let other = main.iter().find(|(_, own)| own.cf.is_none());
        let why = other.map_or("the result has none".to_owned(), |(path, own)| {
            format!("{path:?} holds {}", own.encoding.element.name())
        });
        return Err(Error::usage(format!("a TIFF holds rows and columns of numbers, and {why}; write CSV or NetCDF")));
    };
    for (path, variable) in &main {
        let why = if variable.cf.is_none() {
            format!("{path:?} holds {}, not numbers", variable.encoding.element.name())
        } else if !is_map(variable) || plane(path, variable) != plane(first_path, first) {
            format!("{path:?} does not have the rows and columns of {first_path:?}")
        } else if main.len() > 1 && Transparency::of(variable).is_some() {
            format!("what is transparent in {path:?} would hide the other variables")
        } else if raster::is_white_at_zero(variable) != raster::is_white_at_zero(first) {
            format!("only one of {path:?} and {first_path:?} is white at 0")
        } else if variable.shape().contains(&0) {
            return Err(Error::usage(format!("{path:?} is empty, which a TIFF cannot be")));
        } else {
            continue;
        };
        return Err(Error::usage(format!(
            "the bands of a GeoTIFF share one grid, and {why}; {}",
            ways_to_separate(dataset)
        )));
    }
    Ok(main.into_iter().map(|(path, _)| path.clone()).collect())
}

/// Makes the rows run southwards and the columns eastwards, as many readers assume. A stated transform keeps its
/// directions, but for NetCDF's, which GDAL turns too.
fn north_up(context: &mut Context, dataset: Dataset, path: &VariablePath) -> Result<Dataset> {
    let (stated, is_netcdf) =
        (dataset.grid(path).transform, dataset.file_format.is_some_and(|name| name.starts_with("NetCDF")));
    let own = transforms::on_map(&context.sources, &dataset, path)?.filter(|_| stated.is_none() || is_netcdf);
    let map = &dataset.variables[path];
    let (Some([width, 0.0, _, 0.0, height, _]), Some([y, x])) = (own.and(stated.or(own)), map.plane()) else {
        return Ok(dataset);
    };
    let turned = Vec::from_iter([(y, height > 0.0), (x, width < 0.0)].into_iter().filter(|(_, is_turned)| *is_turned));
    if turned.is_empty() {
        return Ok(dataset);
    }
    let is_turned = |dim: &Dimension| {
        turned.iter().any(|&(axis, _)| (&map.dims[axis].name, map.dims[axis].len) == (&dim.name, dim.len))
    };
    let pick = |dim: &Dimension| match is_turned(dim) {
        true => Pick::Slice { map: AxisMap { start: dim.len - 1, step: -1, ..AxisMap::IDENTITY }, len: dim.len },
        false => Pick::all(dim.len),
    };
    let picks = Vec::from_iter(dataset.variables.values().map(|variable| variable.dims.iter().map(pick).collect()));
    take(&mut context.graph, &dataset, &picks)
}

/// The transform and the CRS that all the bands have.
fn placement(context: &Context, dataset: &Dataset, bands: &[VariablePath]) -> Result<(Option<Affine>, Option<String>)> {
    let (path, grid) = (&bands[0], dataset.grid(&bands[0]));
    let is_elsewhere = |other: &&VariablePath| {
        let other = dataset.grid(other);
        let has_crs = match (&grid.crs, &other.crs) {
            (Some(one), Some(other)) => Arc::ptr_eq(one, other) || one.is_same(other),
            (one, other) => one.is_none() && other.is_none(),
        };
        !has_crs || other.transform != grid.transform
    };
    if let Some(other) = bands[1..].iter().find(is_elsewhere) {
        let why = format!("the bands of a GeoTIFF share one grid, and {path:?} and {other:?} state different ones");
        return Err(Error::usage(format!("{why}; {SEPARATE}")));
    }
    let map = &dataset.variables[path];
    let transform = match grid.transform {
        None => transforms::on_map(&context.sources, dataset, path)?,
        stated => stated,
    };
    let has_positions = |dim: &Dimension| {
        dim.axis.is_on_map() && (!dim.axis.labels.is_empty() || matches!(dataset.coordinate(path, dim), Ok(Some(_))))
    };
    let is_placed =
        geo::is_on_earth(map) && (map.dims.iter().any(has_positions) || !axes::auxiliary(dataset, path).is_empty());
    if transform.is_none() && is_placed && axes::control_points(dataset, path).is_empty() {
        let why = transforms::why_none(&context.sources, dataset, path)?;
        let why = format!("a GeoTIFF cannot place {}: {why}\nNetCDF keeps any coordinates", map.subject);
        return Err(Error::usage(why));
    }
    let is_in_degrees = map.plane().is_some_and(|plane| {
        plane.iter().all(|&axis| {
            let (dim, found) = (&map.dims[axis], dataset.coordinate(path, &map.dims[axis]).ok().flatten());
            dim.name.as_ref().zip(found).is_some_and(|(name, own)| axes::lon_or_lat(name, own).is_some())
        })
    });
    let wkt = match (crs::wkt(dataset, path), &grid.crs) {
        (None, crs)
            if is_in_degrees
                && (crs.is_none() || dataset.grid_mapping(path).is_some_and(mappings::is_plain_geographic)) =>
        {
            crate::crs::wkt_of_code(WGS_84)
        }
        (None, Some(crs)) => {
            let why = format!("the CRS {crs} of {} cannot be written into a GeoTIFF", map.subject);
            return Err(Error::usage(format!(
                "{why}; declare it with --crs as an EPSG code or as WKT, or write NetCDF"
            )));
        }
        (wkt, _) => wkt,
    };
    Ok((transform, wkt))
}

/// The mask that hides the same pixels in every band of a file.
fn shared_mask(dataset: &Dataset, bands: &[VariablePath], single: &[String]) -> Option<VariablePath> {
    let path = dataset.mask_path(&bands[0])?;
    let mask = dataset.variables.get(&path).filter(|mask| mask.plane().is_some())?;
    let is_flat = mask.dims.iter().all(|dim| dim.axis.is_on_map() || is_single(dim, single));
    (is_flat && bands.iter().all(|band| dataset.mask_path(band).as_ref() == Some(&path))).then_some(path)
}

fn is_single(dim: &Dimension, single: &[String]) -> bool {
    dim.len == 1 || dim.name.as_ref().is_some_and(|name| single.contains(name))
}

fn as_bits(graph: &mut Graph, mask: &mut Variable) -> Result<()> {
    let flags = graph.add(mask.node.clone());
    let is_hidden = decode::is_marked(graph, flags, &[Scalar::from_bits(mask.numeric()?.dtype, 0)])?.unwrap_or(flags);
    let [hidden, shown] = [0, 255].map(|flag| graph.constant(Scalar::from_bits(DType::UInt8, flag)));
    let node = nodes::select(graph, is_hidden, hidden, shown)?;
    (mask.node, mask.provenance, mask.role) = (graph.node(node).clone(), Provenance::Converted, Role::Mask);
    mask.cf = Some(CfEncoding { is_flags: true, ..CfEncoding::plain(DType::UInt8, None) });
    Ok(())
}

/// The order of a variable's dimensions in a TIFF. The colours of a picture lie together, as viewers expect.
pub(super) fn band_order(variable: &Variable, is_alone: bool, single: &[String]) -> Vec<usize> {
    let plane = variable.plane().map_or(Vec::new(), Vec::from);
    let others = Vec::from_iter((0..variable.dims.len()).filter(|axis| !plane.contains(axis)));
    let colours = raster::picture_axis(variable).filter(|&colours| {
        is_alone && others.iter().all(|&axis| axis == colours || is_single(&variable.dims[axis], single))
    });
    others.iter().copied().filter(|&axis| Some(axis) != colours).chain(plane).chain(colours).collect()
}

/// The one marker that can stand for all that is missing under `cf`. `None` if nothing can be missing.
fn own_marker(cf: &CfEncoding) -> Option<Scalar> {
    let beyond = || {
        let ((low, high), [least, greatest]) = (cf.dtype.limits()?, cf.limits());
        Scalar::exact(cf.dtype, Number::Int(greatest.map(|_| high).or(least.map(|_| low))?))
    };
    let can_miss = cf.marks_missing() || cf.validity.undeclared.is_some();
    let free = || Scalar::nan(cf.dtype).filter(|_| can_miss).or(cf.validity.undeclared).or_else(beyond);
    cf.markers().first().copied().or_else(free)
}

/// The type and the marker of variables that are to share them. A marker that is not each one's own is valid in none.
fn shared_encoding(all: &[&CfEncoding]) -> Option<(DType, Option<Scalar>)> {
    let widened = |cf: &&CfEncoding| if cf.dtype == DType::Bool { DType::UInt8 } else { cf.dtype };
    let dtype = all.iter().map(widened).reduce(|one, other| if one == other { one } else { one.promote(other) })?;
    all.iter().all(|cf| dtype.holds(cf.dtype)).then_some(())?;
    let markers = Vec::from_iter(all.iter().map(|cf| own_marker(cf).map(Scalar::number)));
    let is_first = |marker: &Option<Number>| match (marker, markers[0]) {
        (Some(own), Some(first)) => own.same(first),
        (own, first) => own.is_none() && first.is_none(),
    };
    if markers.iter().all(is_first) {
        return Some((dtype, markers[0].and_then(|marker| Scalar::nearest(dtype, marker))));
    }
    let Some((least, greatest)) = dtype.limits().filter(|_| dtype.kind() == Kind::Integer) else {
        return Some((dtype, Some(Scalar::nan(dtype)?)));
    };
    let wider = DType::narrowest_integer(least, greatest + 1, least < 0)?;
    let (low, high) = wider.limits()?;
    Some((wider, Scalar::exact(wider, Number::Int(if low < least { low } else { high }))))
}

/// Gives the variables one type, and one marker in place of all that makes their values missing.
pub(super) fn share_encoding(graph: &mut Graph, dataset: &mut Dataset, paths: &[VariablePath]) -> Result<()> {
    paths.iter().for_each(|path| durations::declare_not_a_time(&mut dataset.variables[path]));
    let all = paths.iter().map(|path| dataset.variables[path].numeric()).collect::<Result<Vec<_>>>()?;
    let (dtype, marker) = shared_encoding(&all).ok_or_else(|| {
        let why =
            "the bands of a TIFF share one type and one nodata, and no type holds these variables and their markers";
        Error::usage(format!("{why}; add --dtype f64, or {SEPARATE}"))
    })?;
    for path in paths {
        let variable = Arc::make_mut(&mut dataset.variables[path]);
        let (old, stored) = (variable.numeric()?.clone(), graph.add(variable.node.clone()));
        let is_new =
            |own: &Scalar| !own.number().is_nan() && !marker.is_some_and(|new| new.number().same(own.number()));
        let others = Vec::from_iter(old.masking().markers().into_iter().filter(is_new));
        let (marked, outside) = (decode::is_marked(graph, stored, &others)?, decode::is_outside(graph, stored, &old)?);
        let mut node = graph.convert(stored, dtype);
        if let (Some(missing), Some(marker)) = (either(graph, marked, outside), marker) {
            let marker = graph.constant(marker);
            node = graph.apply(Op::Select(dtype), &[missing, marker, node]);
        }
        if variable.provenance == Provenance::Stored
            && (node != stored || variable.encoding.element.dtype() != Some(dtype))
        {
            variable.provenance = Provenance::Converted;
        }
        let mut cf = CfEncoding { dtype, is_flags: old.is_flags || old.dtype == DType::Bool, ..old };
        (cf.validity.markers, cf.validity.undeclared) = (Markers::one(marker), None);
        cf.validity.range.set([None; 2]);
        (variable.node, variable.cf) = (graph.node(node).clone(), Some(cf));
    }
    Ok(())
}
