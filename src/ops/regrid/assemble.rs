//! The dataset on the new grid: its moved maps, the new coordinates in place of the old, and all else as it was.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use zarr_convert_kernels::dtype::{DType, Scalar};
use zarr_convert_kernels::error::{Error, Result};

use super::coding::Absence;
use super::inputs::OpenInput;
use super::layers::{Route, Warps};
use super::locate::{Located, lon_or_lat};
use super::mosaic::{Gathered, Stacked, graft, is_on_grid};
use super::{Regridder, values};
use crate::conventions::{self, mappings, masks, regridded, roles};
use crate::dataset::{CfEncoding, Dataset, Dimension, Role, Variable, VariablePath, candidates};
use crate::expr::{Node, Source};
use crate::ops::concat::large::retype;
use crate::ops::coordinates::values::reshaped;
use crate::ops::{Context, is_band};
use crate::region;
use crate::regrid::Method;
use crate::source::regridded::{Origins, Regridded};
use crate::store::{ancestors, join, split};

/// The side of a new chunk where the input's are no tiles, the shortest side of a tile, and the most elements in one.
const CHUNK_SIDE: u64 = 1024;
const LEAST_TILE_SIDE: u64 = 16;
const CHUNK_ELEMENTS: u64 = 1 << 22;

struct Assembly<'a> {
    regridder: &'a Regridder,
    first: &'a OpenInput,
    context: Context,
    origins: Arc<Origins>,
    warps: Warps,
    /// The bytes of chunks that each source would cache.
    wanted: Vec<u64>,
}

pub(super) fn assemble(regridder: &Regridder, gathered: Gathered, name: Option<&str>) -> Result<(Context, Dataset)> {
    let Gathered { first, maps, groups, differing, origins, warnings, count } = gathered;
    let context =
        Context { sources: first.sources.clone(), warnings: warnings.into_iter().collect(), ..Context::default() };
    let mut dataset = Dataset { groups, joined: count - 1, ..first.dataset.clone() };
    regridder.has_maps.fetch_or(!first.maps.is_empty(), Relaxed);
    if first.maps.is_empty() || (count == 1 && is_in_place(regridder, &first)) {
        regridder.has_overlap.fetch_or(!first.maps.is_empty(), Relaxed);
        return Ok((context, dataset));
    }
    if let Some(error) = first.maps.values().find_map(|located| located.as_ref().err()).filter(|_| maps.is_empty()) {
        return Err(error.clone());
    }
    let (origins, warps) = (Arc::new(origins), Warps::default());
    let mut assembly = Assembly { regridder, first: &first, context, origins, warps, wanted: Vec::new() };
    let gone = drop_old_grid(&mut assembly.context, &first, &mut dataset, &differing);
    let mut folders = BTreeSet::new();
    for (path, stacked) in &maps {
        let reported = name.filter(|_| maps.len() == 1).unwrap_or(path);
        match assembly.map(path, stacked, (&gone, reported), maps.len()) {
            Ok(variables) => dataset.variables.extend(variables),
            Err(error) => {
                drop(dataset.unreadable.insert(path.clone(), error.at(&first.dataset.variables[path].subject)))
            }
        }
        folders.insert(split(path).0);
    }
    if let Some(error) = maps
        .keys()
        .map(|path| dataset.unreadable.get(path))
        .collect::<Option<Vec<_>>>()
        .and_then(|all| all.first().copied())
    {
        return Err(error.clone());
    }
    for folder in folders {
        assembly.add_grid(&mut dataset, folder)?;
    }
    let places = Vec::from_iter(first.dataset.variables.keys());
    dataset.variables.sort_by_cached_key(|path, _| places.iter().position(|own| *own == path).unwrap_or(usize::MAX));
    // The files beside an image, such as its XML, describe the old pixels.
    dataset.files.retain(|file| !file.ends_with(conventions::ome::XML));
    regridder.record_memory(&assembly.wanted, assembly.warps.repeated_weights.values().sum(), maps.len() as u64);
    Ok((assembly.context, dataset))
}

