//! `--points`: each map at some places, along a new dimension.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use rayon::prelude::*;
use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::regridded::{self, Measure};
use crate::conventions::{self, cf, classes, roles};
use crate::crs::Point;
use crate::dataset::{AxisKind, CfEncoding, Dataset, Dimension, Provenance, Role, Variable, VariablePath};
use crate::expr::{Builder, Compiler, NodeId, Scope, axis_of, nodes};
use crate::ops::coordinates::labelling::new_dimension;
use crate::ops::coordinates::values;
use crate::ops::encode::decode;
use crate::ops::regrid::locate::{Located, Locator, NO_MAP, micrometres};
use crate::ops::regrid::{OpenInput, drop_old_grid, is_gone, moved_maps};
use crate::ops::{Context, DropLevels, Operation, Outcome, applied, pyramid};
use crate::regrid::{Anchor, Coverage, PixelGrid, Space};
use crate::shapes::{Points, Values};
use crate::store::{is_array_name, join, split};

const DIMENSION: &str = "point";

pub(crate) struct SamplePoints {
    pub points: Points,
    pub interpolates: bool,
}

struct NoNames;

impl Scope for NoNames {}

/// The coverages that one input's variables share.
type Coverages = HashMap<(u128, [Vec<u64>; 2], bool), Arc<Coverage>>;

impl Operation for SamplePoints {
    fn apply(&self, context: &mut Context, inputs: Vec<Dataset>) -> Result<Outcome> {
        let (mut sampled, mut outside, mut first_space) = (Vec::new(), Vec::new(), None);
        for input in inputs {
            let dataset = applied(&DropLevels { with_labels: true, with_maps: true }, context, input.clone())?;
            let maps = Locator::default().maps(&context.sources, &dataset);
            for space in maps.values().flatten().map(|own| &own.grid.space).filter(|_| self.points.space.is_none()) {
                let first: &Arc<Space> = first_space.get_or_insert_with(|| space.clone());
                let why = match first.link_to(space).is_ok_and(|link| link.is_identity()) {
                    false => format!("its x and y may be in {first} or in {space}; give lon and lat"),
                    true if self.points.is_in_metres && space.length_unit() != Some(1.0) => {
                        format!("its x and y are in metres, and the map in {}", space.unit_name())
                    }
                    true => continue,
                };
                return Err(Error::data(why).at(&self.points.file));
            }
            let open = OpenInput { sources: context.sources.clone(), dataset, maps, warnings: Vec::new() };
            sampled.push(if open.maps.is_empty() { input } else { self.sample(context, &open, &mut outside)? });
        }
        let (Points { file, places, .. }, fewest) = (&self.points, outside.into_iter().min());
        let (outside, if_swapped) = fewest.ok_or_else(|| Error::usage(NO_MAP.lines().next().unwrap_or_default()))?;
        let [x, y] = self.points.axis_names();
        let hint = if if_swapped < outside { format!("; {x} and {y} look swapped") } else { String::new() };
        if outside == places.len() || (if_swapped == 0 && 2 * outside > places.len()) {
            return Err(
                Error::data(format!("{outside} of its {} points are outside the map{hint}", places.len())).at(file)
            );
        }
        if outside > 0 {
            context.warn(format!(
                "{outside} of the {} points of {file} are outside the map, and have no value{hint}",
                places.len()
            ));
        }
        context.record_planning_memory(
            self.points.columns.values().map(|own| own.memory()).sum::<u64>() + 64 * places.len() as u64,
        );
        Ok(Outcome::Ready(sampled))
    }
}

impl SamplePoints {
    /// The points among a map's pixels. `order` may swap their coordinates.
    fn positions(
        &self,
        (variable, grid): (&Variable, &PixelGrid),
        anchor: Anchor,
        order: [usize; 2],
    ) -> Result<Vec<Point>> {
        let link = self.points.space.as_ref().map(|space| space.link_to(&grid.space)).transpose()?;
        let spacing = variable.plane().and_then(|[_, x]| variable.dims[x].axis.spacing.as_ref());
        let unit = spacing.filter(|_| grid.space.crs.is_none()).and_then(micrometres).unwrap_or(1.0);
        let position = |place: &Point| {
            let place = order.map(|axis| place[axis] * unit);
            let position = grid.to_pixel(link.as_ref().map_or(place, |link| link.apply(place)), anchor);
            // A point on the map's far edge, such as a pole, is in its last pixel.
            [0, 1].map(|axis| {
                if position[axis] == grid.size[axis] as f64 { position[axis].next_down() } else { position[axis] }
            })
        };
        Ok(self.points.places.par_iter().map(position).collect())
    }

