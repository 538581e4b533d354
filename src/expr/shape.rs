//! Dimensions, and how operands' dimensions meet: by position, by name, or by resampling.

mod identity;
mod matching;

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

pub(crate) use self::identity::{AxisDirection, AxisIdentity};
pub(crate) use self::matching::LabelOrder;
pub(super) use self::matching::{check_codes, match_names};
use super::builder::Term;
use super::compile::Compiler;
use super::graph::{Graph, NodeId};
use super::grouping::{self, Grouper, Grouping, TimeGrouper};
use super::lineage::Lineage;
use super::view::{AxisMap, Index, axis_of};

pub(super) const MAX_DIMENSIONS: usize = 32;

/// A node, or a literal, and its shape.
#[derive(Clone, Debug)]
pub(crate) struct Value {
    pub(super) term: Term,
    pub dims: Vec<Dim>,
    pub lineage: Lineage,
    /// True where the value is missing, if it is an integer or a bool. A float has NaN there.
    pub missing: Option<NodeId>,
}

impl Value {
    pub fn new(node: NodeId, dims: Vec<Dim>) -> Self {
        Self { dims, ..Self::scalar(Term::Node(node)) }
    }

    pub fn with_lineage(self, lineage: Lineage) -> Self {
        Self { lineage, ..self }
    }

    pub(super) fn shape(&self) -> Vec<u64> {
        self.dims.iter().map(|dim| dim.len).collect()
    }

    pub(super) fn scalar(term: Term) -> Self {
        Self { term, dims: Vec::new(), lineage: Lineage::default(), missing: None }
    }

    /// The value on `dims`, with each axis `n` replaced by `change[n]`.
    pub(super) fn rearranged(self, graph: &mut Graph, change: &[Index], dims: Vec<Dim>) -> Result<Self> {
        let moves = change.iter().zip(0..).any(|(index, axis)| *index != Index::Along(axis, AxisMap::IDENTITY));
        let (Term::Node(id), true) = (self.term, moves) else { return Ok(Self { dims, ..self }) };
        let term = Term::Node(graph.substitute(id, change)?);
        let missing = self.missing.map(|id| graph.substitute(id, change)).transpose()?;
        Ok(Self { term, dims, missing, ..self })
    }
}

/// What may say where an operand's elements lie along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Locator {
    Crs,
    Coordinate,
    /// A coordinate, a transform that is not rotated, an image's pixel size, or channel names.
    Labels,
    /// A map's transform, or the coordinate that stands in for one.
    Transform,
    /// Longitudes or latitudes of any rank.
    Geolocation,
    /// Any other auxiliary coordinate.
    Auxiliary,
}

impl Locator {
    pub const ALL: [Self; 6] =
        [Self::Crs, Self::Coordinate, Self::Labels, Self::Transform, Self::Geolocation, Self::Auxiliary];
}

/// The axis of an operand that a dimension runs along, and the positions that it takes from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    pub operand: usize,
    pub axis: usize,
    pub map: AxisMap,
}

