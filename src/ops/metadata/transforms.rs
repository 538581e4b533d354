//! Makes each map's transform agree with its coordinates. Tools that cut or flip a map often leave the old transform
//! behind, and the coordinates are what xarray and CDO go by.

use std::collections::HashMap;
use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Kind};
use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::cf::axes;
use crate::conventions::position::PositionUnit;
use crate::conventions::{self, geo, georeference, mappings};
use crate::dataset::{Affine, Dataset, Dimension, Georeference, Notation, Variable, VariablePath};
use crate::ops::coordinates::compare::Coordinate;
use crate::ops::{Context, Operation, Outcome};
use crate::source::Sources;
use crate::store::split;

/// A coordinate is where a transform puts it if it is within this share of a pixel.
const TOLERANCE: f64 = 1e-2;

/// What the coordinate of a map's dimension says of its pixels.
#[derive(Clone, Copy)]
struct Centres {
    first: f64,
    /// The mean step. `None` for a single pixel.
    step: Option<f64>,
    len: u64,
    is_even: bool,
    /// How far storing them may have moved the values.
    rounding: f64,
    /// What turns these numbers into the unit of the CRS. `None` if nothing does.
    factor: Option<f64>,
    /// True for a unit that is unknown, or that writers state whatever the CRS is, as GDAL does with metres.
    may_be_mislabelled: bool,
}

/// What turns a coordinate of the map at `path` into the unit of its CRS. `radian` is the metres on the map in that
/// angle, if they are known.
pub(in crate::ops) fn factor(
    dataset: &Dataset,
    path: &VariablePath,
    coordinate: &Variable,
    radian: Option<f64>,
) -> Option<f64> {
    let crs = dataset.grid(path).crs.filter(|crs| crs.is_geographic_if_known().is_some() || crs.angle_unit().is_some());
    let is_lon_or_lat = || coordinate.dimension_names().any(|name| axes::lon_or_lat(name, coordinate).is_some());
    match (PositionUnit::of(coordinate), crs, radian) {
        // A geostationary imager's coordinates are scan angles.
        (PositionUnit::Angle(degrees), Some(crs), Some(radian)) if !is_lon_or_lat() => {
            PositionUnit::Length(degrees / 1f64.to_degrees() * radian).factor_to(&crs)
        }
        (unit, Some(crs), _) => unit.factor_to(&crs),
        (PositionUnit::Angle(degrees), None, _) => (degrees.abs() == 1.0 || is_lon_or_lat()).then_some(degrees),
        (PositionUnit::Length(metres @ 1000.0..), None, _) => Some(metres),
        (_, None, _) => Some(1.0),
    }
}

impl Centres {
    /// `None` if the dimension has no coordinate, or one that is not a position on the map. `radian` is as in
    /// [`factor`].
    fn read(
        sources: &Sources,
        dataset: &Dataset,
        path: &VariablePath,
        dim: &Dimension,
        radian: Option<f64>,
    ) -> Result<Option<Self>> {
        let found =
            dataset.coordinate(path, dim).ok().flatten().filter(|found| dim.len > 0 && found.time_units().is_none());
        let Some((variable, cf)) = found.and_then(|found| Some((found, found.cf.as_ref()?))) else { return Ok(None) };
        if variable.units.text().is_some_and(|units| units.trim().to_lowercase().starts_with("pixel")) {
            return Ok(None);
        }
        let values = Coordinate::read(sources, variable)?;
        let at = |i: u64| values.number(i).filter(|_| !values.is_missing(i)).map_or(f64::NAN, |value| value.to_f64());
        let (first, last) = (at(0), at(dim.len - 1));
        let step = (dim.len > 1).then(|| (last - first) / (dim.len - 1) as f64);
        let is_index =
            cf.dtype.kind() == Kind::Integer && step.is_none_or(|step| step == 1.0) && (first == 0.0 || first == 1.0);
        if (is_index && variable.units.text().is_none()) || !(first + last).is_finite() || step == Some(0.0) {
            return Ok(None);
        }
        let precision = if cf.dtype == DType::Float32 { f32::EPSILON.into() } else { f64::EPSILON };
        let rounding = first.abs().max(last.abs()) * precision * 2.0 + cf.step().unwrap_or(0.0);
        let (factor, unit) = (factor(dataset, path, variable, radian), PositionUnit::of(variable));
        let may_be_mislabelled =
            matches!(unit, PositionUnit::Length(1.0) | PositionUnit::Angle(1.0) | PositionUnit::Other);
        let mut centres = Self { first, step, len: dim.len, is_even: true, rounding, factor, may_be_mislabelled };
        centres.is_even =
            step.is_none_or(|step| (0..dim.len).all(|i| centres.is_near(at(i), first + step * i as f64, step)));
        Ok(Some(centres))
    }

