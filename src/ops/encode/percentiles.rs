//! `--rescale pLO:pHI`: exact percentiles of each channel, over an image or a whole plate.

use parking_lot::Mutex;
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

enum Search {
    /// For integers of up to 16 bits, as `int32`: how often each value from `i16::MIN` on occurs. Each worker counts in
    /// a table that it borrows from this pool.
    Counts(Mutex<Vec<Vec<u64>>>),
    Radix(Box<[Mutex<RadixSelect>; 2]>),
}

const COUNTED_VALUES: usize = 3 << 15;

struct Percentiles {
    fractions: [f64; 2],
    dtype: DType,
    search: Search,
}

impl Percentiles {
    fn new(fractions: [f64; 2], own: DType) -> Self {
        let (dtype, search) = if own.kind() <= Kind::Integer && own.bits() <= 16 {
            (DType::Int32, Search::Counts(Mutex::default()))
        } else {
            let dtype = own.promote(DType::Float32);
            let search =
                |fraction| Mutex::new(RadixSelect::new(Quantile::new(fraction, true, 0), dtype, 1, DIGIT_BITS));
            (dtype, Search::Radix(Box::new(fractions.map(search))))
        };
        Self { fractions, dtype, search }
    }
}

impl Observer for Percentiles {
    fn observe(&self, values: &[u8]) -> Result<()> {
        match &self.search {
            Search::Radix(searches) => {
                searches.iter().for_each(|search| search.lock().add(std::iter::repeat(0), values))
            }
            Search::Counts(tables) => {
                let spare = tables.lock().pop();
                let mut counts = spare.unwrap_or_else(|| vec![0; COUNTED_VALUES]);
                for &value in values.as_chunks().0 {
                    counts[(i32::from_le_bytes(value) - i32::from(i16::MIN)) as usize] += 1;
                }
                tables.lock().push(counts);
            }
        }
        Ok(())
    }

    fn end_round(&self) -> Option<Vec<u64>> {
        let (low, high) = match &self.search {
            Search::Radix(searches) => {
                let [low, high] = searches.each_ref().map(|search| {
                    let mut search = search.lock();
                    search.end_round();
                    search.results().next().filter(|_| search.is_done())
                });
                (low?, high?)
            }
            Search::Counts(tables) => {
                let tables = std::mem::take(&mut *tables.lock());
                let up_to = Vec::from_iter((0..COUNTED_VALUES).scan(0, |sum, place| {
                    *sum += tables.iter().map(|counts| counts[place]).sum::<u64>();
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