impl Origin {
    fn after(self, map: AxisMap) -> Option<Self> {
        Some(Self { map: self.map.after(map)?, ..self })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Dim {
    pub len: u64,
    pub name: Option<String>,
    /// The operand axes that the dimension runs along.
    pub origins: Vec<Origin>,
    /// For each [`Locator`], the finest of the operand axes that has it.
    pub references: [Option<Origin>; Locator::ALL.len()],
    pub identity: Option<Arc<AxisIdentity>>,
    /// True if each element is made of two neighbours, and so lies between the points of its operand.
    pub is_between: bool,
    /// True if the dimension runs over bands or channels, which are never resampled.
    pub is_band: bool,
    /// Set if the dimension runs over groups: the grouping, and which of its groups the dimension takes.
    pub grouping: Option<(Arc<Grouping>, AxisMap)>,
}

impl Dim {
    pub fn new(len: u64, name: Option<String>) -> Self {
        Self {
            len,
            name,
            origins: Vec::new(),
            references: Default::default(),
            identity: None,
            is_between: false,
            is_band: false,
            grouping: None,
        }
    }

    pub fn coordinate(&self) -> Option<Origin> {
        self.references[Locator::Coordinate as usize]
    }

    /// The dimension that blocks or periods are made of.
    fn coarsened(&self) -> Option<&Self> {
        let (grouping, _) = self.grouping.as_ref()?;
        let is_coarsening =
            matches!(grouping.grouper, Grouper::Blocks(_) | Grouper::Times(TimeGrouper::Periods { .. }));
        grouping.original.first().filter(|_| is_coarsening)
    }

    pub(super) fn identity(&self) -> Option<&AxisIdentity> {
        self.identity.as_deref().or_else(|| self.coarsened()?.identity())
    }

    /// Whether both have one name, or are one axis under two.
    pub fn is_one_axis_with(&self, other: &Self) -> bool {
        self.name == other.name
            || matches!((self.identity(), other.identity()), (Some(one), Some(other)) if one.may_be(other))
    }

    /// The first position of each block, along the dimension that the blocks are made of.
    fn block_starts(&self) -> Option<Self> {
        let (grouping, map) = self.grouping.as_ref().filter(|(_, map)| map.repeat == 1)?;
        let Grouper::Blocks(block) = grouping.grouper else { return None };
        let starts = AxisMap { step: block as i64, ..AxisMap::IDENTITY }.after(*map)?;
        Some(grouping.original[0].clone().along(starts, self.len))
    }

    /// The origin that has `locator`. Blocks are in the CRS of what they are made of.
    fn reference(&self, locator: Locator) -> Option<Origin> {
        self.references[locator as usize]
            .or_else(|| self.coarsened().filter(|_| locator == Locator::Crs)?.reference(locator))
    }

    /// Whether this dimension runs over the labels of an operand that has `other`, by name, among its dimensions.
    pub(super) fn replaces(&self, other: &Self) -> bool {
        self.grouping
            .iter()
            .flat_map(|(grouping, _)| &grouping.original)
            .any(|dim| dim.name.is_some() && dim.name == other.name)
    }

    /// The `len` positions of this dimension that `map` picks.
    pub(super) fn along(mut self, map: AxisMap, len: u64) -> Self {
        if map != AxisMap::IDENTITY {
            self.origins = self.origins.into_iter().filter_map(|origin| origin.after(map)).collect();
            self.references = self.references.map(|origin| origin?.after(map));
            self.grouping = self.grouping.and_then(|(grouping, own)| Some((grouping, own.after(map)?)));
        }
        Self { len, ..self }
    }
}

/// Two axes that an expression has lined up.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct AxisPair {
    pub len: u64,
    /// The axis whose coordinate the result has. It is at least as fine as `other`.
    pub kept: Origin,
    pub other: Origin,
}

/// The axes along which two operands have met. Both have this locator there, so it should agree.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Alignment {
    pub locator: Locator,
    pub axes: Vec<AxisPair>,
}

impl Alignment {
    /// Gathers the pairs by their locator and their two operands.
    fn of_pairs(mut pairs: Vec<(Locator, AxisPair)>) -> Vec<Self> {
        let key = |(locator, pair): &(Locator, AxisPair)| (*locator as usize, pair.kept.operand, pair.other.operand);
        pairs.reverse();
        pairs.sort_by_key(key);
        let alignment =
            |all: &[(Locator, AxisPair)]| Self { locator: all[0].0, axes: all.iter().map(|(_, pair)| *pair).collect() };
        pairs.chunk_by(|one, next| key(one) == key(next)).map(alignment).collect()
    }
}

pub(super) fn check_size(dims: &[Dim]) -> Result<()> {
    if dims.len() > MAX_DIMENSIONS {
        return Err(Error::usage(format!("the result has {} dimensions; the limit is {MAX_DIMENSIONS}", dims.len())));
    }
    let count = dims.iter().try_fold(1i64, |count, dim| count.checked_mul(dim.len.max(1).try_into().ok()?));
    count.map(drop).ok_or_else(|| Error::usage(format!("the shape {} has more than 2^63 elements", describe(dims))))
}