    /// The centres in the unit of the CRS. A `stated` size of pixels that their own numbers have shows them to be in it.
    fn converted(self, stated: Option<(f64, f64)>) -> Option<Self> {
        let is_in_crs = stated.is_some_and(|(size, corner)| match self.step {
            Some(step) => (step.abs() / size.abs() - 1.0).abs() < TOLERANCE,
            None => self.fit((size, corner)),
        });
        let factor = if is_in_crs && self.may_be_mislabelled { 1.0 } else { self.factor? };
        let (step, rounding) = (self.step.map(|step| step * factor), self.rounding * factor.abs());
        Some(Self { first: self.first * factor, step, rounding, ..self })
    }

    fn is_near(&self, one: f64, other: f64, step: f64) -> bool {
        (one - other).abs() <= step.abs() * TOLERANCE + self.rounding
    }

    /// Whether pixels of the size `step` that begin at `corner` have these centres.
    fn fit(&self, (step, corner): (f64, f64)) -> bool {
        let at = |i: u64| (self.first + self.step.unwrap_or(0.0) * i as f64, corner + step * (i as f64 + 0.5));
        self.is_even && [0, self.len - 1].map(at).iter().all(|&(own, stated)| self.is_near(own, stated, step))
    }

    /// The step and the corner of these pixels. `stated` is kept if it fits, as it has more digits.
    fn placement(&self, stated: Option<(f64, f64)>) -> Option<(f64, f64)> {
        if let Some(stated) = stated.filter(|&stated| self.fit(stated)) {
            return Some(stated);
        }
        let step = self.step.or(stated.map(|(step, _)| step)).filter(|_| self.is_even)?;
        Some((step, self.first - step / 2.0))
    }
}

/// Reads each coordinate once, by its path.
struct CentresReader<'a> {
    sources: &'a Sources,
    known: HashMap<VariablePath, Option<Centres>>,
}

impl CentresReader<'_> {
    /// The centres along y and x of the map at `path`.
    fn of_map(&mut self, dataset: &Dataset, path: &VariablePath) -> Result<[Option<Centres>; 2]> {
        let (map, mut centres) = (&dataset.variables[path], [None; 2]);
        for (axis, slot) in map.plane().into_iter().flatten().zip(&mut centres) {
            let dim = &map.dims[axis];
            let Some(place) = dim.name.as_ref().and_then(|name| dataset.resolve(path, name)) else { continue };
            if !self.known.contains_key(&place) {
                self.known.insert(place.clone(), Centres::read(self.sources, dataset, path, dim, None)?);
            }
            *slot = self.known[&place].filter(|centres| centres.len == dim.len);
        }
        Ok(centres)
    }
}

fn transform([y, x]: [Option<Centres>; 2], stated: Option<Affine>) -> Option<Affine> {
    let along = |centres: Option<Centres>, stated| match centres.and_then(|centres| centres.converted(stated)) {
        Some(centres) => centres.placement(stated),
        None => stated,
    };
    let (height, top) = along(y, stated.map(|[.., e, f]| (e, f)))?;
    let (width, left) = along(x, stated.map(|[a, _, c, ..]| (a, c)))?;
    Some([width, 0.0, left, 0.0, height, top])
}

/// The transform that evenly spaced coordinates give the map at `path`.
pub(in crate::ops) fn of_coordinates(
    sources: &Sources,
    dataset: &Dataset,
    path: &VariablePath,
) -> Result<Option<Affine>> {
    Ok(transform(CentresReader { sources, known: HashMap::new() }.of_map(dataset, path)?, None))
}

