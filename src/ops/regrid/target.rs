//! The new grid, with the dimensions and coordinates that every moved dataset gets.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::{Error, Result};

use super::inputs::{Inputs, OpenInput};
use super::locate::{Located, NO_MAP, is_same_dimension, lon_or_lat, micrometres};
use super::{Regrid, Survey, lattice};
use crate::conventions::regridded::{self, Measure};
use crate::conventions::{self, roles};
use crate::dataset::{
    Affine, Axis, AxisKind, Dataset, Dimension, Role, Spacing, USUAL_GRID_MAPPINGS, Variable, VariablePath,
};
use crate::expr::AxisDirection::{X, Y};
use crate::ops::Context;
use crate::ops::coordinates::values;
use crate::regrid::{Anchor, Geometry, PixelGrid, Space};
use crate::source::Sources;
use crate::store::{join, split};

const KINDS: [AxisKind; 2] = [AxisKind::X, AxisKind::Y];

pub(super) struct Target {
    pub grid: Arc<PixelGrid>,
    /// The dimensions of the columns and of the rows.
    pub dims: [Dimension; 2],
    /// The coordinates, their bounds and the grid mapping, by their names. Their nodes load from `sources`.
    pub members: Vec<(String, Arc<Variable>)>,
    pub sources: Sources,
    pub mapping: Option<String>,
    /// The names of the coordinates that are not those of a dimension.
    pub auxiliary: Vec<String>,
}

/// The map that the new grid is modelled on.
struct Model<'a> {
    input: &'a OpenInput,
    path: &'a VariablePath,
    located: &'a Located,
}

impl<'a> Model<'a> {
    fn of(input: &'a OpenInput, path: &'a VariablePath) -> Result<Self> {
        let located = input.maps.get(path).ok_or_else(|| Error::usage(NO_MAP))?.as_ref().map_err(Error::clone)?;
        Ok(Self { input, path, located })
    }

    fn variable(&self) -> &'a Variable {
        &self.input.dataset.variables[self.path]
    }

    /// The spacing of the columns, if the model is an image.
    fn spacing(&self) -> Option<&'a Spacing> {
        self.located.dims(self.variable())[0].axis.spacing.as_ref().filter(|_| self.located.grid.space.crs.is_none())
    }
}

impl Target {
    pub fn choose(flags: &Regrid, inputs: &Inputs, survey: &Survey, like: Option<(Context, Dataset)>) -> Result<Self> {
        let like = like.map(|(context, dataset)| inputs.locate((context, with_stand_in(dataset)))).transpose()?;
        let like = like.as_ref().map(only_map).transpose().map_err(|error| error.at("--like"))?;
        let grids = match &like {
            Some(model) => vec![&*model.located.grid],
            None => survey.grids.iter().map(|own| &*own.grid).collect(),
        };
        let first = grids.first().ok_or_else(|| Error::usage(NO_MAP))?;
        let space =
            flags.crs.as_ref().map_or(first.space.clone(), |wkt| Arc::new(Space::of_crs(None, Some(wkt.clone()))));
        let finest = lattice::finest(&grids, &space)?;
        // Of grids with equally fine pixels, one in the new CRS is the model, so that it is copied.
        let is_own = |grid: &&PixelGrid| {
            let has_size = || {
                lattice::finest(&[grid], &space).ok().flatten().map(|(_, size)| size) == finest.map(|(_, size)| size)
            };
            grid.space.link_to(&space).is_ok_and(|link| link.is_identity()) && has_size()
        };
        let (place, mut opened) = (grids.iter().position(is_own).or(finest.map(|(place, _)| place)).unwrap_or(0), None);
        let model = match like {
            Some(model) => model,
            None => Model::of(opened.insert(inputs.get(&survey.grids[place].input)?), &survey.grids[place].map)?,
        };
        if lattice::suits(flags, &model.located.grid, &grids)? {
            return Self::copied(&model);
        }
        let (unit, size) = (model.spacing().map(|own| micrometres(own).unwrap_or(1.0)), finest.map(|(_, size)| size));
        Self::built(&model, Arc::new(lattice::grid(flags, space, (&model.located.grid, size), &grids, unit)?))
    }

    /// The transform of a grid whose rows do not run along x, which no coordinates describe.
    pub fn skew(&self) -> Option<Affine> {
        if let Geometry::Skewed(affine) = self.grid.geometry { Some(affine) } else { None }
    }

