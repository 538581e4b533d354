//! Finds the maps of a dataset, and where their pixels lie: by a transform, by coordinates, or on a microscope's stage.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use indexmap::IndexMap;
use parking_lot::Mutex;
use xxhash_rust::xxh3::Xxh3;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::cf::axes;
use crate::conventions::ome_units::{Quantity, Unit};
use crate::conventions::{crs, mappings};
use crate::dataset::{Dataset, Dimension, Role, Spacing, Variable, VariablePath};
use crate::expr::AxisDirection::{self, X, Y};
use crate::ops::coordinates::compare::Coordinate;
use crate::ops::metadata::transforms;
use crate::regrid::{GridAxis, Mesh, PixelGrid, Space};
use crate::source::Sources;
use crate::store::split;

pub(in crate::ops) const NO_MAP: &str = "no input says where its pixels lie: a map needs a transform, coordinates of its rows \
    and columns, or longitudes and latitudes, and an image a pixel size\nto stretch plain arrays by whole numbers, use \
    --resample nearest with an --expr";
/// Images are placed in this unit, whichever they state.
const STAGE_UNIT: &str = "micrometer";

#[derive(Clone)]
pub(in crate::ops) struct Located {
    pub grid: Arc<PixelGrid>,
    /// The variable's axes of the columns and of the rows.
    pub axes: [usize; 2],
    /// The coordinates that give the pixels their places.
    pub coordinates: Vec<VariablePath>,
}

impl Located {
    pub fn dims<'a>(&self, variable: &'a Variable) -> [&'a Dimension; 2] {
        self.axes.map(|axis| &variable.dims[axis])
    }
}

/// Shares spaces and curvilinear grids between inputs, as they are dear to make and to keep.
#[derive(Default)]
pub(in crate::ops) struct Locator {
    spaces: Mutex<HashMap<String, Arc<Space>>>,
    meshes: Mutex<HashMap<u128, Weak<PixelGrid>>>,
}

/// One variable that is being located.
struct Map<'a> {
    sources: &'a Sources,
    dataset: &'a Dataset,
    path: &'a VariablePath,
    variable: &'a Variable,
}

/// Whether two dimensions of one group are the same.
pub(super) fn is_same_dimension(one: &Dimension, other: &Dimension) -> bool {
    one.name.is_some() && one.name == other.name && one.len == other.len
}

/// The micrometres in the unit of an image's pixels, if that is a length.
pub(in crate::ops) fn micrometres(spacing: &Spacing) -> Option<f64> {
    let unit = Unit::parse(spacing.unit.as_deref()?).filter(|unit| unit.quantity == Quantity::Length)?;
    unit.convert(1.0, Unit::parse(STAGE_UNIT)?)
}

/// Whether a variable holds the longitudes or the latitudes of a grid.
pub(super) fn lon_or_lat(path: &VariablePath, variable: &Variable) -> Option<AxisDirection> {
    axes::lon_or_lat(split(path).1, variable).filter(|_| !path.is_array() && variable.role != Role::Bounds)
}

impl Locator {
    pub fn maps(&self, sources: &Sources, dataset: &Dataset) -> IndexMap<VariablePath, Result<Located>> {
        let is_candidate = |variable: &Variable| {
            let is_describing = matches!(variable.role, Role::Bounds | Role::GridMapping | Role::Structure);
            variable.dims.len() >= 2 && !is_describing && !variable.shape().contains(&0)
        };
        let candidates = Vec::from_iter(dataset.variables.iter().filter(|(_, variable)| is_candidate(variable)));
        let (mut maps, mut meshes) = (IndexMap::new(), HashMap::new());
        for &(path, variable) in candidates.iter().filter(|(_, variable)| variable.role != Role::Coordinate) {
            let located = self.locate(&Map { sources, dataset, path, variable }, &mut meshes);
            maps.extend(
                located.transpose().map(|located| (path.clone(), located.map_err(|error| error.at(&variable.subject)))),
            );
        }
        // A variable that does not name its CRS or its coordinates lies where those on its dimensions do.
        let placed =
            |located: &Result<Located>| located.as_ref().ok().filter(|own| own.grid.space.crs.is_some()).cloned();
        let models = Vec::from_iter(maps.iter().filter_map(|(path, located)| Some((path.clone(), placed(located)?))));
        let models = Vec::from_iter(
            models
                .iter()
                .chain(&Vec::from_iter(
                    maps.iter().filter_map(|(path, located)| Some((path.clone(), located.clone().ok()?))),
                ))
                .cloned(),
        );
        for (path, variable) in candidates {
            let is_settled = maps
                .get(path)
                .is_some_and(|own| own.is_err() || placed(own).is_some() || variable.image_path().is_some());
            let beside = |(model, located): &(VariablePath, Located)| {
                let axis = |dim| variable.dims.iter().position(|own| is_same_dimension(own, dim));
                let [x, y] = located.dims(&dataset.variables[model]).map(axis);
                (split(model).0 == split(path).0).then_some(Located { axes: [x?, y?], ..located.clone() })
            };
            if let Some(located) = models.iter().filter(|_| !is_settled).find_map(beside) {
                maps.insert(path.clone(), Ok(located));
            }
        }
        let placing = Vec::from_iter(maps.values().flatten().flat_map(|located| located.coordinates.clone()));
        maps.retain(|path, _| {
            let variable = &dataset.variables[path];
            !placing.contains(path) && (variable.role != Role::Coordinate || lon_or_lat(path, variable).is_none())
        });
        maps
    }