/// As [`of_coordinates`], and also from the scan angles of a geostationary imager, which its height turns into metres.
pub(in crate::ops) fn on_map(sources: &Sources, dataset: &Dataset, path: &VariablePath) -> Result<Option<Affine>> {
    let (map, mut centres) = (&dataset.variables[path], [None; 2]);
    let height = dataset.grid_mapping(path).and_then(mappings::satellite_height);
    for (axis, slot) in map.plane().into_iter().flatten().zip(&mut centres) {
        *slot = Centres::read(sources, dataset, path, &map.dims[axis], height)?;
    }
    Ok(transform(centres, None))
}

/// Why [`on_map`] gives no transform, and what would give one.
pub(in crate::ops) fn why_none(sources: &Sources, dataset: &Dataset, path: &VariablePath) -> Result<String> {
    const REGRID: &str = "add --resolution to regrid it";
    let (map, height) = (&dataset.variables[path], dataset.grid_mapping(path).and_then(mappings::satellite_height));
    for dim in map.plane().into_iter().flatten().map(|axis| &map.dims[axis]) {
        let (name, coordinate) =
            (dim.name.as_deref().unwrap_or_default(), dataset.coordinate(path, dim).ok().flatten());
        return Ok(match Centres::read(sources, dataset, path, dim, height)? {
            Some(Centres { factor: None, .. }) => {
                let units = coordinate.and_then(|own| own.units.text()).unwrap_or_default();
                let crs = dataset.grid(path).crs.map_or("a CRS".to_owned(), |crs| format!("the CRS {crs}"));
                format!("{name:?} is in {units:?}, which is no unit of {crs}; correct one with --crs or --attr")
            }
            Some(Centres { is_even: false, .. }) => format!("{name:?} is not evenly spaced; {REGRID}"),
            Some(Centres { step: None, .. }) => format!("{name:?} has one position, and so no size of a pixel"),
            Some(_) => continue,
            None => match axes::auxiliary(dataset, path).iter().find(|(_, own)| own.dims.len() > 1) {
                Some((curved, _)) => format!("{curved:?} varies along both rows and columns; {REGRID}"),
                None => format!("{name:?} has no coordinate of positions"),
            },
        });
    }
    Ok("it has no rows and columns".to_owned())
}

/// A transform with the shape of its grid, or `None` for a grid that no transform describes.
type TrueGrid = Option<(Affine, [u64; 2])>;

fn correct(georeference: &mut Georeference, grid: TrueGrid) {
    match grid {
        _ if georeference.transforms.is_empty() => {}
        Some((affine, shape)) => georeference.replace(affine, shape),
        None => georeference.drop_transforms(),
    }
}

/// For each map that states a transform and has coordinates: its true grid, and whether that is the stated one.
fn stated_grids(sources: &Sources, dataset: &Dataset) -> Result<Vec<(VariablePath, TrueGrid, bool)>> {
    let (mut reader, mut maps) = (CentresReader { sources, known: HashMap::new() }, Vec::new());
    for (path, map) in dataset.members().filter(|(_, map)| map.is_on_map() && geo::has_named_plane(map)) {
        let (stated, mapping) = (dataset.grid(path).transform, dataset.grid_mapping(path));
        let is_stated =
            [Some(&**map), mapping].into_iter().flatten().any(|own| !own.georeference.transforms.is_empty());
        // A rotated grid has no coordinates of one dimension.
        if !is_stated || stated.is_some_and(|[_, b, _, d, ..]| b != 0.0 || d != 0.0) {
            continue;
        }
        let (centres, Some(plane)) = (reader.of_map(dataset, path)?, map.plane()) else { continue };
        let affine = transform(centres, stated);
        if affine.is_some() || centres.iter().flatten().any(|centres| !centres.is_even) {
            // GDAL reads the grid mapping's transform, even where the map has one of its own.
            let of_mapping = mapping.and_then(|mapping| mapping.georeference.affine_in(Notation::Gdal));
            let is_right = stated.is_some()
                && [stated, of_mapping].into_iter().all(|own| own.is_none() || transform(centres, own) == own);
            maps.push((path.clone(), affine.map(|affine| (affine, plane.map(|axis| map.dims[axis].len))), is_right));
        }
    }
    Ok(maps)
}