/// Whether every map of an input has the new grid already, under the same names.
fn is_in_place(regridder: &Regridder, input: &OpenInput) -> bool {
    let target = &regridder.target;
    input.maps.iter().all(|(path, located)| {
        located.as_ref().is_ok_and(|located| {
            let names = located.dims(&input.dataset.variables[path]).map(|dim| &dim.name);
            located.grid.fingerprint == target.grid.fingerprint && names == target.dims.each_ref().map(|dim| &dim.name)
        })
    }) && regridder.dataset_count == 1
        && regridder.clip.is_none()
}

impl Assembly<'_> {
    /// Puts the new grid's coordinates in the group at `folder`.
    fn add_grid(&mut self, dataset: &mut Dataset, folder: &str) -> Result<()> {
        let target = &self.regridder.target;
        for (name, member) in &target.members {
            let (mut member, path) = ((**member).clone(), VariablePath::Member(join(folder, name)));
            if let Some(other) = dataset.variables.get(&path) {
                let why = format!("the new grid has a coordinate of this name; leave it out with --drop {name}");
                return Err(Error::usage(why).at(&other.subject));
            }
            graft(&mut member, &target.sources, &mut self.context.sources);
            dataset.unreadable.remove(&path);
            dataset.variables.insert(path, Arc::new(member));
        }
        Ok(())
    }

    /// The map at `path` on the new grid, and its mask if it gets one.
    fn map(
        &mut self,
        path: &VariablePath,
        stacked: &Stacked,
        (gone, reported): (&HashSet<VariablePath>, &str),
        map_count: usize,
    ) -> Result<Vec<(VariablePath, Arc<Variable>)>> {
        let (regridder, dataset) = (self.regridder, &self.first.dataset);
        let (old, located) = (&*dataset.variables[path], self.first.maps[path].as_ref().map_err(Error::clone)?);
        let route = Route::new(regridder, &mut self.warps, (path, old, dataset.main_data_test()(old)), stacked)?;
        regridder.has_overlap.fetch_or(route.has_overlap(), Relaxed);
        let methods = if route.methods.is_empty() { [Method::Nearest].into() } else { route.methods.clone() };
        regridder.methods.lock().entry(reported.to_owned()).or_default().extend(methods);

        let (order, others) = (values::order(old, located), values::other_dims(old, located));
        let planes = Vec::from_iter(others.iter().map(|dim| dim.len));
        let mut variable = Variable {
            dims: others.into_iter().cloned().chain(self.plane_dims(old, located)).collect(),
            ..old.clone()
        };
        conventions::edit(&mut variable, |attributes| {
            attributes.clone_from(&stacked.attributes);
            roles::drop_references(attributes, |name| is_gone(gone, split(path).0, name));
        });
        let target = &regridder.target;
        let auxiliary = if old.role == Role::Coordinate { &[][..] } else { &target.auxiliary };
        regridded::refer_to_grid(&mut variable, target.mapping.as_deref(), auxiliary, target.skew());
        route.statistic.iter().for_each(|statistic| regridded::add_area_statistic(&mut variable, statistic));
        let mut moved = Vec::new();
        if route.coding.absence == Absence::Mask {
            let band = variable.dims[..planes.len()].iter().position(is_band).filter(|_| !stacked.has_band_masks);
            let own = dataset.mask(path).map_or("mask", |(name, _)| name);
            let is_free = map_count == 1 && dataset.resolve(path, own).is_none_or(|taken| gone.contains(&taken));
            let name = if is_free { split(own).1.to_owned() } else { format!("{}_mask", split(path).1) };
            let mut mask = Variable { subject: format!("the mask of {}", old.subject).into(), ..variable.clone() };
            band.into_iter().for_each(|band| drop(mask.dims.remove(band)));
            let source = route.source(&mut self.warps, planes.clone(), Some(band))?;
            self.load(&mut mask, source, CfEncoding::plain(DType::UInt8, None), Scalar::from_bits(DType::UInt8, 0))?;
            masks::make_mask(&mut mask);
            moved.push((VariablePath::Member(join(split(path).0, &name)), mask));
        }
        let source = route.source(&mut self.warps, planes, None)?;
        self.load(&mut variable, source, route.coding.cf.clone(), route.coding.stored_gap)?;
        if let Some((mask, _)) = moved.first() {
            masks::link_mask(&mut variable, split(mask).1);
        }
        if route.coding.is_physical {
            variable.record_unpacking(&stacked.encodings, regridder.flags.floats.is_some() || regridder.flags.unpacks);
        }
        self.warn_of_type(old, &route, stacked)?;
        // The other axes keep their places, and the rows come before the columns.
        let mut places = order;
        places[variable.dims.len() - 2..].sort_unstable();
        let back = Vec::from_iter((0..places.len()).filter_map(|axis| places.iter().position(|own| *own == axis)));
        variable.node = self.context.graph.transpose(&variable.node, &back)?;
        variable.dims = back.iter().map(|&axis| variable.dims[axis].clone()).collect();
        variable.encoding = Arc::new(reshaped(&variable.encoding, &variable.dims));
        moved.push((path.clone(), variable));
        Ok(moved.into_iter().map(|(path, variable)| (path, Arc::new(variable))).collect())
    }

    fn warn_of_type(&mut self, old: &Variable, route: &Route, stacked: &Stacked) -> Result<()> {
        let (from, to, flags) = (old.numeric()?.dtype, route.coding.cf.dtype, &self.regridder.flags);
        if from != to
            && flags.floats.is_none()
            && !flags.unpacks
            && !(flags.casts_to_integers && flags.strict_flag.is_some())
            && flags.nodata.is_none()
            && !route.methods.contains(&Method::Sum)
        {
            let (subject, marker) = (&old.subject, route.coding.stored_gap);
            self.context.warn(match stacked.encodings.len() {
                1 if !from.has_nan() => format!("{subject} has no marker for pixels that no input may cover, so it becomes {to}, with {marker} there; --in-nodata V keeps {from}"),
                1 => format!("{subject} is resampled as {to}"),
                _ => format!("{subject} and the other inputs differ in type, packing or markers, so they are merged as {to}"),
            });
        }
        Ok(())
    }

    /// The new rows and columns. Their chunks are the input's tiles, or whole planes where it has those.
    fn plane_dims(&self, old: &Variable, located: &Located) -> [Dimension; 2] {
        let (own, new) = (located.dims(old), &self.regridder.target.dims);
        let planes = region::product(values::other_dims(old, located).iter().map(|dim| dim.chunk.min(dim.len)));
        let is_tiled = own.iter().all(|dim| dim.chunk < dim.len && dim.chunk >= LEAST_TILE_SIDE);
        let side = CHUNK_SIDE.min(1 << (CHUNK_ELEMENTS / planes).isqrt().max(LEAST_TILE_SIDE).ilog2());
        let is_whole = region::product([planes, new[0].len, new[1].len]) <= CHUNK_ELEMENTS;
        [1, 0].map(|axis| {
            let len = new[axis].len;
            let chunk = if is_tiled {
                own[axis].chunk
            } else if is_whole {
                len
            } else {
                side
            }
            .min(len);
            let chunks = if is_tiled { own[axis].object / own[axis].chunk } else { 1 };
            let (object, pyramid) = (chunk * chunks.clamp(1, len.div_ceil(chunk)), own[axis].pyramid.unscaled());
            Dimension { chunk, object, pyramid, ..new[axis].clone() }
        })
    }

    /// Makes a variable load from `source`, whose values have the encoding `cf`, and are `gap` where it has none.
    fn load(
        &mut self,
        variable: &mut Variable,
        (source, wanted): (Regridded, u64),
        cf: CfEncoding,
        gap: Scalar,
    ) -> Result<()> {
        let (mut meta, old) = (reshaped(&variable.encoding, &variable.dims), variable.numeric()?);
        let is_kept = meta.element.dtype() == Some(cf.dtype)
            && (old.scale, old.offset) == (cf.scale, cf.offset)
            && old.validity.markers == cf.validity.markers
            && old.limits() == cf.limits();
        let (dtype, marker) = (cf.dtype, cf.markers().first().copied());
        let mut cf = cf;
        if !is_kept {
            retype(variable, &mut meta, dtype, None, marker)?;
            // What lay outside the valid range is marked now.
            cf.validity.range = Default::default();
        }
        variable.has_new_markers |= marker.is_some();
        (meta.fill, variable.cf) = (
            Some(gap.bytes().to_vec()).filter(|_| marker.is_some() || meta.fill.is_some() || dtype.has_nan()),
            Some(cf),
        );
        conventions::encode_variable(variable);
        variable.encoding = Arc::new(meta);
        let (number, origins) = (self.context.sources.len(), self.origins.clone());
        let location = self.first.dataset.location.join(&format!("#{number}"));
        variable.node = Node::load(Source::Input(number), dtype, &variable.shape());
        self.context.sources.push(Arc::new(source.described(location, variable.encoding.clone(), origins)));
        self.wanted.push(wanted);
        Ok(())
    }
}

