//! `--sel`: works out which positions labels stand for in each variable.

mod criterion;
mod degrees;
mod find;
mod longitude;
mod reorder;
mod subscript;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use roaring::RoaringTreemap;
use zarr_convert_kernels::error::{Error, Result};

use self::criterion::Criterion;
use self::find::{Found, Miss, Searched};
use self::reorder::Listed;
pub(crate) use self::reorder::indexed;
pub(crate) use self::subscript::{check_uncut, find_subscript, labelling_along};
use crate::dataset::{ARRAY, Dataset, Dimension};
use crate::expr::Pick;
use crate::ops::coordinates::labels::is_rows_of_characters;
use crate::ops::{CommandLine, Context, check_dimensions};
use crate::store::{ancestors, split};
use crate::time::dates::TimePart;

#[derive(Clone)]
pub(crate) struct ByLabel {
    criteria: Vec<Criterion>,
    takes_nearest: bool,
    command: CommandLine,
}

/// A criterion, with what its name stands for in the inputs.
pub(crate) struct ResolvedCriterion<'a> {
    criterion: &'a Criterion,
    pub dimension: String,
    /// The coordinate that has the labels, if it is not the dimension's own.
    coordinate: Option<&'a str>,
    part: Option<TimePart>,
}

/// The positions found, keyed by the dataset's index, a folder in it, and the dimension's length.
type ByFolder<'a> = HashMap<(usize, &'a str, u64), Arc<Found>>;

impl ByLabel {
    pub fn parse(texts: &[String], takes_nearest: bool, command: CommandLine) -> Result<Self> {
        let criteria = texts.iter().map(|text| criterion::parse(text)).collect::<Result<Vec<_>>>();
        Ok(Self { criteria: criteria.map_err(|error| error.at("--sel"))?.concat(), takes_nearest, command })
    }