    /// `outside` gains the number of points outside each grid, and the number were their coordinates swapped.
    fn sample(&self, context: &mut Context, input: &OpenInput, outside: &mut Vec<(usize, usize)>) -> Result<Dataset> {
        let (mut dataset, mut coverages, mut grids) = (input.dataset.clone(), Coverages::new(), HashSet::new());
        let (gone, mut folders, mut images) =
            (drop_old_grid(context, input, &mut dataset, &HashSet::new()), BTreeSet::new(), Vec::new());
        let names = self.names(context, &input.dataset, &gone);
        for (path, located) in moved_maps(input) {
            let old = &*input.dataset.variables[path];
            if grids.insert(located.grid.fingerprint) {
                let count = |order| {
                    Ok::<_, Error>(
                        self.positions((old, &located.grid), Anchor::Edges, order)?
                            .iter()
                            .filter(|own| !located.grid.holds(**own, 0.0))
                            .count(),
                    )
                };
                let own = count([0, 1]).map_err(|error| error.at(&self.points.file))?;
                outside.push((own, if own > 0 { count([1, 0])? } else { 0 }));
            }
            let mut variable = self
                .variable(context, (&input.dataset, path), located, &mut coverages)
                .map_err(|error| error.at(&old.subject))?;
            conventions::edit(&mut variable, |own| {
                roles::drop_references(own, |name| is_gone(&gone, split(path).0, name))
            });
            regridded::refer_to_grid(
                &mut variable,
                None,
                if old.role == Role::Coordinate { &[] } else { &names },
                None,
            );
            dataset.variables.insert(path.clone(), Arc::new(variable));
            images.extend(old.full_image_path().map(|image| (path.clone(), image)));
            folders.insert(split(path).0);
        }
        let Some((model, _)) = moved_maps(input).next() else {
            return input.maps.values().find_map(|located| located.clone().err()).map_or(Ok(dataset), Err);
        };
        if let Some((_, other)) = dataset.members().find(|(path, _)| split(path).1 == DIMENSION) {
            let why = format!("the points' dimension has this name; give it another with --in-rename {DIMENSION}=NAME");
            return Err(Error::usage(why).at(&other.subject));
        }
        let coordinates = self.coordinates(context, &input.dataset, &input.dataset.variables[model])?;
        for (folder, (name, coordinate)) in
            folders.iter().flat_map(|folder| names.iter().zip(&coordinates).map(move |own| (folder, own)))
        {
            let path = VariablePath::Member(join(folder, name));
            dataset.unreadable.remove(&path);
            if let Some(other) = dataset.variables.insert(path, coordinate.clone()) {
                let why = format!("the points have a coordinate of this name; leave it out with --drop {name}");
                return Err(Error::usage(why).at(&other.subject));
            }
        }
        let order = Vec::from_iter(input.dataset.variables.keys());
        dataset.variables.sort_by_cached_key(|path, _| {
            order.iter().position(|own| *own == path && !gone.contains(path)).unwrap_or(usize::MAX)
        });
        pyramid::dissolve_images(&mut dataset, &images);
        Ok(dataset)
    }

    /// The names of the points' coordinates. A column whose own is taken, or cannot be an array's, gets another.
    fn names(&self, context: &mut Context, input: &Dataset, gone: &HashSet<VariablePath>) -> Vec<String> {
        let kept = || input.variables.iter().filter(|(path, _)| !gone.contains(*path));
        let is_taken = |name: &str| {
            kept().any(|(path, own)| split(path).1 == name || own.dimension_names().any(|own| own == name))
        };
        let mut names = Vec::from(self.points.axis_names().map(str::to_owned));
        for column in self.points.columns.keys() {
            // Attributes list the names of coordinates between spaces.
            let mut name = column
                .replace(|letter: char| letter.is_whitespace() || letter.is_control() || "/\\:".contains(letter), "_");
            while !is_array_name(&name) || name.starts_with("__") || is_taken(&name) || names.contains(&name) {
                name = format!("{DIMENSION}_{name}");
            }
            if name != *column {
                context.warn(format!("the column {column:?} of {} is called {name:?} in the result", self.points.file));
            }
            names.push(name);
        }
        names
    }

    fn dimension(&self) -> Dimension {
        new_dimension(Some(DIMENSION.to_owned()), self.points.places.len() as u64)
    }