fn describe(dims: &[Dim]) -> String {
    let one = |dim: &Dim| dim.name.as_ref().map_or(dim.len.to_string(), |name| format!("{name:?}: {}", dim.len));
    format!("({})", dims.iter().map(one).collect::<Vec<_>>().join(", "))
}

/// Whether every dimension has a name of its own.
fn is_named(dims: &[Dim]) -> bool {
    dims.iter().enumerate().all(|(n, dim)| dim.name.is_some() && dims[..n].iter().all(|other| other.name != dim.name))
}

/// Broadcasts the operands to common dimensions, which are returned once, beside the values.
pub(super) fn broadcast(compiler: &mut Compiler, mut values: Vec<Value>) -> Result<(Vec<Value>, Vec<Dim>)> {
    matching::ungroup_climatologies(compiler, &mut values)?;
    let mut values = grouping::ungroup_operands(compiler, values)?;
    match_names(&mut values)?;
    let shapes = |values: &[Value]| values.iter().map(|value| describe(&value.dims)).collect::<Vec<_>>().join(" and ");
    let (rank, places) = if values.iter().all(|value| is_named(&value.dims)) {
        places_by_name(&values).map_err(|why| Error::usage(format!("the shapes {} {why}", shapes(&values))))?
    } else {
        let rank = values.iter().map(|value| value.dims.len()).max().unwrap_or(0);
        (rank, values.iter().map(|value| (rank - value.dims.len()..rank).collect()).collect())
    };
    matching::match_orders(compiler, &mut values, &places)?;
    let mut dims = vec![Dim::new(1, None); rank];
    let placed = || values.iter().zip(&places).flat_map(|(value, places)| value.dims.iter().zip(places));
    for (dim, &place) in placed() {
        let met = &mut dims[place];
        met.len = if met.len == 1 || dim.len == 1 { met.len * dim.len } else { met.len.max(dim.len) };
        met.name = met.name.take().or_else(|| dim.name.clone());
        met.is_band |= dim.is_band;
        met.identity = met.identity.take().or_else(|| dim.identity.clone());
    }
    for (value, places) in values.iter().zip(&places) {
        // With no names and fewer dimensions, only the last two are known to be a plane.
        let is_partial = value.dims.len() < rank && value.dims.iter().all(|dim| dim.name.is_none());
        for (dim, &place) in value.dims.iter().zip(places).filter(|(dim, _)| dim.len != 1) {
            let may_stretch = !dims[place].is_band && (!is_partial || place + 2 >= rank);
            let divides = may_stretch && dim.len > 0 && dims[place].len.is_multiple_of(dim.len);
            if dim.len != dims[place].len && !(divides && compiler.resample) {
                let hint = match (divides, may_stretch) {
                    (true, _) => "; --resample nearest puts them on the finer grid, and --like on any",
                    (_, false) if compiler.resample => {
                        "; --resample stretches no bands, and only the last two dimensions of a smaller operand without names"
                    }
                    _ if dim.identity().is_some_and(|own| {
                        own.is_measured && matches!(own.direction, Some(AxisDirection::X | AxisDirection::Y))
                    }) =>
                    {
                        "; put them on one grid with --like"
                    }
                    _ => "",
                };
                return Err(Error::usage(format!("the shapes {} do not match{hint}", shapes(&values))));
            }
        }
    }
    check_size(&dims)?;
    let mut moved = Vec::new();
    for (mut value, places) in values.into_iter().zip(&places) {
        let (mut change, mut pairs) = (Vec::new(), Vec::new());
        for (dim, &place) in std::mem::take(&mut value.dims).into_iter().zip(places).rev() {
            let met = &mut dims[place];
            let repeat = if dim.len > 1 { met.len / dim.len } else { 1 };
            let map = AxisMap { repeat, ..AxisMap::IDENTITY };
            change.push(Index::Along(axis_of(place, rank), map));
            // A dimension that is broadcast gives the result neither its chunks nor its coordinate.
            if dim.len * repeat == met.len {
                let mut stretched = dim.along(map, met.len);
                if let (Some(mut known), Some(new)) = (met.block_starts(), stretched.block_starts()) {
                    pairs.extend(merge(&mut known, new));
                }
                pairs.extend(merge(met, stretched.clone()));
                met.grouping = grouping::common(met.grouping.take(), stretched.grouping.take(), met.len)?;
            }
        }
        compiler.alignments.extend(Alignment::of_pairs(pairs));
        moved.push(value.rearranged(compiler.builder.graph, &change, Vec::new())?);
    }
    for dim in dims.iter().filter(|dim| dim.grouping.is_some() && dim.reference(Locator::Labels).is_some()) {
        compiler.scope.check_groups(dim)?;
    }
    Ok((moved, dims))
}