    pub(crate) fn targets(&self, inputs: &[Dataset]) -> Result<Vec<ResolvedCriterion<'_>>> {
        let variables = || inputs.iter().flat_map(|input| &input.variables);
        let dimensions = HashSet::<&str>::from_iter(variables().flat_map(|(_, variable)| variable.dimension_names()));
        let mut targets = Vec::new();
        for criterion in &self.criteria {
            let whole = criterion.name.as_str();
            let with_part =
                whole.rsplit_once('.').and_then(|(name, part)| Some((name, Some(TimePart::from_name(part)?))));
            let (name, part) = with_part.filter(|_| !dimensions.contains(whole)).unwrap_or((whole, None));
            let mut target = ResolvedCriterion { criterion, dimension: name.to_owned(), coordinate: None, part };
            let named = variables().find(|(path, _)| split(path).1 == name).map(|(_, variable)| variable);
            match named.map(|named| if is_rows_of_characters(named) { &named.dims[..1] } else { &named.dims[..] }) {
                _ if dimensions.contains(name) => {}
                Some([Dimension { name: Some(along), .. }]) => {
                    (target.dimension, target.coordinate) = (along.clone(), Some(name))
                }
                Some(dims) => {
                    let why = format!("{name:?} has {} dimensions, and labels are found along one", dims.len());
                    return Err(self.explain(criterion, Miss::new(why), &inputs[0]));
                }
                None if name.rsplit_once('.').is_some_and(|(name, _)| dimensions.contains(name)) => {
                    let why = format!("the parts of a time are {}", TimePart::NAMED.map(|(name, _)| name).join(", "));
                    return Err(self.explain(criterion, Miss::new(why), &inputs[0]));
                }
                None => {
                    let hint = if dimensions.is_empty() { "; --select takes positions" } else { "" };
                    let add_hint = |why: &str| format!("{why}{hint}\n{}", CommandLine::info(&inputs[0].location));
                    check_dimensions("--sel", [name], &Vec::from_iter(inputs))
                        .map_err(|error| error.reword(add_hint))?;
                }
            }
            targets.push(target);
        }
        Ok(targets)
    }

    fn explain(&self, criterion: &Criterion, Miss { why, instead }: Miss, dataset: &Dataset) -> Error {
        let command = match instead {
            Some(labels) => self.command.with(&criterion.typed, &format!("{}={labels}", criterion.name)),
            None => CommandLine::info(&dataset.location),
        };
        Error::usage(format!("--sel {}: {why}\n{command}", criterion.typed))
    }

    /// Looks for the labels once in each folder. A scaled dimension follows the one that it is counted in.
    fn search<'a>(
        &self,
        context: &mut Context,
        target: &ResolvedCriterion,
        datasets: &'a [Dataset],
    ) -> Result<ByFolder<'a>> {
        let (mut found, text) = (ByFolder::new(), &target.criterion.labels);
        for (place, dataset) in datasets.iter().enumerate() {
            for (path, variable) in &dataset.variables {
                let Some(dim) = variable.dims.iter().find(|dim| dim.name.as_ref() == Some(&target.dimension)) else {
                    continue;
                };
                let key = (place, split(path).0, dim.len);
                if found.contains_key(&key) || (dim.is_scaled() && !dataset.is_array()) {
                    continue;
                }
                let auxiliary = target.coordinate.map(|name| Dimension::new(Some(name.to_owned()), dim.len));
                let Some(labelling) =
                    labelling_along(&context.sources, (dataset, path), auxiliary.as_ref().unwrap_or(dim))?
                else {
                    continue;
                };
                context.record_planning_memory(labelling.working_memory);
                let middles = labelling.middles();
                let searched = Searched { labels: &labelling.labels, middles: middles.as_ref() };
                let outcome = match target.part {
                    Some(part) => find::by_part(searched, part, text),
                    None => find::find_typed(searched, text, self.takes_nearest),
                };
                let mut outcome = outcome.map_err(|miss| self.explain(target.criterion, miss, dataset))?;
                // Points such as stations keep their longitudes, and their order.
                if target.coordinate.is_some() && outcome.west.take().is_some() {
                    outcome.positions = RoaringTreemap::from_iter(outcome.positions.positions()).iter().collect();
                }
                found.insert(key, Arc::new(outcome));
            }
        }
        Ok(found)
    }

    /// Narrows `picks` to the labels. `picks` has an entry for each variable of each dataset. Where no slice can take
    /// the labels, the dataset is reordered so that one can.
    pub(crate) fn narrow(
        &self,
        context: &mut Context,
        targets: &[ResolvedCriterion],
        (inputs, datasets): (&[Dataset], &mut [Dataset]),
        picks: &mut [Vec<Vec<Pick>>],
    ) -> Result<()> {
        let is_unnamed =
            |array: &&Arc<crate::dataset::Variable>| !array.dims.is_empty() && array.dimension_names().next().is_none();
        if let Some(array) = datasets.iter().filter_map(|dataset| dataset.variables.get(ARRAY)).find(is_unnamed) {
            return Err(Error::usage("--sel needs names for its dimensions; give them with --dims").at(&array.subject));
        }
        // The chosen positions, keyed by the dataset, the variable and the axis.
        let mut chosen = std::collections::BTreeMap::<(usize, usize, usize), Arc<Found>>::new();
        for target in targets {
            let found = self.search(context, target, datasets)?;
            if found.is_empty() {
                // What is chosen may lack the dimension, and labels that match nothing are a mistake all the same.
                self.search(context, target, inputs)?;
            }
            // An array without labels takes them from the nearest array that has them: in a group above or beside, or
            // another operand.
            let (mut above, mut of_operands) = (ByFolder::new(), HashMap::new());
            let mut in_order = Vec::from_iter(&found);
            in_order.sort_by_key(|(key, _)| **key);
            for (&(place, folder, len), found) in in_order {
                for folder in ancestors(folder) {
                    above.entry((place, folder, len)).or_insert(found.clone());
                }
                of_operands.entry(len).or_insert(found);
            }
            for (place, dataset) in datasets.iter().enumerate() {
                for (number, (path, variable)) in dataset.variables.iter().enumerate() {
                    for (axis, dim) in
                        variable.dims.iter().enumerate().filter(|(_, dim)| dim.name.as_ref() == Some(&target.dimension))
                    {
                        let is_scaled = dim.is_scaled() && !dataset.is_array();
                        let (folder, len) = (split(path).0, if is_scaled { dim.counted().len } else { dim.len });
                        let near = || ancestors(folder).find_map(|folder| above.get(&(place, folder, len)));
                        let own = found.get(&(place, folder, len)).or_else(near).or(of_operands.get(&len).copied());
                        let own = match own {
                            Some(own) if is_scaled => Arc::new(covering(own, dim)),
                            Some(own) => own.clone(),
                            // The dimension is broadcast.
                            None if dim.len == 1 && !found.is_empty() => Arc::new(Found {
                                is_scalar: found.values().all(|found| found.is_scalar),
                                ..Found::of([0])
                            }),
                            None => {
                                let why = format!(
                                    "{} has no coordinate along it; --select takes positions",
                                    variable.subject
                                );
                                return Err(self.explain(target.criterion, Miss::new(why), dataset));
                            }
                        };
                        let by_position = Some(picks[place][number][axis]).filter(|pick| *pick != Pick::all(dim.len));
                        let earlier = chosen
                            .get(&(place, number, axis))
                            .cloned()
                            .or(by_position.map(|pick| Arc::new(positions_of(pick))));
                        let both = earlier.map_or(own.clone(), |earlier| Arc::new(intersection(&earlier, &own)));
                        if both.positions.is_empty() {
                            let why = "the other selections along this dimension leave none of it".to_owned();
                            return Err(self.explain(target.criterion, Miss::new(why), dataset));
                        }
                        chosen.insert((place, number, axis), both);
                    }
                }
            }
        }
        let mut listed = Vec::from_iter(datasets.iter().map(|_| Vec::new()));
        for ((place, number, axis), found) in chosen {
            picks[place][number][axis] = found.as_pick().unwrap_or_else(|| {
                listed[place].push(Listed { place: number, axis, found: found.clone() });
                if found.is_scalar { Pick::At(0) } else { Pick::all(found.positions.len() as u64) }
            });
        }
        for (dataset, listed) in datasets.iter_mut().zip(listed).filter(|(_, listed)| !listed.is_empty()) {
            *dataset = reorder::reorder(context, dataset, &listed)?;
        }
        Ok(())
    }
}

fn positions_of(pick: Pick) -> Found {
    let (map, len) = pick.taken();
    Found {
        positions: (0..len).map(|i| map.at(i)).collect(),
        is_scalar: matches!(pick, Pick::At(_)),
        ..Found::default()
    }
}

/// The positions that both have. They keep the order of `one`, unless `other` crosses the seam.
fn intersection(one: &Found, other: &Found) -> Found {
    let (first, second) = if other.west.is_some() { (other, one) } else { (one, other) };
    let allowed = RoaringTreemap::from_iter(second.positions.positions());
    let positions = first.positions.positions().filter(|&position| allowed.contains(position)).collect();
    Found { positions, is_scalar: one.is_scalar || other.is_scalar, ..first.clone() }
}

/// The positions that cover `found` along a scaled dimension.
fn covering(found: &Found, dim: &Dimension) -> Found {
    let covering = |position: u64| dim.covering(Pick::At(position)).taken().0.start;
    match found.as_pick() {
        Some(pick) => positions_of(dim.covering(pick)),
        None => Found { positions: found.positions.positions().map(covering).collect(), ..found.clone() },
    }
}