    /// The bytes of the curvilinear grids that are in use.
    pub fn memory(&self) -> u64 {
        self.meshes.lock().values().filter_map(Weak::upgrade).map(|grid| grid.memory()).sum()
    }

    fn space(&self, key: String, make: impl FnOnce() -> Space) -> Arc<Space> {
        self.spaces.lock().entry(key).or_insert_with(|| Arc::new(make())).clone()
    }

    fn degrees(&self) -> Arc<Space> {
        self.space("degrees".to_owned(), Space::degrees)
    }

    fn plane(&self, unit: Option<&str>) -> Arc<Space> {
        self.space(format!("plane {unit:?}"), || Space { plane_unit: unit.map(str::to_owned), ..Space::default() })
    }

    fn stated_space(&self, Map { dataset, path, .. }: &Map) -> Option<Arc<Space>> {
        let crs = dataset.grid(path).crs?;
        if dataset.grid_mapping(path).is_some_and(mappings::is_plain_geographic) {
            return Some(self.degrees());
        }
        let wkt = crs::wkt(dataset, path);
        Some(self.space(wkt.clone().unwrap_or_else(|| format!("{crs:?}")), || Space::of_crs(Some(crs), wkt)))
    }

    fn locate(&self, map: &Map, meshes: &mut HashMap<VariablePath, Arc<PixelGrid>>) -> Result<Option<Located>> {
        let Map { dataset, path, variable, .. } = *map;
        let (grid, stated) = (dataset.grid(path), self.stated_space(map));
        if let Some(image) = self.on_stage(variable).filter(|_| !grid.is_stated()) {
            return Ok(Some(image));
        }
        if grid.transform.is_none() && !axes::control_points(dataset, path).is_empty() {
            return Err(Error::usage("only control points place it; rectify it first, as `gdalwarp` does"));
        }
        let rectilinear = self.rectilinear(map, stated.clone());
        let is_usable = matches!(&rectilinear, Ok(Some(own)) if own.grid.space.projector.is_some());
        // Coordinates with no more than the names `lon` and `lat` may only number a curvilinear grid's cells.
        let is_bare = |own: &VariablePath| dataset.variables[own].units.text().is_none();
        let may_count =
            !grid.is_stated() && matches!(&rectilinear, Ok(Some(own)) if own.coordinates.iter().all(is_bare));
        let is_better =
            |[lon, _]: &[VariablePath; 2]| !is_usable || (may_count && dataset.variables[lon].dims.len() > 1);
        let Some([lon, lat]) = map.longitudes_and_latitudes().filter(is_better) else { return rectilinear };
        let (space, [lons, lats]) =
            (stated.filter(|own| own.is_in_degrees()), [&lon, &lat].map(|own| &*dataset.variables[own]));
        let space = space.unwrap_or_else(|| self.degrees());
        let axis = |dim: &Dimension| variable.dims.iter().position(|own| is_same_dimension(own, dim));
        let (grid, dims) = match (&lons.dims[..], &lats.dims[..]) {
            ([x], [y]) if x.name != y.name => {
                let axes = [map.axis(&lon, 1.0, space.circumference())?, map.axis(&lat, 1.0, None)?];
                (Arc::new(PixelGrid::of_axes(space, axes)), [x, y])
            }
            ([.., y, x], _) if lons.dimension_names().eq(lats.dimension_names()) && x.len > 1 && y.len > 1 => {
                let grid = match meshes.get(&lon) {
                    Some(known) => known.clone(),
                    None => self.mesh(map, space, [&lon, &lat])?,
                };
                meshes.insert(lon.clone(), grid.clone());
                (grid, [x, y])
            }
            _ => return rectilinear,
        };
        let [Some(x), Some(y)] = dims.map(axis) else { return rectilinear };
        Ok(Some(Located { grid, axes: [x, y], coordinates: vec![lon, lat] }))
    }

