//! `--rescale pLO:pHI`: exact percentiles of each channel, over an image or a whole plate.

use parking_lot::{Mutex, MutexGuard};
use zarr_convert_kernels::dtype::{DType, Kind};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Quantile, RadixSelect};

use super::scale::ESTIMATED_RANGE;
use crate::conventions::omero;
use crate::dataset::Variable;
use crate::expr::derived::Observer;
use crate::expr::{NodeId, Pick, nodes};
use crate::ops::Context;
use crate::zarr::format::Attributes;

const DIGIT_BITS: u32 = 16;

const COUNTED_VALUES: usize = 3 << 15;

enum Search {
    /// For integers of up to 16 bits, as `int32`: how often each value from `i16::MIN` on occurs.
    Counts(Vec<u64>),
    Radix(Box<[RadixSelect; 2]>),
}

impl Search {
    /// A copy with no counts.
    fn fork(&self) -> Self {
        match self {
            Self::Counts(_) => Self::Counts(vec![0; COUNTED_VALUES]),
            Self::Radix(searches) => Self::Radix(Box::new(searches.each_ref().map(RadixSelect::fork))),
        }
    }

    fn add(&mut self, values: &[u8]) {
        match self {
            Self::Radix(searches) => searches.iter_mut().for_each(|search| search.add(std::iter::repeat(0), values)),
            Self::Counts(counts) => {
                for &value in values.as_chunks().0 {
                    counts[(i32::from_le_bytes(value) - i32::from(i16::MIN)) as usize] += 1;
                }
            }
        }
    }

    fn save(&self) -> Vec<u64> {
        let mut saved = Vec::new();
        match self {
            Self::Counts(counts) => saved.extend(counts),
            Self::Radix(searches) => searches.iter().for_each(|search| search.save(&mut saved)),
        }
        saved
    }

    /// `None` if `saved` is not of this kind of search.
    fn merge_saved(&mut self, mut saved: &[u64]) -> Option<()> {
        match self {
            Self::Radix(searches) => searches.iter_mut().try_for_each(|search| search.merge_saved(&mut saved))?,
            Self::Counts(counts) => {
                let pairs = counts.iter_mut().zip(saved.split_off(..COUNTED_VALUES)?);
                pairs.for_each(|(count, other)| *count = count.saturating_add(*other));
            }
        }
        saved.is_empty().then_some(())
    }
}

struct Percentiles {
    fractions: [f64; 2],
    dtype: DType,
    search: Mutex<Search>,
    /// Each worker counts in a fork that it borrows from here.
    forks: Mutex<Vec<Search>>,
}

impl Percentiles {
    fn new(fractions: [f64; 2], own: DType) -> Self {
        let (dtype, search) = if own.kind() <= Kind::Integer && own.bits() <= 16 {
            (DType::Int32, Search::Counts(vec![0; COUNTED_VALUES]))
        } else {
            let dtype = own.promote(DType::Float32);
            let search = |fraction| RadixSelect::new(Quantile::new(fraction, true, 0), dtype, 1, DIGIT_BITS);
            (dtype, Search::Radix(Box::new(fractions.map(search))))
        };
        Self { fractions, dtype, search: search.into(), forks: Mutex::default() }
    }

    /// The search, with the counts of all its forks.
    fn merged(&self) -> MutexGuard<'_, Search> {
        let mut search = self.search.lock();
        for fork in std::mem::take(&mut *self.forks.lock()) {
            search.merge_saved(&fork.save());
        }
        search
    }
}

impl Observer for Percentiles {
    fn observe(&self, values: &[u8]) -> Result<()> {
        let idle = self.forks.lock().pop();
        let mut fork = idle.unwrap_or_else(|| self.search.lock().fork());
        fork.add(values);
        self.forks.lock().push(fork);
        Ok(())
    }

    fn save(&self) -> Vec<u64> {
        self.merged().save()
    }

