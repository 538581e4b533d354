//! Exact quantiles or modes of many groups whose members come in any order. The first round counts each group. Later rounds
//! gather as many groups as there is room for, and select in place. A group that would take more room than the
//! histograms of a radix selection gets those, or for a mode a count of each distinct value.

use bytemuck::Pod;

use super::SKIPPED;
use super::extreme::{KeyOrder, OfFloats};
use super::mode::{Mode, ModeCounts};
use super::quantile::{Quantile, select_among};
use super::radix::RadixSelect;
use crate::dtype::DType;
use crate::error::Result;
use crate::kernel::Buffer;
use crate::kernel::element::{Real, all_items};

/// The places of a group that has its result, and of one that waits for a later round.
const DONE: u32 = SKIPPED - 1;
const WAITING: u32 = SKIPPED;
/// The room of one search, which keeps every other place below `DONE`.
const MOST_ROOM: u64 = 1 << 33;
/// Every value of a byte can be counted in this room, however small a search's share is.
const LEAST_COUNTS_ROOM: u64 = 1 << 15;

/// An element: its group, and its position among the values that come with it.
#[derive(Clone, Copy)]
pub struct Member {
    group: u32,
    position: u32,
}

/// Deals elements out to `shards`, whose number is a power of two. Group `g` is group `g / n` of shard `g % n`.
pub fn deal(groups: &[u32], shards: &mut [Vec<Member>]) {
    shards.iter_mut().for_each(Vec::clear);
    let (mask, bits) = (shards.len() - 1, shards.len().ilog2());
    for (position, &group) in groups.iter().enumerate() {
        if group != SKIPPED {
            shards[group as usize & mask].push(Member { group: group >> bits, position: position as u32 });
        }
    }
}

/// What is made of each group's members.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Selection {
    Quantile(Quantile),
    Mode(Mode),
}

enum Round {
    Counting,
    Gathering,
    Radix(RadixSelect),
    Distinct(ModeCounts),
    Done,
}

pub struct GroupedSelect {
    selection: Selection,
    dtype: DType,
    /// Each group's number of members, and then the bits of its result.
    sizes: Vec<u64>,
    /// For each group in this round: where its next key goes, or its number among the large groups.
    places: Vec<u32>,
    keys: Buffer,
    round: Round,
    room: u64,
    /// The most members of a group that is gathered.
    most_gathered: u64,
}

impl GroupedSelect {
    /// The bytes for each group, beside the room.
    pub const GROUP_BYTES: u64 = (size_of::<u64>() + size_of::<u32>()) as u64;

    /// The bytes that a radix selection takes for one group, summed over its rounds. Less room than this is not enough.
    pub fn radix_cost(dtype: DType) -> u64 {
        RadixSelect::bytes_per_result(8) * dtype.size() as u64
    }