    fn on_stage(&self, variable: &Variable) -> Option<Located> {
        let [y, x] = variable.plane()?;
        let [across, down] = [x, y].map(|axis| variable.dims[axis].axis.spacing.as_ref());
        let (spacings, sizes) = ([across?, down?], [across?, down?].map(micrometres));
        let unit = if sizes.contains(&None) { spacings[0].unit.as_deref() } else { Some(STAGE_UNIT) };
        let axes = [0, 1].map(|axis| {
            let (Spacing { start, step, .. }, size) = (spacings[axis], sizes[axis].unwrap_or(1.0));
            GridAxis::even((start - step / 2.0) * size, step * size, variable.dims[[x, y][axis]].len)
        });
        let grid =
            axes.iter().all(|axis| axis.step().is_normal()).then(|| PixelGrid::of_axes(self.plane(unit), axes))?;
        Some(Located { grid: Arc::new(grid), axes: [x, y], coordinates: Vec::new() })
    }

    /// Locates a map by its transform, or by the coordinates of its rows and columns.
    fn rectilinear(&self, map: &Map, stated: Option<Arc<Space>>) -> Result<Option<Located>> {
        let Map { dataset, path, variable, .. } = *map;
        let directions = Vec::from_iter(variable.dims.iter().map(|dim| axes::identity(dataset, path, dim).direction));
        let [Some(x), Some(y)] = [X, Y].map(|wanted| directions.iter().position(|own| *own == Some(wanted))) else {
            return Ok(None);
        };
        let found = [x, y].map(|axis| {
            let (dim, name) = (&variable.dims[axis], variable.dims[axis].name.as_ref()?);
            dataset.coordinate(path, dim).ok()?.filter(|own| own.cf.is_some())?;
            dataset.resolve(path, name)
        });
        let coordinates = Vec::from_iter(found.iter().flatten().cloned());
        let are_degrees = coordinates.iter().map(|own| lon_or_lat(own, &dataset.variables[own])).eq([Some(X), Some(Y)]);
        let unit = coordinates.first().and_then(|own| dataset.variables[own].units.text());
        let space = stated.unwrap_or_else(|| if are_degrees { self.degrees() } else { self.plane(unit) });
        let has_bounds = coordinates.iter().any(|own| dataset.bounds(own).is_some());
        let grid = match (dataset.grid(path).transform, found) {
            (Some(affine), _) if !has_bounds || coordinates.len() < 2 => {
                let grid = PixelGrid::of_affine(space, affine, [x, y].map(|axis| variable.dims[axis].len));
                grid.ok_or_else(|| Error::data("its transform gives its pixels no area"))?
            }
            (_, [Some(xs), Some(ys)]) => {
                let height = dataset.grid_mapping(path).and_then(mappings::satellite_height);
                let factor = |own: &VariablePath| match space.crs {
                    Some(_) => transforms::factor(dataset, path, &dataset.variables[own], height),
                    None => Some(1.0),
                };
                let (Some(across), Some(down)) = (factor(&xs), factor(&ys)) else {
                    let unit = unit.unwrap_or_default();
                    return Err(Error::usage(format!(
                        "its coordinates are in {unit:?}, which is no unit of {space}; declare its CRS with --crs"
                    )));
                };
                let axes =
                    [map.axis(&xs, across, space.angle_unit().and(space.circumference()))?, map.axis(&ys, down, None)?];
                PixelGrid::of_axes(space, axes)
            }
            _ => return Ok(None),
        };
        if let Some([_, y]) = grid.axes().filter(|_| grid.space.is_in_degrees())
            && let ends = [0.5, y.len as f64 - 0.5].map(|row| y.edge(row).abs())
            && (ends.iter().all(|&end| end > 91.0) || ends.iter().any(|&end| end > 180.0))
        {
            return Err(Error::usage(format!(
                "its rows lie at {} to {}, which are no latitudes; declare its CRS with --crs",
                y.edge(0.5),
                y.edge(y.len as f64 - 0.5)
            )));
        }
        Ok(Some(Located { grid: Arc::new(grid), axes: [x, y], coordinates }))
    }

