//! One map of all its inputs on the new grid: the method of each input, and the source that resamples and merges them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use rayon::prelude::*;
use zarr_convert_kernels::dtype::Kind;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::resample::Quantiser;

use super::coding::{Absence, Coding, Demands};
use super::locate::lon_or_lat;
use super::mosaic::Stacked;
use super::{Regridder, values};
use crate::conventions::{classes, geo, regridded};
use crate::dataset::{Role, Variable, VariablePath};
use crate::expr::AxisDirection::X;
use crate::expr::{AxisMap, Index, axis_of};
use crate::ops::concat::large::is_same;
use crate::regrid::{Method, PixelBox, PixelGrid, Resampler, Warp, common_lattice, fill_box, pixel_count};
use crate::source::ChunkSource;
use crate::source::regridded::{Layer, Load, Merge, Recipe, Regridded, Values};
use crate::store::split;

/// `mean` is the default where a pixel's side grows by this factor or more.
const GROWTH: f64 = 1.5 - 1e-6;

/// The warps and resamplers of one dataset, which its variables share.
#[derive(Default)]
pub(super) struct Warps {
    warps: HashMap<[u128; 2], Arc<Warp>>,
    resamplers: HashMap<([u128; 2], Method), Arc<Resampler>>,
    /// The bytes of the weights that are used more than once.
    pub repeated_weights: HashMap<([u128; 2], Method), u64>,
}

fn key(warp: &Warp) -> [u128; 2] {
    [warp.source.fingerprint, warp.target.fingerprint]
}

impl Warps {
    fn of<'a>(
        &mut self,
        grids: impl Iterator<Item = &'a Arc<PixelGrid>> + Clone,
        target: &Arc<PixelGrid>,
    ) -> Result<Vec<Arc<Warp>>> {
        let key = |grid: &PixelGrid| [grid.fingerprint, target.fingerprint];
        let new = HashMap::<_, _>::from_iter(
            grids.clone().map(|grid| (key(grid), grid)).filter(|(key, _)| !self.warps.contains_key(key)),
        );
        let warp = |(key, grid): (_, &Arc<PixelGrid>)| Ok((key, Arc::new(Warp::new(grid.clone(), target.clone())?)));
        self.warps.extend(new.into_par_iter().map(warp).collect::<Result<Vec<_>>>()?);
        Ok(grids.map(|grid| self.warps[&key(grid)].clone()).collect())
    }

    fn resampler(&mut self, warp: &Arc<Warp>, method: Method) -> Arc<Resampler> {
        let known = self.resamplers.get(&(key(warp), method)).cloned();
        known.iter().for_each(|resampler| self.repeat(resampler));
        let resampler = known.unwrap_or_else(|| Arc::new(Resampler::new(warp.clone(), method)));
        self.resamplers.insert((key(warp), method), resampler.clone());
        resampler
    }

    fn repeat(&mut self, resampler: &Resampler) {
        self.repeated_weights.insert((key(&resampler.warp), resampler.method), resampler.weight_bytes());
    }
}

/// How one map gets to the new grid.
pub(super) struct Route<'a> {
    regridder: &'a Regridder,
    path: &'a VariablePath,
    stacked: &'a Stacked,
    /// Each input's way to the new grid, or to the lattice that all lie on.
    resamplers: Vec<Arc<Resampler>>,
    /// The way on from that lattice. Its tiles are merged first, so that no seam shows.
    onward: Option<Arc<Resampler>>,
    footprints: Vec<(PixelBox, usize)>,
    merge: Merge,
    pub coding: Arc<Coding>,
    pub methods: BTreeSet<Method>,
    /// What the variable's `cell_methods` gains.
    pub statistic: Option<&'static str>,
}

/// The method for a variable. `is_main` is false for one that only describes other data, as areas do.
fn method(asked: Option<Method>, (path, variable, is_main): (&VariablePath, &Variable, bool), warp: &Warp) -> Method {
    let is_on_earth = warp.source.space.crs.is_some() || geo::is_on_earth(variable);
    let statistic = regridded::area_statistic(variable);
    let stated = [Method::Sum, Method::Min, Method::Max, Method::Mode]
        .into_iter()
        .find(|own| statistic == Some(own.statistic()));
    match asked.filter(|method| is_main || !matches!(method, Method::Sum | Method::Min | Method::Max | Method::Mode)) {
        _ if classes::is_classes(variable) => {
            if asked.is_some_and(|own| own.of_areas().is_some()) {
                Method::Mode
            } else {
                Method::Nearest
            }
        }
        _ if variable.role == Role::CellMeasure && (!is_main || asked.is_none()) => Method::Sum,
        _ if variable.role == Role::Other || lon_or_lat(path, variable) == Some(X) || classes::is_bearing(variable) => {
            Method::Nearest
        }
        Some(asked) if is_main || !classes::may_be_classes(variable) => asked,
        _ if variable.cf.as_ref().is_some_and(|cf| cf.dtype.kind() == Kind::Complex) => Method::Nearest,
        _ if let Some(stated) = stated => stated,
        _ if is_on_earth && classes::may_be_classes(variable) => Method::Nearest,
        _ if warp.scale >= GROWTH && statistic != Some("point") => Method::Mean,
        _ => Method::Bilinear,
    }
}