    /// One map at the points. It keeps its stored values where they are only picked, and can say that one is missing.
    fn variable(
        &self,
        context: &mut Context,
        (dataset, path): (&Dataset, &VariablePath),
        located: &Located,
        coverages: &mut Coverages,
    ) -> Result<Variable> {
        let (old, graph) = (&*dataset.variables[path], &mut context.graph);
        if old.dimension_names().any(|name| name == DIMENSION) {
            return Err(Error::usage(format!("it has a dimension called {DIMENSION:?} already")));
        }
        let (encoding, stored) = (old.numeric()?, graph.add(old.node.clone()));
        let is_quantity =
            !classes::is_classes(old) && !classes::is_bearing(old) && encoding.dtype.kind() != Kind::Complex;
        let (interpolates, map) = (
            self.interpolates && is_quantity,
            super::map_of(&context.sources, (graph, stored), old.shape(), located.axes),
        );
        let key = (located.grid.fingerprint, map.plane_starts(), interpolates);
        let coverage = match coverages.get(&key) {
            Some(known) => known.clone(),
            None => {
                let positions = self.positions(
                    (old, &located.grid),
                    if interpolates { Anchor::Centres } else { Anchor::Edges },
                    [0, 1],
                )?;
                let new = Arc::new(Coverage::of_points(&positions, &located.grid, &key.1, interpolates));
                coverages.entry(key).or_insert(new).clone()
            }
        };
        let (place, mut dims) = (located.axes[0].min(located.axes[1]), map.merged(&old.dims, self.dimension()));
        // Chunks of maps would hold a few values each.
        let mut room = (1 << 20) / dims[place].chunk;
        for (_, dim) in dims.iter_mut().enumerate().rev().filter(|(axis, _)| *axis != place) {
            dim.chunk = dim.len.min(room).max(1);
            (dim.object, room) = (dim.chunk, room / dim.chunk);
        }
        let mut variable = Variable {
            encoding: Arc::new(values::reshaped(&old.encoding, &dims)),
            dims,
            provenance: Provenance::Converted,
            ..old.clone()
        };
        let marker = encoding.markers().first().copied().or(Scalar::nan(encoding.dtype));
        let is_hidden = decode::is_hidden(graph, dataset, path)?.is_some();
        let keeps_stored = !interpolates && !is_hidden && (marker.is_some() || coverage.outside.is_empty());
        let mut node: NodeId = stored;
        if !keeps_stored {
            node = decode::physical_values(graph, dataset, path)?;
            node = graph.convert(node, graph.dtype(node).promote(DType::Float32));
            let dtype = graph.dtype(node);
            cf::replace_encoding(
                &mut variable,
                Some(CfEncoding { is_flags: encoding.is_flags, ..CfEncoding::plain(dtype, None) }),
            );
            (variable.provenance, variable.is_masked) = (Provenance::Computed, true);
        }
        let compiler = &mut Compiler::new(Builder::new(graph), &NoNames, false);
        node = if interpolates {
            map.between_pixels(compiler, node, coverage.clone())?
        } else {
            map.at_points(compiler, node, coverage.clone())?
        };
        if let Some(marker) = marker.filter(|_| keeps_stored && !coverage.outside.is_empty()) {
            let flags = (0..coverage.count as u32)
                .map(|point| Number::Int(coverage.outside.binary_search(&point).is_ok().into()));
            let (is_outside, marker) =
                (nodes::table(graph, axis_of(place, variable.dims.len()), DType::Bool, flags)?, graph.constant(marker));
            node = nodes::select(graph, is_outside, marker, node)?;
        }
        context.resampling.insert(path.to_string(), if interpolates { "bilinear" } else { "nearest" }.to_owned());
        Ok(Variable { node: graph.node(node).clone(), ..variable })
    }

    /// The points' two coordinates, and then their other columns.
    fn coordinates(&self, context: &mut Context, input: &Dataset, model: &Variable) -> Result<Vec<Arc<Variable>>> {
        let (mut all, origin) = (Vec::new(), input.location.join("#points"));
        for (axis, (name, kind)) in self.points.axis_names().into_iter().zip([AxisKind::X, AxisKind::Y]).enumerate() {
            let numbers = self.points.places.iter().map(|place| Number::Float(place[axis]));
            let mut own = values::of_numbers(
                context,
                &origin,
                &values::blank(model, name),
                vec![self.dimension()],
                DType::Float64,
                numbers,
            )?;
            if self.points.is_in_degrees() {
                let attributes = regridded::coordinate_attributes(kind, &Measure::Degrees);
                conventions::edit(&mut own, |own| own.extend(attributes.into_iter().filter(|(key, _)| key != "axis")));
            }
            all.push(own);
        }
        for (name, column) in &self.points.columns {
            let (blank, dims) = (values::blank(model, name), vec![self.dimension()]);
            all.push(match column.values() {
                Values::Integers(own) => values::of_numbers(
                    context,
                    &origin,
                    &blank,
                    dims,
                    DType::Int64,
                    own.into_iter().map(|own| Number::Int(own.into())),
                ),
                Values::Floats(own) => values::of_numbers(
                    context,
                    &origin,
                    &blank,
                    dims,
                    DType::Float64,
                    own.into_iter().map(Number::Float),
                ),
                Values::Text => values::of_text(context, &origin, &blank, dims, column.cells().collect()),
            }?);
        }
        Ok(all.into_iter().map(Arc::new).collect())
    }
}
