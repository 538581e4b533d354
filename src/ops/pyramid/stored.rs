//! The levels of a store that grows, and how each is made from the one above it.

use std::sync::Arc;

use indexmap::IndexMap;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Downsample;

use super::recipe::{LevelRecipe, Method, method_for, method_name};
use super::{Levels, Pyramid, has_images, is_new_overview, map};
use crate::conventions::{multiscales, ome};
use crate::dataset::{Dataset, Dimension, Role, Variable, VariablePath};
use crate::expr::Graph;
use crate::ops::Context;
use crate::ops::concat::is_same;
use crate::store::{join, relative};
use crate::zarr::Group;

/// What kind of pyramid a store is, and its number of levels.
#[derive(Clone, Copy)]
pub(crate) struct StoredPyramid {
    pub(super) is_image: bool,
    pub(super) levels: usize,
    /// True if its levels have the paths that new ones get.
    has_usual_paths: bool,
}

/// The paths of one image's levels or of one map's, from the full one down, and the method that their group records.
struct Chain {
    paths: Vec<String>,
    method: Option<String>,
}

/// The pyramids of a dataset, by the paths of their groups.
fn chains(dataset: &Dataset) -> IndexMap<&str, Chain> {
    let chain = |group: &Group| match &multiscales::levels(&group.attributes)[..] {
        [] => Some(Chain { paths: ome::level_paths(group).ok()?, method: ome::downsampling_method(&group.attributes) }),
        levels => Some(Chain {
            paths: levels.iter().map(|level| join(&group.path, level.asset)).collect(),
            method: multiscales::method(&group.attributes),
        }),
    };
    let groups = dataset.groups.values().filter(|_| !dataset.is_array());
    groups.filter_map(|group| Some((group.path.as_str(), chain(group)?))).collect()
}

fn has_usual_paths(dataset: &Dataset) -> bool {
    chains(dataset).iter().all(|(group, chain)| chain.paths.first().is_none_or(|full| *full == join(group, "0")))
}

fn known_method(name: &str) -> Option<Downsample> {
    let all = [Downsample::Mean, Downsample::Nearest, Downsample::Mode, Downsample::Min, Downsample::Max];
    all.into_iter().find(|&own| method_name(own) == if name == "average" { "mean" } else { name })
}

impl StoredPyramid {
    /// The store's arrays along `dimension` that are made from others, each with that other, and after it.
    pub fn derived(store: &Dataset, dimension: Option<&str>) -> IndexMap<VariablePath, VariablePath> {
        let chains = chains(store);
        let members = chains.values().flat_map(|chain| chain.members(store, dimension));
        members.map(|(path, above)| (path.clone(), above)).collect()
    }

    /// Whether a result's images have to be made again to get the store's paths.
    pub(super) fn renames(self, result: &Dataset) -> bool {
        self.is_image && self.has_usual_paths && !has_usual_paths(result)
    }

    /// `None` if the store is neither a pyramid nor an image. Fails if the flags ask for other levels than it has.
    pub fn of(store: &Dataset, flags: Pyramid) -> Result<Option<Self>> {
        let levels = chains(store).first().map(|(_, chain)| chain.paths.len());
        let own = match (flags.levels, levels) {
            (Some(Levels::Count(asked)), Some(own)) if asked != own => format!("has {own} levels"),
            (Some(_), None) => "is no pyramid".to_owned(),
            _ => {
                return Ok(levels.map(|levels| Self {
                    is_image: has_images(store),
                    levels,
                    has_usual_paths: has_usual_paths(store),
                }));
            }
        };
        Err(Error::usage(format!(
            "{} {own}, which --pyramid contradicts; leave it out, or convert the store first",
            store.location
        )))
    }
}

/// One array of a lower level.
pub(crate) struct LowerLevel {
    pub path: VariablePath,
    pub above: VariablePath,
    /// The mask of the array above.
    pub mask: Option<VariablePath>,
    pub factors: Vec<u64>,
    method: Method,
}

impl LowerLevel {
    /// Makes `level` the downsampled values of `above`, which `mask` may hide.
    pub fn make(
        &self,
        context: &mut Context,
        level: &mut Variable,
        above: &Variable,
        mask: Option<Variable>,
    ) -> Result<()> {
        context.methods.insert(self.path.to_string(), self.method.name());
        let mut recipe = LevelRecipe::new(self.factors.clone(), self.method)?;
        recipe.mask = mask;
        recipe.apply_to(&mut context.graph, level, above)
    }
}

/// The arrays of a store that are made from those above them, each after that one.
#[derive(Default)]
pub(crate) struct LowerLevels(IndexMap<VariablePath, LowerLevel>);

