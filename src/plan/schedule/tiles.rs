//! Searches for a pass's best tile and number of workers.

use num_integer::gcd;

use super::cost::{Limits, estimate, is_remote, reading_cost, worker_memory};
use super::strip::aligned_strip;
use crate::host;
use crate::plan::operand::ChunkBoundaries;
use crate::plan::pass::Schedule;
use crate::plan::{Access, Grain, Pass, PassOperand, Spread};
use crate::region::Coords;

/// The most requests to a remote store that are in flight at once, and the bytes that their buffers may take.
const REMOTE_WORKERS: u64 = 256;
const REMOTE_BYTES: u64 = 512 << 20;
/// Up to this size a tile is worth having just so that no chunk is decoded twice.
const CHEAP_MEMORY: u64 = 1 << 30;

fn works_by_chunk(pass: &Pass) -> bool {
    matches!(pass.work.grain(), Grain::EncodedChunk | Grain::Chunk)
}

/// The quickest schedule that fits, or else the least memory that any takes.
pub(super) fn best(pass: &Pass, limits: &Limits) -> Result<Schedule, u64> {
    let mut most = limits.settings.threads as u64;
    if is_remote(pass, limits) {
        // A worker may keep a connection to each side.
        let allowed = REMOTE_WORKERS.min(host::open_file_limit() / 3);
        most = (REMOTE_BYTES / worker_memory(pass, None, limits)).min(allowed).max(2 * most);
    }
    let teams: Vec<u64> = std::iter::successors(Some(most), |&team| (team > 1).then(|| team * 3 / 4)).collect();
    let mut tiles = candidate_tiles(pass);
    let once = tiles.iter().map(|tile| reading_cost(pass, tile)).fold(f64::INFINITY, f64::min);
    // Each stored chunk brings in a whole tile, so a very sparse array is better off with a little re-reading.
    let is_very_sparse = |operand: &PassOperand| operand.source.stored_share().is_some_and(|share| share < 1.0 / 16.0);
    if pass.absent.is_some() && pass.operands.iter().all(is_very_sparse) {
        tiles.drain(..tiles.iter().rposition(|tile| reading_cost(pass, tile) <= once * 1.25).unwrap_or(0));
    }
    let (mut best, mut least): (Option<(f64, Schedule)>, _) = (None, u64::MAX);
    let possible_strip = aligned_strip(pass, limits);
    let in_strips = possible_strip.into_iter().flat_map(|strip| {
        tiles.iter().cloned().map(move |mut tile| {
            tile[strip.axis] = pass.chunks[strip.axis];
            (tile, Some(strip))
        })
    });
    for (tile, strip) in tiles.iter().map(|tile| (tile.clone(), None)).chain(in_strips) {
        let tile = &tile;
        let rereading = if reading_cost(pass, tile) > once * 1.0001 { 1.3 } else { 1.0 };
        // Touching fresh memory takes time. That counts in full only where strips would save it with the same reads.
        let could_be_strips =
            strip.is_none() && possible_strip.is_some_and(|strip| tile[strip.axis] == pass.chunks[strip.axis]);
        let fresh_cost = if could_be_strips { 1.0 } else { 0.02 };
        let spreads = [
            Some(Spread::Tasks),
            Some(Spread::Chunks).filter(|_| *tile == pass.chunks && pass.objects != pass.chunks),
            Some(Spread::Tile).filter(|_| !works_by_chunk(pass)),
        ];
        for (spread, &team) in
            spreads.into_iter().flatten().flat_map(|spread| teams.iter().map(move |team| (spread, team)))
        {
            let schedule = estimate(pass, tile, strip, spread, team as usize, limits);
            least = least.min(schedule.memory);
            let touching =
                fresh_cost * schedule.memory as f64 + 0.5 * schedule.memory.saturating_sub(CHEAP_MEMORY) as f64;
            let weight = if limits.small_task > 0.0 && spread == Spread::Tasks { 0.0 } else { 1.0 };
            let score = schedule.time * rereading + weight * touching / limits.settings.threads as f64;
            if schedule.memory <= limits.memory && best.as_ref().is_none_or(|(known, _)| score <= *known) {
                best = Some((score, schedule));
            }
        }
    }
    best.map(|(_, schedule)| schedule).ok_or(least)
}

/// The least multiple of `base` along an axis at which every operand's chunks end too.
pub(super) fn aligned_extent(pass: &Pass, axis: usize, base: u64) -> u64 {
    let len = pass.shape[axis].max(1);
    if pass.groups.contains(axis) {
        return len.next_multiple_of(base);
    }
    let boundaries = pass
        .operands
        .iter()
        .filter(|operand| operand.access != Access::Resident)
        .filter_map(|operand| operand.boundaries[axis].as_ref());
    let meet = |extent: u64, boundaries: &ChunkBoundaries| match boundaries.is_aligned(len) {
        true => (extent / gcd(extent, boundaries.period()))
            .saturating_mul(boundaries.period())
            .min(len.next_multiple_of(base)),
        false => len.next_multiple_of(base),
    };
    boundaries.fold(base, meet).next_multiple_of(base)
}

/// Tiles worth considering, from one that decodes each chunk once down to a single chunk.
fn candidate_tiles(pass: &Pass) -> Vec<Coords> {
    if works_by_chunk(pass) {
        return vec![pass.chunks.clone()];
    }
    // The next extent that cuts `len` into about a fifth more parts.
    let smaller = |extent: u64, base: u64, len: u64| {
        let (have, total) = (extent / base, len.div_ceil(base).max(1));
        let parts = total.div_ceil(have);
        (have > 1).then(|| total.div_ceil(parts + 1 + parts / 5).min(have - 1) * base)
    };
    let mut tile: Coords = (0..pass.rank()).map(|axis| aligned_extent(pass, axis, pass.objects[axis])).collect();
    let mut tiles = vec![tile.clone()];
    // Over whole objects, the tile shrinks along the axis on which that adds the fewest reads for the memory saved.
    loop {
        let now = reading_cost(pass, &tile);
        let steps = (0..pass.rank()).filter_map(|axis| {
            let mut next = tile.clone();
            next[axis] = smaller(tile[axis], pass.objects[axis], pass.shape[axis])?;
            Some(((reading_cost(pass, &next) - now) / (tile[axis] as f64 / next[axis] as f64).ln(), next))
        });
        let Some((_, next)) = steps.min_by(|one, other| one.0.total_cmp(&other.0)) else { break };
        tile = next;
        tiles.push(tile.clone());
    }
    // A moving window goes on from tile to tile, which the order of a shard's chunks would not allow.
    if pass.groups.sequence_axis.is_some() {
        return tiles;
    }
    // Within a shard the tile shrinks from the first axis on, so that it stays a run of the shard's chunks in stored
    // order.
    for axis in 0..pass.rank() {
        let aligned = aligned_extent(pass, axis, pass.chunks[axis]);
        while let Some(extent) = smaller(tile[axis], pass.chunks[axis], pass.objects[axis]) {
            tile[axis] = if (extent..tile[axis]).contains(&aligned) { aligned } else { extent };
            tiles.push(tile.clone());
        }
    }
    tiles
}