/// Takes out all that lies on an old grid or describes one. Returns the paths that will not come back.
pub(in crate::ops) fn drop_old_grid(
    context: &mut Context,
    first: &OpenInput,
    dataset: &mut Dataset,
    differing: &HashSet<VariablePath>,
) -> HashSet<VariablePath> {
    let mut gone = differing.clone();
    let masks = HashSet::<_>::from_iter(first.maps.keys().filter_map(|path| first.dataset.mask_path(path)));
    let placing = HashSet::<_>::from_iter(first.maps.values().flatten().flat_map(|located| &located.coordinates));
    for (path, variable) in &first.dataset.variables {
        let is_describing =
            matches!(variable.role, Role::Coordinate | Role::Bounds | Role::Structure) || placing.contains(path);
        let fault = match first.maps.get(path) {
            _ if masks.contains(path) || mappings::is_mapping(&first.dataset, path) => None,
            Some(Ok(_)) if variable.cf.is_some() => {
                dataset.variables.shift_remove(path);
                continue;
            }
            Some(Err(error)) => Some(error.clone()),
            _ if !is_on_grid(first, path, variable) => continue,
            None if is_describing || lon_or_lat(path, variable).is_some() => None,
            _ => {
                let why = "it is not a map of numbers, and so has no values on the new grid; leave it out with --drop";
                Some(Error::usage(format!("{why} {}", split(path).1)).at(&variable.subject))
            }
        };
        let is_of_dimension = variable.dimension_names().eq([split(path).1]) || variable.role != Role::Coordinate;
        if fault.is_none()
            && !is_of_dimension
            && !placing.contains(path)
            && !variable.dims.is_empty()
            && lon_or_lat(path, variable).is_none()
        {
            context.warn(format!("the coordinate {path:?} labels the old grid, so it is left out"));
        }
        dataset.unreadable.extend(fault.map(|error| (path.clone(), error)));
        gone.insert(path.clone());
    }
    dataset.variables.retain(|path, _| !gone.contains(path));
    for (path, variable) in &mut dataset.variables {
        roles::drop_links(variable, |name| is_gone(&gone, split(path).0, name));
    }
    let folders = HashSet::<&str>::from_iter(first.maps.keys().flat_map(|path| ancestors(split(path).0)));
    for (folder, group) in dataset.groups.iter_mut().filter(|(folder, _)| folders.contains(folder.as_str())) {
        let attributes = &mut Arc::make_mut(group).attributes;
        regridded::forget_grid(attributes);
        roles::drop_references(attributes, |name| is_gone(&gone, folder, name));
    }
    gone
}

pub(in crate::ops) fn is_gone(gone: &HashSet<VariablePath>, folder: &str, name: &str) -> bool {
    candidates(folder, name).any(|path| gone.contains(&path))
}