    /// The model's grid, with its own coordinates.
    fn copied(model: &Model) -> Result<Self> {
        let (Model { input: OpenInput { dataset, sources, .. }, path, located }, variable) = (model, model.variable());
        let dims = located.dims(variable);
        if model.spacing().is_some() || located.coordinates.len() < 2 {
            return Self::built(model, located.grid.clone());
        }
        let is_on_grid = |own: &Variable| {
            !own.dims.is_empty() && own.dims.iter().all(|dim| dims.iter().any(|its| is_same_dimension(its, dim)))
        };
        let named = roles::coordinate_names(variable.dimension_names(), &variable.attributes)
            .filter_map(|name| dataset.resolve(path, name));
        let is_placing = |own: &VariablePath| {
            dataset
                .variables
                .get(own)
                .is_some_and(|found| is_on_grid(found) && (found.dims.len() == 1 || lon_or_lat(own, found).is_some()))
        };
        let coordinates =
            indexmap::IndexSet::<_>::from_iter(located.coordinates.iter().cloned().chain(named.filter(is_placing)));
        let (mut context, mut members) = (Context { sources: sources.clone(), ..Context::default() }, Vec::new());
        for own in &coordinates {
            let mut coordinate = Variable { role: Role::Coordinate, ..(*dataset.variables[own]).clone() };
            // WRF repeats its longitudes and latitudes for each time.
            let (rank, bounds) = (coordinate.dims.len(), dataset.bounds(own).filter(|_| coordinate.dims.len() <= 2));
            if rank > 2 {
                let picks = Vec::from_iter(
                    (2..rank).map(|_| crate::expr::Pick::At(0)).chain(coordinate.all().split_off(rank - 2)),
                );
                coordinate.node = context.graph.take(&coordinate.node, &picks)?;
                coordinate.dims.drain(..rank - 2);
            }
            let keeps = |name: &str| bounds.as_ref().is_some_and(|bounds| split(bounds).1 == name);
            conventions::edit(&mut coordinate, |attributes| roles::drop_references(attributes, |name| !keeps(name)));
            members.push((split(own).1.to_owned(), Arc::new(coordinate)));
            members.extend(bounds.map(|bounds| (split(&bounds).1.to_owned(), dataset.variables[&bounds].clone())));
        }
        let is_dimension = |name: &&str| dims.iter().any(|dim| dim.name.as_deref() == Some(*name));
        let auxiliary =
            coordinates.iter().map(|own| split(own).1).filter(|name| !is_dimension(name)).map(str::to_owned).collect();
        let dims = [0, 1].map(|axis| plain_dimension(dims[axis].name.clone(), dims[axis].len, KINDS[axis]));
        let mut target =
            Self { grid: located.grid.clone(), dims, members, sources: Vec::new(), mapping: None, auxiliary };
        let stated = dataset
            .grid_mapping(path)
            .filter(|own| own.georeference.crs.is_some() && variable.georeference.crs.is_none());
        match stated.zip(dataset.grid_mapping_name(path)) {
            Some((mapping, name)) => {
                target.mapping = Some(split(name).1.to_owned());
                target.members.push((split(name).1.to_owned(), Arc::new(mapping.clone())));
            }
            None => target.add_mapping(&mut context, model)?,
        }
        Ok(Self { sources: context.sources, ..target })
    }

    /// An even grid, with new coordinates.
    fn built(model: &Model, grid: Arc<PixelGrid>) -> Result<Self> {
        let (mut context, space, old) = (Context::default(), &grid.space, model.located.dims(model.variable()));
        let names = names(model, space);
        let mut dims = [0, 1].map(|axis| plain_dimension(Some(names[axis].clone()), grid.size[axis], KINDS[axis]));
        let (mut members, origin) = (Vec::new(), model.input.dataset.location.join("#grid"));
        for (place, axis) in grid.axes().into_iter().flatten().enumerate() {
            let centre = |i: u64| axis.coordinate(i as f64 + 0.5, Anchor::Centres);
            if let Some(spacing) = model.spacing() {
                let (size, has_position) = (micrometres(spacing).unwrap_or(1.0), old[place].axis.has_position);
                let spacing =
                    Some(Spacing { start: centre(0) / size, step: axis.step() / size, unit: spacing.unit.clone() });
                dims[place].axis = Axis { kind: KINDS[place], spacing, has_position, ..Axis::default() };
                continue;
            }
            let measure = match (space.angle_unit(), space.length_unit()) {
                (Some(1.0), _) if space.is_rotated() => Measure::RotatedDegrees,
                (Some(1.0), _) => Measure::Degrees,
                (_, Some(metres)) => Measure::Length(metres),
                _ => Measure::Other(space.plane_unit.as_deref()),
            };
            let (blank, own) =
                (values::blank(model.variable(), &names[place]), Dimension::new(Some(names[place].clone()), axis.len));
            let centres = (0..axis.len).map(|i| Number::Float(axis.edge(0.0) + axis.step() * (i as f64 + 0.5)));
            let centres = centres
                .zip(0..)
                .map(|(exact, i)| if axis.is_even(Anchor::Edges) { exact } else { Number::Float(centre(i)) });
            let mut coordinate = values::of_numbers(&mut context, &origin, &blank, vec![own], DType::Float64, centres)?;
            conventions::edit(&mut coordinate, |own| {
                own.extend(regridded::coordinate_attributes(KINDS[place], &measure))
            });
            members.push((names[place].clone(), Arc::new(coordinate)));
        }
        let mut target = Self { grid, dims, members, sources: Vec::new(), mapping: None, auxiliary: Vec::new() };
        if model.spacing().is_none() {
            target.add_mapping(&mut context, model)?;
        }
        Ok(Self { sources: context.sources, ..target })
    }

