//! Which elements of an array each result of an aggregation is made from.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use zarr_convert_kernels::kernel::SKIPPED;

/// A table from position to group, and back.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct GroupTable {
    /// The group of each position, or [`SKIPPED`] where it has none.
    pub groups: Vec<u32>,
    /// Each group's positions, ascending.
    members: Vec<SmallVec<[Range<u64>; 1]>>,
}

impl GroupTable {
    pub fn new(groups: Vec<u32>, count: usize) -> Self {
        let (mut members, mut start) = (vec![SmallVec::new(); count], 0);
        for run in groups.chunk_by(|one, next| one == next) {
            if let Some(members) = members.get_mut(run[0] as usize) {
                members.push(start..start + run.len() as u64);
            }
            start += run.len() as u64;
        }
        Self { groups, members }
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
            Membership::Kept | Membership::Window { .. } => self.len,
            Membership::All => 1,
            Membership::Blocks(block) => self.len.div_ceil(*block),
            Membership::Listed(table) => table.members.len() as u64,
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
            Membership::Listed(table) => (&table.members[result as usize][..], None),
            _ => (&[][..], Some(self.hull(result..result + 1))),
        };
        listed.iter().cloned().chain(own)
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
            Membership::Listed(table) => {
                let groups = table.members.iter().take(results.end as usize).skip(results.start as usize);
                let hulls = groups.filter_map(|runs| Some(runs.first()?.start..runs.last()?.end));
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
            _ => len(self.hull(0..count.min(all))),
        }
    }

    /// The fewest members that any result has.
    pub fn least_size(&self) -> u64 {
        let ends = [0, self.results().saturating_sub(1)].map(|result| result..self.results().min(result + 1));
        let candidates = if let Membership::Listed(_) = self.membership { [0..self.results(), 0..0] } else { ends };
        candidates.into_iter().flatten().map(|result| self.size(result)).min().unwrap_or(1)
    }

    /// The group of a position, and where the run of positions in that group ends, up to `limit`. Not for windows.
    pub fn run_at(&self, position: u64, limit: u64) -> (Option<u64>, u64) {
        match &self.membership {
            Membership::Kept | Membership::Window { .. } => (Some(position), position + 1),
            Membership::All => (Some(0), limit),
            Membership::Blocks(block) => {
                (Some(position / block), limit.min((position / block + 1).saturating_mul(*block)))
            }
            Membership::Listed(table) => {
                let rest = &table.groups[position as usize..limit as usize];
                let len = rest.iter().take_while(|&&group| group == rest[0]).count();
                ((rest[0] != SKIPPED).then_some(rest[0].into()), position + len as u64)
            }
        }
    }

    /// Whether some group's positions lie apart, as those of a month do over several years.
    pub fn has_recurring_groups(&self) -> bool {
        matches!(&self.membership, Membership::Listed(table) if table.members.iter().any(|runs| runs.len() > 1))
    }

    pub fn is_window(&self) -> bool {
        matches!(self.membership, Membership::Window { .. })
    }
}

/// Finds groups from the bits of 64-bit labels.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct LabelIndex(Vec<(u64, u32)>);

impl LabelIndex {
    /// Builds the index from the label of each group, in order.
    pub fn new(labels: impl IntoIterator<Item = u64>) -> Self {
        let mut sorted = Vec::from_iter(labels.into_iter().zip(0..));
        sorted.sort_unstable();
        Self(sorted)
    }

    pub fn len(&self) -> u64 {
        self.0.len() as u64
    }

    /// The group of each label, or [`SKIPPED`].
    pub fn groups(&self, labels: &[u8]) -> impl Iterator<Item = u32> {
        // Neighbours mostly share a label.
        let mut last = None;
        labels.as_chunks().0.iter().map(move |&label| {
            let label = u64::from_le_bytes(label);
            let search = || self.0.binary_search_by_key(&label, |entry| entry.0).map_or(SKIPPED, |at| self.0[at].1);
            let group = last.filter(|&(known, _)| known == label).map_or_else(search, |(_, group)| group);
            last = Some((label, group));
            group
        })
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
            shape[*axis] = index.len();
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