/// The statistic that a variable's `cell_methods` must gain to stay true under the method that was asked for.
fn new_statistic(asked: Method, variable: &Variable) -> Option<&'static str> {
    let (old, new) = (regridded::area_statistic(variable), asked.statistic());
    // Means and values at points both stand for the field itself, as do values that state nothing.
    let is_field = matches!((old, new), (None | Some("mean"), "mean" | "point"));
    (!is_field && old != Some(new) && !classes::is_classes(variable)).then_some(new)
}

impl<'a> Route<'a> {
    pub fn new(
        regridder: &'a Regridder,
        warps: &mut Warps,
        (path, variable, is_main): (&'a VariablePath, &Variable, bool),
        stacked: &'a Stacked,
    ) -> Result<Self> {
        let (flags, target, grids) =
            (&regridder.flags, &regridder.target.grid, stacked.layers.iter().map(|(_, grid)| grid));
        let direct = warps.of(grids.clone(), target)?;
        if regridded::is_along_grid_axis(split(path).1, variable) && direct.iter().any(|warp| warp.turns_axes()) {
            return Err(Error::usage(
                "it runs along an axis of its grid, and the new grid's axes run otherwise; in a run before this one, turn it east and north or compute a speed from it, or else leave it out with --drop",
            ));
        }
        let lattice = (direct.len() > 1 && !direct.iter().all(|warp| warp.lines_up))
            .then(|| common_lattice(grids.clone().map(|grid| &**grid)));
        let lattice = lattice.flatten().map(Arc::new);
        let (first, last) = match &lattice {
            Some(lattice) => (warps.of(grids, lattice)?, warps.of([lattice].into_iter(), target)?.pop()),
            None => (direct.clone(), None),
        };
        let mut resampler =
            |warp: &Arc<Warp>| warps.resampler(warp, method(flags.method, (path, variable, is_main), warp));
        let (resamplers, onward) = (Vec::from_iter(first.iter().map(&mut resampler)), last.as_ref().map(resampler));
        let methods = BTreeSet::from_iter(
            resamplers.iter().chain(&onward).filter(|own| !own.warp.lines_up).map(|own| own.method),
        );
        let is_code = classes::is_classes(variable) || classes::is_bearing(variable);
        let merge = match flags.merge.filter(|_| direct.len() > 1) {
            Some(Merge::Mean | Merge::Median) if is_code => Merge::First,
            merge => merge.unwrap_or(Merge::First),
        };
        let keeps_total = methods.contains(&Method::Sum);
        if keeps_total && is_main && direct.len() > 1 && onward.is_none() {
            return Err(Error::usage(
                "--resample sum keeps the total of a mosaic only if its inputs' pixels line up; regrid each apart, and add them",
            ));
        }
        if keeps_total && target.axes().is_some_and(|[x, _]| x.overlaps_itself()) {
            let why = "the new grid goes more than once round the Earth, so its sums would count some places twice";
            return Err(Error::usage(format!("{why}; give a --resolution that divides the circle")));
        }
        let covers = |resamplers: &[Arc<Resampler>]| {
            let boxes = Vec::from_iter(resamplers.iter().filter_map(|own| own.warp.covered_box()));
            fill_box(&resamplers[0].warp.target.all(), &boxes)
        };
        let demands = Demands {
            only_picks: methods.iter().all(|own| *own == Method::Nearest)
                && matches!(merge, Merge::First | Merge::Last),
            makes_new_values: methods.iter().any(|own| own.makes_new_values())
                || matches!(merge, Merge::Mean | Merge::Median),
            sums: methods.contains(&Method::Sum),
            has_gaps: regridder.clip.as_ref().is_some_and(|clip| clip.drawing.is_some())
                || !covers(&resamplers)
                || (onward.is_some() && !covers(onward.as_slice())),
        };
        let coding = Arc::new(Coding::choose(flags, variable, stacked, &demands));
        if coding.cf.dtype.kind() == Kind::Complex && !demands.only_picks {
            return Err(Error::usage("complex values take only --resample nearest, and --mosaic first or last"));
        }
        if let Some(flag) =
            flags.strict_flag.filter(|_| demands.makes_new_values && coding.cf.dtype.kind() == Kind::Integer)
        {
            let remedy = if coding.cf.is_packed() { "--unpack" } else { "a --dtype" };
            return Err(Error::usage(format!(
                "its new values would be rounded to the nearest {}, whatever {flag} says; add {remedy}",
                coding.cf.dtype
            )));
        }
        let footprints = match onward {
            Some(_) => direct.iter().map(|warp| (warp.footprint(), 0)).collect(),
            None => resamplers.iter().map(|own| own.footprint.clone()).zip(0..).collect(),
        };
        let is_applied = |asked: &Method| method(Some(*asked), (path, variable, is_main), &direct[0]) == *asked;
        let statistic = flags.method.filter(is_applied).and_then(|asked| new_statistic(asked, variable));
        Ok(Self { statistic, regridder, path, stacked, resamplers, onward, footprints, merge, coding, methods })
    }

    pub fn has_overlap(&self) -> bool {
        self.footprints.iter().any(|(footprint, _)| pixel_count(footprint) > 0)
    }

    fn layer(&self, number: usize, band: Option<usize>) -> Layer {
        let ((place, grid), inputs) = (self.stacked.layers[number].clone(), self.regridder.inputs.clone());
        let (path, coding, encodings) = (self.path.clone(), self.coding.clone(), self.stacked.encodings.clone());
        let open = move || {
            let input = inputs.get(&place)?;
            let is_known = input
                .dataset
                .variables
                .get(&path)
                .and_then(|own| own.cf.as_ref())
                .is_some_and(|cf| encodings.iter().any(|own| is_same(own, cf)));
            match input.maps.get(&path) {
                Some(Ok(located)) if located.grid.fingerprint == grid.fingerprint && is_known => {
                    values::values((&place, &input), (&path, located), &coding, band)
                }
                _ => Err(Error::data("it has changed during the run").at(&input.dataset.location)),
            }
        };
        Layer { resampler: self.resamplers[number].clone(), open: Box::new(open) }
    }

    /// The source of the map, whose other axes have the lengths `planes`, and the bytes of chunks that it would cache.
    /// With `mask` it is that of the map's mask, which leaves out the axis that this names.
    pub fn source(
        &self,
        warps: &mut Warps,
        mut planes: Vec<u64>,
        mask: Option<Option<usize>>,
    ) -> Result<(Regridded, u64)> {
        let (caches, band, mut inputs) = (&self.regridder.caches, mask.flatten(), self.stacked.cost.clone());
        if let Some(band) = band {
            planes.remove(band);
            inputs.chunk.remove(band);
        }
        let quantiser: Option<Quantiser> =
            if mask.is_some() { Some(Coding::mask_quantiser()) } else { self.coding.quantiser() };
        let mut recipe = Recipe {
            target: self.regridder.target.grid.clone(),
            planes,
            layers: (0..self.resamplers.len()).map(|number| self.layer(number, band)).collect(),
            footprints: self.footprints.clone(),
            merge: self.merge,
            gap: self.coding.gap,
            quantiser,
            allows_gaps: self.coding.absence != Absence::Never,
            inputs,
            clip: self.regridder.clip.as_ref().and_then(|clip| clip.drawing.clone()),
        };
        let mut wanted = 0;
        if let Some(onward) = &self.onward {
            let tiles = Recipe {
                target: onward.warp.source.clone(),
                planes: recipe.planes.clone(),
                layers: std::mem::take(&mut recipe.layers),
                footprints: self.resamplers.iter().map(|own| own.footprint.clone()).zip(0..).collect(),
                quantiser: None,
                clip: None,
                allows_gaps: true,
                inputs: recipe.inputs.clone(),
                ..recipe
            };
            let (rank, tiles) = (recipe.planes.len() + 2, Arc::new(Regridded::new(tiles, caches.clone())?));
            (wanted, recipe.inputs) = (tiles.wanted_chunk_bytes(), tiles.input_cost());
            let view = Vec::from_iter((0..rank).map(|axis| Index::Along(axis_of(axis, rank), AxisMap::IDENTITY)));
            // The mosaic's tiles are cached under a name that is the same whenever its inputs are opened again.
            let id = xxhash_rust::xxh3::xxh3_128(
                format!("{:?} {:?} {band:?}", self.stacked.layers[0].0, self.path).as_bytes(),
            ) ^ onward.warp.source.fingerprint;
            let open = move || {
                let load = Load { number: 0, source: tiles.clone() as Arc<dyn ChunkSource>, view: view.clone() };
                Ok(Values { id, loads: vec![load], program: None })
            };
            recipe.layers = vec![Layer { resampler: onward.clone(), open: Box::new(open) }];
        }
        let source = Regridded::new(recipe, caches.clone())?;
        if source.repeats_weights() || self.regridder.dataset_count > 1 || mask.is_some() {
            self.resamplers.iter().chain(&self.onward).for_each(|resampler| warps.repeat(resampler));
        }
        let wanted = wanted + source.wanted_chunk_bytes();
        Ok((source, wanted))
    }
}