    /// `dtype` is `float32` or `float64`.
    pub fn new(selection: Selection, dtype: DType, groups: usize) -> Self {
        let (sizes, places, keys) = (vec![0; groups], vec![WAITING; groups], Buffer::default());
        Self { selection, dtype, sizes, places, keys, round: Round::Counting, room: 0, most_gathered: 0 }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.round, Round::Done)
    }

    /// The bytes that the counted groups take, summed over the rounds, if none takes more than `limit`.
    pub fn cost(&self, limit: u64) -> u64 {
        self.sizes.iter().map(|size| limit.min(size * self.dtype.size() as u64)).sum()
    }

    /// Sets the bytes that a round may take, and that one gathered group may. Call it before the first round ends.
    pub fn allow(&mut self, room: u64, limit: u64) {
        self.room = room.clamp(Self::radix_cost(self.dtype), MOST_ROOM);
        self.most_gathered = limit.min(self.room) / self.dtype.size() as u64;
    }

    pub fn add(&mut self, members: &[Member], values: &[u8]) {
        if self.dtype == DType::Float32 {
            self.add_as::<f32>(members, values)
        } else {
            self.add_as::<f64>(members, values)
        }
    }

    fn add_as<F: Real<Signed: Pod>>(&mut self, members: &[Member], values: &[u8]) {
        let value = |member: &Member| F::load(&all_items::<F>(values)[member.position as usize]);
        match &mut self.round {
            Round::Counting => members.iter().for_each(|member| self.sizes[member.group as usize] += 1),
            Round::Gathering => {
                let (order, keys) = (OfFloats::<F>::new(false, true), keys_in::<F>(&mut self.keys));
                for member in members {
                    let place = &mut self.places[member.group as usize];
                    if let Some(key) = keys.get_mut(*place as usize) {
                        (*key, *place) = (order.key(value(member)), *place + 1);
                    }
                }
            }
            Round::Radix(search) => {
                let placed = members.iter().map(|member| (self.places[member.group as usize], member));
                search.count(placed.filter(|(place, _)| *place < DONE).map(|(place, member)| (place, value(member))));
            }
            Round::Distinct(counts) => {
                counts.count(members.iter().map(|member| (self.places[member.group as usize], value(member).double())))
            }
            Round::Done => {}
        }
    }

    /// Finishes the groups of this round, and chooses those of the next. Call it once every value has been added.
    pub fn end_round(&mut self) -> Result<()> {
        match &mut self.round {
            Round::Counting | Round::Done => {}
            Round::Gathering if self.dtype == DType::Float32 => self.select::<f32>()?,
            Round::Gathering => self.select::<f64>()?,
            Round::Distinct(counts) => {
                let mut results = counts.results()?.into_iter();
                for (size, place) in self.sizes.iter_mut().zip(&mut self.places).filter(|(_, place)| **place < DONE) {
                    (*size, *place) = results.next().map_or((*size, WAITING), |result| (result.to_bits(), DONE));
                }
            }
            Round::Radix(search) => {
                search.end_round();
                if !search.is_done() {
                    return Ok(());
                }
                let groups = self.sizes.iter_mut().zip(&mut self.places).filter(|(_, place)| **place < DONE);
                for ((size, place), result) in groups.zip(search.results()) {
                    (*size, *place) = (result.to_bits(), DONE);
                }
            }
        }
        self.round = Round::Done;
        if !self.start_gathering()? {
            self.keys = Buffer::default();
            self.start_large_groups();
        }
        Ok(())
    }

    fn select<F: Real<Signed: Pod>>(&mut self) -> Result<()> {
        let (keys, mut start) = (keys_in::<F>(&mut self.keys), 0);
        for (size, place) in self.sizes.iter_mut().zip(&mut self.places).filter(|(_, place)| **place < DONE) {
            let end = start + *size as usize;
            let result = match self.selection {
                Selection::Quantile(quantile) => select_among::<F>(quantile, &mut keys[start..end]),
                Selection::Mode(mode) => mode.among::<F>(&mut keys[start..end])?,
            };
            (*size, *place, start) = (result.to_bits(), DONE, end);
        }
        Ok(())
    }

    /// Gives the next small groups their places. False if none is left.
    fn start_gathering(&mut self) -> Result<bool> {
        let (item, mut end) = (self.dtype.size() as u64, 0);
        for (&size, place) in self.sizes.iter().zip(&mut self.places) {
            if *place == WAITING && size <= self.most_gathered && (end + size) * item <= self.room {
                (*place, self.round) = (end as u32, Round::Gathering);
                end += size;
            }
        }
        self.keys.resize((end * item) as usize)?;
        Ok(!self.is_done())
    }

    fn start_large_groups(&mut self) {
        let waiting = self.places.iter().filter(|&&place| place == WAITING).count() as u64;
        let digit_bits = if waiting * RadixSelect::bytes_per_result(16) <= self.room { 16 } else { 8 };
        let count = waiting.min(self.room / RadixSelect::bytes_per_result(digit_bits));
        for (place, number) in self.places.iter_mut().filter(|place| **place == WAITING).zip(0..count) {
            *place = number as u32;
        }
        self.round = match self.selection {
            _ if count == 0 => Round::Done,
            Selection::Quantile(own) => Round::Radix(RadixSelect::new(own, self.dtype, count as usize, digit_bits)),
            Selection::Mode(mode) => {
                Round::Distinct(ModeCounts::new(mode, count as u32, self.room.max(LEAST_COUNTS_ROOM)))
            }
        };
    }

    /// Each group's result, once the search is done.
    pub fn results(&self) -> impl Iterator<Item = f64> {
        self.sizes.iter().copied().map(f64::from_bits)
    }
}

fn keys_in<F: Real<Signed: Pod>>(buffer: &mut Buffer) -> &mut [F::Signed] {
    // An empty buffer need not be aligned.
    bytemuck::try_cast_slice_mut(buffer).unwrap_or_default()
}