    fn merge_saved(&self, saved: &[u64]) -> Result<()> {
        self.search.lock().merge_saved(saved).ok_or_else(|| Error::data("these are not the counts of this scan"))
    }

    fn end_round(&self) -> Option<Vec<u64>> {
        let (low, high) = match &mut *self.merged() {
            Search::Radix(searches) => {
                let [low, high] = searches.each_mut().map(|search| {
                    search.end_round();
                    search.results().next().filter(|_| search.is_done())
                });
                (low?, high?)
            }
            Search::Counts(counts) => {
                let up_to = Vec::from_iter(counts.iter().scan(0, |sum, count| {
                    *sum += count;
                    Some(*sum)
                }));
                let value =
                    |rank: f64| up_to.partition_point(|&count| count <= rank as u64) as f64 + f64::from(i16::MIN);
                let [low, high] = self.fractions.map(|fraction| match up_to[COUNTED_VALUES - 1].checked_sub(1) {
                    Some(last) => {
                        let place = last as f64 * fraction;
                        value(place.floor()) + (value(place.ceil()) - value(place.floor())) * place.fract()
                    }
                    None => f64::NAN,
                });
                (low, high)
            }
        };
        Some(vec![low.to_bits(), high.to_bits()])
    }
}

/// What the images of a plate need in order to share their percentiles.
#[derive(Clone, Copy)]
pub(super) struct OfPlate<'a> {
    /// The attributes of the variable's image, which name its channels.
    pub image: &'a Attributes,
    pub has_one_type: bool,
}

/// The percentiles of the finite values of `node` at each position of `channel_axis`, together with those of the other
/// variables with this key. Until they are known, this asks for scans and gives estimates.
pub(super) fn ranges(
    context: &mut Context,
    variable: &Variable,
    node: NodeId,
    (key, channel_axis): (&str, Option<usize>),
    plate: Option<OfPlate>,
    fractions: [f64; 2],
) -> Result<Vec<(f64, f64)>> {
    let (Context { graph, scans, .. }, mut ranges) = (context, Vec::new());
    let is_counted = !variable.is_overview() || key.starts_with(ARRAY_KEY);
    let names = plate.map(|plate| omero::channel_keys(plate.image)).unwrap_or_default();
    let dtype = if plate.is_none_or(|plate| plate.has_one_type) { graph.dtype(node) } else { DType::Float64 };
    for channel in 0..channel_axis.map_or(1, |axis| variable.dims[axis].len) {
        let name = names.get(channel as usize).cloned().unwrap_or(channel.to_string());
        let key = format!("percentiles {name} {key}");
        if let Some(&[low, high]) = scans.answer(&key) {
            ranges.push((f64::from_bits(low), f64::from_bits(high)));
            continue;
        }
        ranges.push(ESTIMATED_RANGE);
        if !is_counted {
            continue;
        }
        let new = || Percentiles::new(fractions, dtype);
        let percentiles = scans.observer(&key, new);
        if !percentiles.dtype.holds(graph.dtype(node)) && percentiles.dtype != DType::Float64
            || (percentiles.dtype == DType::Int32 && graph.dtype(node).bits() > 16)
        {
            return Err(Error::usage("--rescale by percentiles needs images of one type").at(&variable.subject));
        }
        let (mut picks, mut shape) = (variable.all(), variable.shape());
        if let Some(axis) = channel_axis {
            picks[axis] = Pick::At(channel);
            shape.remove(axis);
        }
        let values = nodes::finite(graph, node)?;
        let values = graph.convert(values, percentiles.dtype);
        let own = graph.take(&graph.node(values).clone(), &picks)?;
        let own = graph.add(own);
        scans.ask_to_observe(graph, (key, variable.subject.clone()), (own, &shape), new);
    }
    Ok(ranges)
}

/// The prefix of the key of a variable that is rescaled by itself, and not as part of an image.
pub(super) const ARRAY_KEY: &str = "array ";
