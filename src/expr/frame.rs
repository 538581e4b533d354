//! Which elements of an array each result of an aggregation is made from.

use std::ops::Range;
use std::sync::Arc;

use zarr_convert_kernels::kernel::{LabelIndex, PackedInts};

/// The most groups along one axis of a chunk, where no input's chunks decide that.
pub(crate) const MOST_GROUPS_IN_CHUNK: u64 = 1 << 16;

/// A table from position to group, and back.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct GroupTable {
    /// The group of each position, if it has one.
    pub groups: PackedInts,
    /// The runs of neighbours that share a group, by group and then ascending: where each starts, and its length.
    starts: PackedInts,
    lengths: PackedInts,
    /// Where each group's runs begin among those, and where the last group's end.
    first_runs: PackedInts,
    has_recurring_groups: bool,
}

impl GroupTable {
    /// `groups` has fewer than 2^32 positions, and each of its groups is below `count`.
    pub fn new(groups: PackedInts, count: usize) -> Self {
        let is_start = |&position: &usize| position == 0 || groups.get(position) != groups.get(position - 1);
        let runs = || (0..groups.len()).filter(is_start).filter_map(|start| Some((groups.get(start)? as usize, start)));
        let starts: PackedInts = if runs().is_sorted() {
            runs().map(|(_, start)| start as u64).collect()
        } else {
            // A counting sort.
            let mut places = vec![0u32; count + 1];
            runs().for_each(|(group, _)| places[group + 1] += 1);
            (1..=count).for_each(|group| places[group] += places[group - 1]);
            let mut sorted = vec![0u32; places[count] as usize];
            for (group, start) in runs() {
                sorted[places[group] as usize] = start as u32;
                places[group] += 1;
            }
            sorted.into_iter().map(u64::from).collect()
        };
        let (mut lengths, mut first_runs, mut has_recurring_groups) =
            (PackedInts::default(), PackedInts::default(), false);
        for (start, run) in starts.positions().map(|start| start as usize).zip(0..) {
            let group = groups.get(start);
            lengths.push(Some((start..).take_while(|&position| groups.get(position) == group).count() as i128));
            has_recurring_groups |= first_runs.len() > groups.at(start) as usize;
            (first_runs.len()..=groups.at(start) as usize).for_each(|_| first_runs.push(Some(run)));
        }
        (first_runs.len()..=count).for_each(|_| first_runs.push(Some(starts.len() as i128)));
        Self { groups, starts, lengths, first_runs, has_recurring_groups }
    }

    pub fn count(&self) -> usize {
        self.first_runs.len() - 1
    }

    /// A group's positions, ascending.
    pub fn members(&self, group: usize) -> impl DoubleEndedIterator<Item = Range<u64>> {
        let runs = self.first_runs.at(group) as usize..self.first_runs.at(group + 1) as usize;
        runs.map(|run| {
            let start = self.starts.at(run);
            start..start + self.lengths.at(run)
        })
    }

    pub fn memory(&self) -> u64 {
        [&self.groups, &self.starts, &self.lengths, &self.first_runs].map(PackedInts::memory).iter().sum()
    }
}

/// A window for each position. Neither its start nor its end is before that of the position before.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spans {
    starts: PackedInts,
    ends: PackedInts,
    /// The most positions that any window has before its own, and after it.
    pub reach: [u64; 2],
    /// True if each window ends with its own position, and starts there or where the one before did.
    pub is_running: bool,
}

impl Spans {
    pub fn new(windows: impl Iterator<Item = Range<u64>>) -> Self {
        let (starts, ends, reach) = Default::default();
        let (mut spans, mut last_start) = (Self { starts, ends, reach, is_running: true }, 0);
        for (Range { start, end }, own) in windows.zip(0..) {
            spans.reach = [spans.reach[0].max(own - start), spans.reach[1].max(end - own - 1)];
            spans.is_running &= end == own + 1 && (start == own || start == last_start);
            spans.starts.push(Some(start.into()));
            spans.ends.push(Some(end.into()));
            last_start = start;
        }
        spans
    }

    pub fn of(&self, position: u64) -> Range<u64> {
        self.starts.at(position as usize)..self.ends.at(position as usize)
    }

    /// The first position whose window starts after `position`, or the length of the axis.
    pub fn next_start(&self, position: u64) -> u64 {
        self.starts.count_up_to(position.into()) as u64
    }

    pub fn memory(&self) -> u64 {
        self.starts.memory() + self.ends.memory()
    }
}