impl LowerLevels {
    /// The store's lower levels along `dimension` that the result does not bring with it, made in the same way. The result
    /// loses its own, and gets those arrays of the lower levels that only repeat the full one's.
    pub fn of(
        graph: &Graph,
        store: &Dataset,
        result: &mut Dataset,
        dimension: Option<&str>,
        flags: Pyramid,
    ) -> Result<Self> {
        result.variables.retain(|_, variable| !is_new_overview(graph, variable));
        let (own, mut levels) = (result.clone(), Self::default());
        let own_chains = chains(&own);
        for (group, chain) in chains(store) {
            let members = Vec::from_iter(chain.members(store, dimension));
            let is_halved = |(path, _): &(&VariablePath, _)| {
                store.variables[*path].dims.iter().any(|dim| dim.name.as_deref() == dimension && dim.block_len() > 1)
            };
            let is_alike =
                own_chains.get(group).is_some_and(|own| own.paths == chain.paths && own.method == chain.method);
            let is_brought = |(path, above): &(&VariablePath, VariablePath)| {
                own.variables.contains_key(*path) || !own.variables.contains_key(above)
            };
            if is_alike && members.iter().all(is_brought) && !members.iter().any(is_halved) {
                continue;
            }
            let lower = own_chains.get(group).into_iter().flat_map(|own| own.paths.iter().skip(1));
            lower.for_each(|level| result.variables.retain(|path, _| relative(path, level).is_none()));
            let asked = chain.asked(store, flags.method)?;
            for (path, above) in members {
                let (old, model) = (&store.variables[path], &store.variables[&above]);
                let factors = factors(old, model, dimension)?;
                match result.variables.get(&above).cloned() {
                    Some(same) if factors.iter().all(|&factor| factor == 1) && (old.cf.is_none() || !old.is_data()) => {
                        result.variables.insert(path.clone(), same);
                    }
                    _ if old.cf.is_none() => {}
                    _ => {
                        let (mask, method) = (store.mask_path(&above), chain.method_of(store, &above, asked));
                        levels.0.insert(path.clone(), LowerLevel { path: path.clone(), above, mask, factors, method });
                    }
                }
            }
        }
        // A level reads the mask above it, which is made in the same round.
        levels.0.sort_by_cached_key(|path, _| {
            crate::region::product(store.variables[path].dims.iter().map(|dim| dim.block_len()))
        });
        Ok(levels)
    }

    pub fn has(&self, path: &VariablePath) -> bool {
        self.0.contains_key(path)
    }

    pub fn iter(&self) -> impl Iterator<Item = &LowerLevel> {
        self.0.values()
    }
}

/// The extents of the block of `above` that each element of `level` stands for.
fn factors(level: &Variable, above: &Variable, dimension: Option<&str>) -> Result<Vec<u64>> {
    let factor = |(own, theirs): (&Dimension, &Dimension)| {
        let by_spacing =
            own.axis.spacing.as_ref().zip(theirs.axis.spacing.as_ref()).map(|(own, theirs)| own.step / theirs.step);
        let factor = by_spacing.unwrap_or(own.block_len() as f64 / theirs.block_len() as f64).round().max(1.0) as u64;
        let fits = (theirs.len / factor..=theirs.len.div_ceil(factor)).contains(&own.len);
        (fits || own.name.as_deref() == dimension).then_some(factor)
    };
    let is_encoded_alike = level.cf.as_ref().zip(above.cf.as_ref()).is_none_or(|(own, theirs)| is_same(own, theirs));
    let factors = level.dims.iter().zip(&above.dims).map(factor).collect::<Option<_>>();
    factors.filter(|_| is_encoded_alike && level.dims.len() == above.dims.len()).ok_or_else(|| {
        let why = format!("{} is not made of whole blocks of {} in one encoding", level.subject, above.subject);
        Error::data(format!("{why}, so it cannot be kept in step; convert the store with --pyramid first"))
    })
}

impl Chain {
    /// The arrays of the lower levels that have `dimension`, each with the array above it.
    fn members<'a>(
        &self,
        store: &'a Dataset,
        dimension: Option<&str>,
    ) -> impl Iterator<Item = (&'a VariablePath, VariablePath)> {
        self.paths.windows(2).flat_map(move |pair| {
            let grown =
                store.members().filter(move |(_, own)| own.dimension_names().any(|name| Some(name) == dimension));
            grown.filter_map(|(path, _)| {
                let above = VariablePath::Member(join(&pair[0], relative(path, &pair[1])?));
                store.variables.contains_key(&above).then_some((path, above))
            })
        })
    }

    fn full_data<'a>(&self, store: &'a Dataset) -> impl Iterator<Item = (&'a VariablePath, &'a Arc<Variable>)> {
        store.members().filter(|(path, own)| own.role == Role::Data && relative(path, &self.paths[0]).is_some())
    }

    /// The `--downsample` that made the store, if it was not the default.
    fn asked(&self, store: &Dataset, flag: Option<Downsample>) -> Result<Option<Downsample>> {
        let methods =
            |asked| Vec::from_iter(self.full_data(store).map(|(path, _)| self.method_of(store, path, asked).name()));
        let (recorded, location) = (self.method.as_deref().and_then(known_method), &store.location);
        let gives = |asked, recorded| methods(asked).iter().all(|name| *name == method_name(recorded));
        // Under a negative scale the greatest stored value is the least, and the group records what was done to those.
        let candidates = [recorded, Some(Downsample::Min), Some(Downsample::Max)];
        match (flag, recorded) {
            (None, Some(own)) => Ok(candidates.into_iter().find(|&asked| gives(asked, own)).unwrap_or(recorded)),
            (Some(_), Some(own)) if !gives(flag, own) => Err(Error::usage(format!(
                "the levels of {location} are made by {}, which --downsample contradicts; leave it out",
                method_name(own)
            ))),
            (Some(_), _) => Ok(flag),
            // A map records no method where the defaults differ between its variables.
            (None, None) if self.paths.len() < 2 || methods(None).is_empty() => Ok(None),
            (None, None) if self.method.is_none() && methods(None).windows(2).any(|pair| pair[0] != pair[1]) => {
                Ok(None)
            }
            (None, None) => {
                let own =
                    self.method.as_ref().map_or("does not say how".to_owned(), |name| format!("says {name:?} of how"));
                let why = format!("{location} {own} its lower levels are made");
                Err(Error::usage(format!("{why}; say how to make the new ones, as with --downsample mean")))
            }
        }
    }

    fn method_of(&self, store: &Dataset, path: &VariablePath, asked: Option<Downsample>) -> Method {
        let variable = &store.variables[path];
        match &variable.pyramid {
            Some(level) => method_for(variable, asked, level.is_label || !variable.is_data()).into(),
            None => map::method_of(store, path, asked),
        }
    }
}