/// Adds the origins of `dim` to `met`. Returns the references that this lines up.
fn merge(met: &mut Dim, dim: Dim) -> Vec<(Locator, AxisPair)> {
    let is_neighbour = |new: &Origin| {
        let is_next_to =
            |known: &Origin| known.map.step == new.map.step && known.map.start.abs_diff(new.map.start) == 1;
        met.origins.iter().any(|known| (known.operand, known.axis) == (new.operand, new.axis) && is_next_to(known))
    };
    met.is_between |= dim.is_between || dim.origins.iter().any(is_neighbour);
    let references = Locator::ALL.map(|locator| dim.reference(locator));
    if met.origins.is_empty() {
        met.origins = dim.origins;
    } else {
        for origin in dim.origins {
            if !met.origins.iter().any(|known| (known.operand, known.axis) == (origin.operand, origin.axis)) {
                met.origins.push(origin);
            }
        }
    }
    let pair = |(locator, new): (Locator, Option<Origin>)| {
        let (new, slot) = (new?, &mut met.references[locator as usize]);
        let known = slot.unwrap_or(new);
        let (kept, other) = if new.map.repeat < known.map.repeat { (new, known) } else { (known, new) };
        *slot = Some(kept);
        (kept != other).then_some((locator, AxisPair { len: met.len, kept, other }))
    };
    Locator::ALL.into_iter().zip(references).filter_map(pair).collect()
}

/// The result's rank, and the place in it of each operand's dimensions. An operand that has every
/// name sets the order; otherwise names come in the order in which they are first met.
fn places_by_name(values: &[Value]) -> Result<(usize, Vec<Vec<usize>>), &'static str> {
    let has = |value: &Value, name: &Option<String>| value.dims.iter().any(|dim| &dim.name == name);
    for (n, one) in values.iter().enumerate() {
        for other in &values[..n] {
            let [own, theirs] = [(one, other), (other, one)].map(|(value, other)| {
                Vec::from_iter(value.dims.iter().filter(|dim| !has(other, &dim.name)).map(|dim| dim.len))
            });
            if own == theirs && !own.is_empty() && own.len() == one.dims.len().max(other.dims.len()) {
                return Err(
                    "are equal but share no dimension name; to pair them by position, give one a nameless axis: (a + b[None])[0]",
                );
            }
            // A plane of the same size under other names is far likelier a mask than a factor of an outer product.
            if own.last_chunk::<2>().is_some_and(|plane| theirs.ends_with(plane) && !plane.contains(&1)) {
                return Err(
                    "have a plane of one size under other names; to pair them by position, give one a nameless axis: a + b[None]",
                );
            }
        }
    }
    let all = || values.iter().flat_map(|value| &value.dims);
    let complete = values.iter().find(|value| all().all(|dim| has(value, &dim.name)));
    let mut names: Vec<&Option<String>> = Vec::new();
    for dim in complete.into_iter().flat_map(|value| &value.dims).chain(all()) {
        if !names.contains(&&dim.name) {
            names.push(&dim.name);
        }
    }
    let place = |dim: &Dim| names.iter().position(|name| **name == dim.name).unwrap_or(0);
    Ok((names.len(), values.iter().map(|value| value.dims.iter().map(place).collect()).collect()))
}