/// Which positions along one axis are the members of each result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Membership {
    Kept,
    All,
    Blocks(u64),
    Listed(Arc<GroupTable>),
    /// A moving window: each position, with `before` and `after` neighbours.
    Window {
        before: u64,
        after: u64,
    },
    /// Windows of uneven lengths.
    Spans(Arc<Spans>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FrameAxis {
    pub len: u64,
    pub membership: Membership,
}

impl FrameAxis {
    /// The number of results along the axis.
    pub fn results(&self) -> u64 {
        match &self.membership {
            Membership::Kept | Membership::Window { .. } | Membership::Spans(_) => self.len,
            Membership::All => 1,
            Membership::Blocks(block) => self.len.div_ceil(*block),
            Membership::Listed(table) => table.count() as u64,
        }
    }

    /// Estimates how many results a run of `positions` elements gives.
    pub fn results_for(&self, positions: u64) -> u64 {
        let share = u128::from(positions.min(self.len)) * u128::from(self.results());
        (share.div_ceil(self.len.max(1).into()) as u64).max(1)
    }

    /// The positions that one result is made from.
    pub fn members(&self, result: u64) -> impl Iterator<Item = Range<u64>> {
        let (listed, own) = match &self.membership {
            Membership::Listed(table) => (Some(table.members(result as usize)), None),
            _ => (None, Some(self.hull(result..result + 1))),
        };
        listed.into_iter().flatten().chain(own)
    }

    pub fn size(&self, result: u64) -> u64 {
        self.members(result).map(|run| run.end - run.start).sum()
    }

    /// The range from the first member of these results to the last.
    pub fn hull(&self, results: Range<u64>) -> Range<u64> {
        match &self.membership {
            Membership::Kept => results,
            Membership::All => 0..self.len,
            Membership::Blocks(block) => results.start * block..self.len.min(results.end.saturating_mul(*block)),
            Membership::Window { before, after } => {
                results.start.saturating_sub(*before)..self.len.min(results.end + after)
            }
            Membership::Spans(spans) => match results.start..results.end.min(self.len) {
                own if own.is_empty() => 0..0,
                own => spans.of(own.start).start..spans.of(own.end - 1).end,
            },
            Membership::Listed(table) => {
                let groups = results.start as usize..table.count().min(results.end as usize);
                let hull = |group| Some(table.members(group).next()?.start..table.members(group).next_back()?.end);
                let hulls = groups.filter_map(hull);
                hulls.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end)).unwrap_or(0..0)
            }
        }
    }

    /// The longest hull where the results are taken `count` at a time.
    pub fn longest_hull(&self, count: u64) -> u64 {
        let (all, len) = (self.results(), |hull: Range<u64>| hull.end - hull.start);
        match self.membership {
            Membership::Listed(_) => {
                let starts = (0..all).step_by(count.max(1) as usize);
                starts.map(|start| len(self.hull(start..all.min(start + count)))).max().unwrap_or(0)
            }
            Membership::Window { before, after } => self.len.min(count + before + after),
            Membership::Spans(ref spans) => self.len.min(count + spans.reach[0] + spans.reach[1]),
            _ => len(self.hull(0..count.min(all))),
        }
    }

    /// The fewest members that any result has.
    pub fn least_size(&self) -> u64 {
        let ends = [0, self.results().saturating_sub(1)].map(|result| result..self.results().min(result + 1));
        let is_uneven = matches!(self.membership, Membership::Listed(_) | Membership::Spans(_));
        let candidates = if is_uneven { [0..self.results(), 0..0] } else { ends };
        candidates.into_iter().flatten().map(|result| self.size(result)).min().unwrap_or(1)
    }

    /// The group of a position, and where the run of positions in that group ends, up to `limit`. Not for windows.
    pub fn run_at(&self, position: u64, limit: u64) -> (Option<u64>, u64) {
        match &self.membership {
            Membership::Kept | Membership::Window { .. } | Membership::Spans(_) => (Some(position), position + 1),
            Membership::All => (Some(0), limit),
            Membership::Blocks(block) => {
                (Some(position / block), limit.min((position / block + 1).saturating_mul(*block)))
            }
            Membership::Listed(table) => {
                let group = table.groups.get(position as usize);
                let end = (position + 1..limit).find(|&next| table.groups.get(next as usize) != group);
                (group.map(|group| group as u64), end.unwrap_or(limit))
            }
        }
    }

    /// Whether some group's positions lie apart, as those of a month do over several years.
    pub fn has_recurring_groups(&self) -> bool {
        matches!(&self.membership, Membership::Listed(table) if table.has_recurring_groups)
    }

    pub fn is_window(&self) -> bool {
        matches!(self.membership, Membership::Window { .. } | Membership::Spans(_))
    }
}

/// The axes of an aggregation's operand. Its result has the same axes, with a position for each group.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Frame {
    pub axes: Vec<FrameAxis>,
    /// Set where an operand's labels decide the groups. The results then run along this axis, which is reduced whole.
    pub labels: Option<(usize, Arc<LabelIndex>)>,
}

impl Frame {
    pub fn new(shape: impl IntoIterator<Item = u64>, memberships: impl IntoIterator<Item = Membership>) -> Self {
        Self {
            axes: shape.into_iter().zip(memberships).map(|(len, membership)| FrameAxis { len, membership }).collect(),
            labels: None,
        }
    }

    pub fn result_shape(&self) -> Vec<u64> {
        let mut shape = Vec::from_iter(self.axes.iter().map(FrameAxis::results));
        if let Some((axis, index)) = &self.labels {
            shape[*axis] = index.count();
        }
        shape
    }

    /// The number of axes along which windows overlap. On an axis of one element a window is a group like any other.
    pub fn windows(&self) -> usize {
        self.axes.iter().filter(|axis| axis.is_window() && axis.len > 1).count()
    }

    /// The most elements from the first member of one result to its last.
    pub fn longest_hull(&self) -> u64 {
        crate::region::product(self.reduced().map(|axis| axis.longest_hull(1)))
    }

    pub fn reduced(&self) -> impl Iterator<Item = &FrameAxis> {
        self.axes.iter().filter(|axis| axis.membership != Membership::Kept)
    }
}