    fn mesh(&self, map: &Map, space: Arc<Space>, paths: [&VariablePath; 2]) -> Result<Arc<PixelGrid>> {
        let shape = map.dataset.variables[paths[0]].shape();
        let size = [1, 2].map(|from_last| shape[shape.len() - from_last] as usize);
        let points = |paths: [&VariablePath; 2], len: usize| -> Result<Vec<[f64; 2]>> {
            let (lons, lats) = (map.numbers(paths[0])?, map.numbers(paths[1])?);
            let is_same = |(one, other): (&f64, &f64)| one.to_bits() == other.to_bits();
            if ![&lons, &lats].iter().all(|all| all.iter().zip(all[..len].iter().cycle()).all(is_same)) {
                return Err(Error::usage("its longitudes and latitudes change from one step to the next"));
            }
            Ok(lons.into_iter().zip(lats).take(len).map(Into::into).collect())
        };
        let centres = points(paths, size[0] * size[1])?;
        let has_corners = |bounds: &VariablePath| map.dataset.variables[bounds].shape().last() == Some(&4);
        let corners = match paths.map(|own| map.dataset.bounds(own).filter(has_corners)) {
            [Some(lons), Some(lats)] => points([&lons, &lats], 4 * centres.len())?.as_chunks().0.to_vec(),
            _ => Vec::new(),
        };
        let mut hash = Xxh3::new();
        hash.update(format!("{size:?} {:?}", space.wkt).as_bytes());
        [&centres[..], corners.as_flattened()].iter().for_each(|points| hash.update(bytemuck::cast_slice(points)));
        if let Some(known) = self.meshes.lock().get(&hash.digest128()).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let grid = Arc::new(PixelGrid::of_mesh(space, Mesh::new(size, &centres, corners)));
        let mut meshes = self.meshes.lock();
        let known = meshes.entry(hash.digest128()).or_default();
        let grid = known.upgrade().unwrap_or(grid);
        *known = Arc::downgrade(&grid);
        Ok(grid)
    }
}

impl Map<'_> {
    /// A coordinate's values in C order, with NaN where they are missing.
    fn numbers(&self, path: &VariablePath) -> Result<Vec<f64>> {
        let values = Coordinate::read(self.sources, &self.dataset.variables[path])?;
        let number = |i| values.number(i).filter(|_| !values.is_missing(i)).map_or(f64::NAN, |own| own.to_f64());
        Ok((0..values.column.len()).map(number).collect())
    }

    /// The axis that a coordinate gives, once `factor` has turned it into the unit of its CRS.
    fn axis(&self, path: &VariablePath, factor: f64, turn: Option<f64>) -> Result<GridAxis> {
        let (centres, cf) = (self.numbers(path)?, self.dataset.variables[path].numeric()?);
        let bounds = self.dataset.bounds(path).filter(|own| self.dataset.variables[own].shape().last() == Some(&2));
        let bounds = bounds.map(|bounds| self.numbers(&bounds)).transpose()?.unwrap_or_default();
        // Doubles are often singles that were widened.
        let is_single = cf.dtype == DType::Float32 || centres.iter().all(|&own| f64::from(own as f32) == own);
        let is_exact = centres.windows(3).all(|own| own[2] - own[1] == own[1] - own[0]);
        let epsilon = if is_single && !is_exact { f32::EPSILON.into() } else { f64::EPSILON };
        let noise = centres.iter().fold(0.0, |most, own| own.abs().max(most)) * epsilon * factor.abs();
        let [centres, bounds] =
            [centres, bounds].map(|values| Vec::from_iter(values.into_iter().map(|own| own * factor)));
        let why = if centres.len() > 1 {
            "neither rises nor falls throughout"
        } else {
            "has one position, and so no size of a pixel"
        };
        let fault = |why: &str| Error::data(format!("its coordinate {:?} {why}", split(path).1));
        let axis = GridAxis::of_centres(centres, bounds.as_chunks().0, noise, turn).ok_or_else(|| fault(why))?;
        match axis.hole() {
            Some(after) => Err(fault(&format!(
                "has a hole after position {after}; write each side on its own with --select, and --mosaic those"
            ))),
            None => Ok(axis),
        }
    }

    /// The auxiliary coordinates that hold longitudes and latitudes, or else the only such arrays on its dimensions.
    fn longitudes_and_latitudes(&self) -> Option<[VariablePath; 2]> {
        let Self { dataset, path, variable, .. } = *self;
        let named = axes::auxiliary(dataset, path).into_iter().filter_map(|(name, _)| dataset.resolve(path, name));
        let is_on_it =
            |own: &Variable| own.dims.iter().all(|dim| variable.dims.iter().any(|its| is_same_dimension(its, dim)));
        let beside = dataset
            .variables
            .iter()
            .filter(|(other, own)| split(other).0 == split(path).0 && !own.dims.is_empty() && is_on_it(own));
        [Vec::from_iter(named), beside.map(|(other, _)| other.clone()).collect()].into_iter().find_map(|paths| {
            let only = |wanted| {
                let is_wanted = |own: &&VariablePath| lon_or_lat(own, &dataset.variables[*own]) == Some(wanted);
                <[_; 1]>::try_from(Vec::from_iter(paths.iter().filter(is_wanted))).ok().map(|[only]| only.clone())
            };
            Some([only(X)?, only(Y)?])
        })
    }
}