    fn add_mapping(&mut self, context: &mut Context, model: &Model) -> Result<()> {
        let (space, dataset) = (&self.grid.space, &model.input.dataset);
        let has_transform = dataset.grid(model.path).transform.is_some();
        if (space.is_assumed || space.crs.is_none()) && !has_transform {
            return Ok(());
        }
        let mut attributes =
            regridded::mapping_attributes(space.wkt.as_deref().filter(|_| !space.is_assumed), self.grid.affine());
        if space.crs.is_some() && space.wkt.is_none() {
            // A CRS that is known only by its parameters keeps them.
            let stated = dataset.grid_mapping(model.path).filter(|own| own.georeference.crs.is_some());
            let why = || {
                Error::usage(format!("the CRS {space} cannot be written; declare it with --crs"))
                    .at(&model.variable().subject)
            };
            attributes = stated.ok_or_else(why)?.attributes.clone().into_iter().chain(attributes).collect();
        }
        let name = USUAL_GRID_MAPPINGS[0];
        let blank = Variable { role: Role::GridMapping, ..values::blank(model.variable(), name) };
        let origin = dataset.location.join("#grid");
        let mut mapping = values::of_numbers(context, &origin, &blank, Vec::new(), DType::Int64, [Number::Int(0)])?;
        conventions::edit(&mut mapping, |own| own.extend(attributes));
        self.members.push((name.to_owned(), Arc::new(mapping)));
        self.mapping = Some(name.to_owned());
        Ok(())
    }
}

fn plain_dimension(name: Option<String>, len: u64, kind: AxisKind) -> Dimension {
    Dimension { axis: Axis { kind, ..Axis::default() }, ..Dimension::new(name, len) }
}

/// The names of a new grid's columns and rows: the model's, if they still say what they count.
fn names(model: &Model, space: &Space) -> [String; 2] {
    let (grid, [x, y]) = (&model.located.grid, model.located.dims(model.variable()).map(|dim| dim.name.clone()));
    let is_alike = grid.space.is_in_degrees() == space.is_in_degrees() && grid.space.is_rotated() == space.is_rotated();
    let has_own = model.located.coordinates.iter().all(|own| [&x, &y].contains(&&Some(split(own).1.to_owned())));
    let is_raster = x.as_deref() == Some("x") && model.input.dataset.grid(model.path).transform.is_some();
    match (x, y) {
        (Some(x), Some(y)) if is_raster || (is_alike && has_own) => [x, y],
        _ if space.is_in_degrees() => ["lon", "lat"].map(str::to_owned),
        _ if space.is_rotated() => ["rlon", "rlat"].map(str::to_owned),
        _ => ["x", "y"].map(str::to_owned),
    }
}

/// The map of `--like`. Its data must all be on one grid.
fn only_map(input: &OpenInput) -> Result<Model<'_>> {
    let is_main = input.dataset.main_data_test();
    let mut paths = Vec::from_iter(input.maps.keys());
    paths.sort_by_key(|path| (input.maps[*path].is_err(), !is_main(&input.dataset.variables[*path])));
    let why = "it has no transform, no coordinates of rows and columns, and no longitudes and latitudes";
    let model = Model::of(input, paths.first().ok_or_else(|| Error::usage(why).at(&input.dataset.location))?)?;
    let differs = |(path, located): &(&VariablePath, &Result<Located>)| {
        is_main(&input.dataset.variables[*path])
            && located.as_ref().is_ok_and(|own| own.grid.fingerprint != model.located.grid.fingerprint)
    };
    match input.maps.iter().find(differs) {
        Some((other, _)) => {
            let example = input.dataset.location.join(model.path);
            Err(Error::usage(format!(
                "{:?} and {other:?} lie on different grids; name one, as in {example}",
                model.path
            )))
        }
        None => Ok(model),
    }
}

/// Gives a file that holds only longitudes and latitudes a variable on them, by which their grid is found.
fn with_stand_in(mut dataset: Dataset) -> Dataset {
    let find = |wanted| {
        dataset.variables.iter().find(|(path, own)| !own.dims.is_empty() && lon_or_lat(path, own) == Some(wanted))
    };
    let has_maps = dataset.variables.iter().any(|(path, own)| own.is_on_map() && lon_or_lat(path, own).is_none());
    if let (Some((path, lons)), Some((_, lats)), false) = (find(X), find(Y), has_maps) {
        let columns = lons.dims.iter().filter(|dim| !lats.dims.iter().any(|own| is_same_dimension(own, dim)));
        let dims = lats.dims.iter().chain(columns).cloned().collect();
        let stand_in = Variable { dims, role: Role::Data, subject: lons.subject.clone(), ..values::blank(lons, "") };
        dataset.variables.insert(VariablePath::Member(join(split(path).0, "#map")), Arc::new(stand_in));
    }
    dataset
}