/// Gives maps that have grown the transform of their coordinates. They get none unless all lie on one even grid.
pub(in crate::ops) fn follow_coordinates(sources: &Sources, dataset: &mut Dataset) -> Result<()> {
    let maps = stated_grids(sources, dataset)?;
    let count = dataset.members().filter(|(_, map)| map.is_on_map()).count();
    let grid = maps.first().and_then(|(_, grid, _)| *grid);
    let grid = grid.filter(|_| maps.len() == count && maps.iter().all(|(_, own, _)| *own == grid));
    let follow = |own: &mut Georeference| match grid.filter(|_| !own.transforms.is_empty()) {
        Some((affine, shape)) => own.replace(affine, shape),
        None => own.drop_transforms(),
    };
    for variable in dataset.variables.values_mut().map(Arc::make_mut) {
        follow(&mut variable.georeference);
        conventions::encode_variable(variable);
    }
    for group in dataset.groups.values_mut() {
        georeference::change_group(&mut Arc::make_mut(group).attributes, follow);
    }
    Ok(())
}

/// Refuses a result in which a transform and the coordinates put a map in different places.
pub(crate) fn check_transforms(sources: &Sources, result: &Dataset) -> Result<()> {
    match stated_grids(sources, result)?.into_iter().find(|(.., is_right)| !is_right) {
        Some((path, ..)) => Err(Error::usage("the result's transform would contradict its coordinates")
            .at(&result.variables[&path].subject)),
        None => Ok(()),
    }
}

/// The operation that corrects the transforms of each input.
pub(crate) struct CorrectTransforms {
    /// True if the job only copies the grid. A transform that cannot be parsed is then left out, as nothing needs one.
    pub is_copy: bool,
}

impl Operation for CorrectTransforms {
    fn before_joining(&self, context: &mut Context, mut dataset: Dataset) -> Result<Dataset> {
        let maps = stated_grids(&context.sources, &dataset)?;
        let mapping_of = |path: &VariablePath| dataset.resolve(path, dataset.grid_mapping_name(path)?);
        let (mut of_mappings, mut of_groups) = (HashMap::new(), HashMap::new());
        for (path, grid, is_right) in &maps {
            // A holder that maps on different grids share can be true of none.
            let share =
                |known: &mut (TrueGrid, bool)| *known = (known.0.filter(|_| known.0 == *grid), known.1 && *is_right);
            if let Some(mapping) = mapping_of(path) {
                of_mappings.entry(mapping).and_modify(share).or_insert((*grid, *is_right));
            }
            of_groups.entry(split(path).0.to_owned()).and_modify(share).or_insert((*grid, *is_right));
        }
        let holders = maps.into_iter().map(|(path, grid, is_right)| (path, (grid, is_right))).chain(of_mappings);
        for (path, (grid, _)) in holders.filter(|(_, (_, is_right))| !is_right) {
            if let Some(holder) = dataset.variables.get_mut(&path) {
                let holder = Arc::make_mut(holder);
                let unreadable = holder.georeference.transforms.iter().find(|own| own.affine.is_err() && self.is_copy);
                let key = unreadable.map(|own| georeference::key_of(own.notation));
                let why = "is not six numbers, so it is left out, and the coordinates place the map";
                context.warnings.extend(key.map(|key| format!("{}: the attribute {key} {why}", holder.subject)));
                let grid = grid.filter(|_| key.is_none());
                correct(&mut holder.georeference, grid);
                conventions::encode_variable(holder);
            }
        }
        for (folder, (grid, _)) in of_groups.into_iter().filter(|(_, (_, is_right))| !is_right) {
            if let Some(group) = dataset.groups.get_mut(&folder) {
                georeference::change_group(&mut Arc::make_mut(group).attributes, |own| correct(own, grid));
            }
        }
        Ok(dataset)
    }

    fn apply(&self, context: &mut Context, datasets: Vec<Dataset>) -> Result<Outcome> {
        datasets
            .into_iter()
            .map(|dataset| self.before_joining(context, dataset))
            .collect::<Result<_>>()
            .map(Outcome::Ready)
    }
}
