//! Cuts a job into phases that parts can share: what one phase makes reaches the next through the work folder.
//!
//! Every part must come to the same cut, so it follows from the chunks and `--max-memory` alone.

use std::collections::HashMap;

use super::pass::{Partials, Shared};
use super::schedule::{grow_towards, min_extents, reads, through_scratch};
use super::{Access, Grain, Pass, PassOperand, Purpose, Settings, Target, link};
use crate::region::{self, Coords, product};
use crate::store::Location;

/// A pass is cut further where this many parts, each with a run of its objects, would read so much more than one run.
pub(super) const USUAL_PARTS: u64 = 32;
const MOST_REREADING: f64 = 1.2;
/// An operand with less than this share of the job's bytes is not worth a phase.
const LEAST_SHARE: f64 = 0.01;
/// The memory that tiles are sized for without `--max-memory`, and the share of it that a tile takes.
const USUAL_MEMORY: u64 = 2 << 30;
const TILE_SHARE: u64 = 4;
/// An object in the work folder gains nothing from being larger.
const OBJECT_BYTES: u64 = 16 << 20;
/// Partitions are bundled only as far as this many bundles are left.
const LEAST_BUNDLES: u64 = 4096;
/// Each part merges partial results of up to this size for itself, which saves a phase.
const MERGED_BY_EACH_BYTES: u64 = 16 << 20;

/// How the parts of a job in phases share their work.
#[derive(Clone)]
pub(crate) struct Sharing {
    pub folder: Location,
    /// The `--max-memory` of the parts.
    pub memory: Option<u64>,
    /// The number of phases before this plan's: one for an index, and those of finished scans.
    pub earlier_phases: usize,
}

/// The phases of a plan.
#[derive(Clone, Copy, Default)]
pub(crate) struct Phases {
    /// The first phase in which the ranges are known.
    pub scanned: usize,
    pub all: usize,
}

/// Gives each pass that the parts share its phase, and adds the passes that let them share it.
pub(super) fn cut(passes: &mut Vec<Pass>, sharing: &Sharing, settings: &Settings) -> Phases {
    let bytes = |pass: &Pass| {
        pass.operands
            .iter()
            .filter(|operand| operand.is_input())
            .map(|operand| operand.bytes_in(&pass.shape) as f64)
            .sum::<f64>()
    };
    let least_bytes = LEAST_SHARE * passes.iter().map(bytes).sum::<f64>();
    // Range scans come first, and are gone from the plan that follows the scans.
    let scans = passes.iter().rposition(|pass| pass.purpose == Purpose::RangeScan).map_or(0, |last| last + 1);
    let (mut cut, mut scan_end) = (Vec::new(), 0);
    for (place, pass) in std::mem::take(passes).into_iter().enumerate() {
        let name = if place < scans { format!("scan{place}") } else { format!("pass{}", place - scans) };
        let folder = sharing.folder.join(&name);
        if is_worth_splitting(&pass, least_bytes) {
            cut.extend(split(pass, &folder));
        } else if let Some(rounds) = pass.work.counting_rounds().filter(|_| is_worth_rounds(&pass, least_bytes)) {
            cut.extend(split_rounds(pass, rounds, &folder));
        } else {
            let pass = with_shuffles(pass, &mut cut, (&folder, least_bytes), sharing, settings);
            let has_inputs = pass.operands.iter().any(PassOperand::is_input);
            let is_shared = pass.purpose == Purpose::Result
                || (pass.purpose == Purpose::Intermediate && (has_inputs || is_large(&pass)));
            cut.push(share_if(is_shared, pass, &folder));
        }
        scan_end = if place < scans { cut.len() } else { scan_end };
    }
    link(&mut cut);
    // The first phase in which each pass's result can be read.
    let (mut ready, mut phases) =
        (HashMap::new(), Phases { scanned: sharing.earlier_phases, all: sharing.earlier_phases + 1 });
    for (place, pass) in cut.iter_mut().enumerate() {
        let first = if place < scan_end { sharing.earlier_phases } else { phases.scanned };
        let start = pass.needs.iter().map(|need| ready[need]).fold(first, usize::max);
        if let Some(shared) = &mut pass.shared {
            (shared.phase, shared.share_rotation) = (start, place);
        }
        let end = start + usize::from(pass.shared.is_some());
        ready.insert(place, end);
        phases.scanned = if place < scan_end { phases.scanned.max(end) } else { phases.scanned };
        phases.all = phases.all.max(end).max(phases.scanned + 1);
    }
    *passes = cut;
    phases
}

fn is_large(pass: &Pass) -> bool {
    pass.targets.iter().filter_map(Target::scratch).any(|scratch| !scratch.is_in_memory())
}

fn share_if(is_shared: bool, pass: Pass, folder: &Location) -> Pass {
    for (number, scratch) in pass.targets.iter().filter_map(Target::scratch).enumerate().filter(|_| is_shared) {
        scratch.share(folder.join(&format!("result{number}")));
    }
    Pass { shared: is_shared.then(|| shares(&pass)), ..pass }
}

/// How the parts share a pass. The phase and the share rotation are set once all the passes are known.
fn shares(pass: &Pass) -> Shared {
    let chunks =
        pass.operands.first().map_or_else(|| pass.objects.clone(), |operand| operand.chunk_extents(&pass.shape));
    Shared {
        phase: 0,
        share_rotation: 0,
        unit: pass.objects.iter().zip(chunks).map(|(&object, chunk)| chunk.next_multiple_of(object)).collect(),
    }
}

/// Whether parts that each write a run of the objects would read this input too often.
fn is_reread(pass: &Pass, operand: &PassOperand, least_bytes: f64) -> bool {
    let objects = pass.object_grid();
    let run = region::leading_box(
        &region::extents(&objects),
        &region::c_order(pass.rank()),
        region::volume(&objects).div_ceil(USUAL_PARTS),
    );
    let share = Coords::from_iter(run.iter().zip(&pass.objects).map(|(count, object)| count * object));
    let (all, once) = (reads(pass, operand, &share), operand.chunks_touched(&pass.shape) as f64);
    operand.is_input() && operand.bytes_in(&pass.shape) as f64 >= least_bytes && all > MOST_REREADING * once
}

fn is_worth_splitting(pass: &Pass, least_bytes: f64) -> bool {
    let (partitions, objects) = (region::volume(&pass.all_partitions()), region::volume(&pass.object_grid()));
    let is_lead_reread = || pass.lead().is_some_and(|lead| is_reread(pass, lead, least_bytes));
    let has_few_objects = objects < USUAL_PARTS && partitions > objects;
    pass.work.has_partials()
        && (pass.purpose == Purpose::RangeScan || has_few_objects || (partitions > 1 && is_lead_reread()))
}

/// Splits a reduction into a pass that folds the partitions, and one that merges their states in the order of a single
/// run.
fn split(pass: Pass, folder: &Location) -> [Pass; 2] {
    let (partitions, state) = (region::volume(&pass.all_partitions()), pass.work.state_bytes().shared.max(1));
    let chunk_bytes = product(pass.chunks.iter().copied()).saturating_mul(state);
    let bundle = (OBJECT_BYTES / chunk_bytes).min(partitions / LEAST_BUNDLES).max(1);
    let partials =
        |is_folding| Some(Partials { folder: folder.join("partials"), bundle, is_folding, earlier_rounds: 0 });
    let all_bytes = product([region::volume(&pass.result()), state, partitions]);
    let is_merged_by_each = pass.purpose == Purpose::RangeScan
        || (pass.purpose == Purpose::Intermediate && all_bytes <= MERGED_BY_EACH_BYTES);
    let merging = Pass { operands: Vec::new(), partials: partials(false), ..pass.clone() };
    let folding =
        Pass { purpose: Purpose::Intermediate, shared: Some(shares(&pass)), partials: partials(true), ..pass };
    [folding, share_if(!is_merged_by_each, merging, folder)]
}

/// Whether a pass has one chunk of results, from an input that gives the parts something to share.
fn is_worth_rounds(pass: &Pass, least_bytes: f64) -> bool {
    let is_large = |operand: &PassOperand| operand.bytes_in(&pass.shape) as f64 >= least_bytes;
    region::volume(&region::covering(&pass.result(), &pass.chunks)) == 1
        && region::volume(&pass.all_partitions()) > 1
        && pass.operands.iter().any(is_large)
}

/// Splits a pass into one for each round of counting, and one that makes the results of the counts.
fn split_rounds(pass: Pass, rounds: usize, folder: &Location) -> Vec<Pass> {
    let partials = |earlier_rounds| {
        Some(Partials { folder: folder.join("counts"), bundle: 1, is_folding: earlier_rounds < rounds, earlier_rounds })
    };
    let counting = |round| Pass {
        purpose: Purpose::Intermediate,
        shared: Some(shares(&pass)),
        partials: partials(round),
        ..pass.clone()
    };
    let merging = Pass { operands: Vec::new(), partials: partials(rounds), ..pass.clone() };
    (0..rounds).map(counting).chain([share_if(pass.purpose == Purpose::Result, merging, folder)]).collect()
}

/// Adds a rechunking pass for each input that the parts would read too often. Returns `pass`, reading the new chunks.
fn with_shuffles(
    mut pass: Pass,
    cut: &mut Vec<Pass>,
    (folder, least_bytes): (&Location, f64),
    sharing: &Sharing,
    settings: &Settings,
) -> Pass {
    let grain = pass.work.grain();
    for n in 0..pass.operands.len() {
        let operand = &pass.operands[n];
        let is_broadcast =
            operand.boundaries.iter().zip(pass.operand_shape()).any(|(along, len)| along.is_none() && len > 1);
        // The lead of a reduction sets the order of its sums.
        let can_change = matches!(grain, Grain::Element | Grain::Gathered)
            || (grain == Grain::Reduction && operand.access != Access::Streamed);
        if !can_change
            || is_broadcast
            || operand.is_resampled()
            || pass.purpose == Purpose::RangeScan
            || !is_reread(&pass, operand, least_bytes)
        {
            continue;
        }
        if pass.operands.iter().any(|operand| operand.source.is_dense()) {
            pass.absent = None;
        }
        let chunks = shuffled_chunks(&pass, n, sharing.memory.unwrap_or(USUAL_MEMORY) / TILE_SHARE);
        let (writer, reader) = through_scratch(&pass, n, &chunks, settings, true);
        cut.push(share_if(
            true,
            Pass { purpose: Purpose::Intermediate, ..writer },
            &folder.join(&format!("operand{n}")),
        ));
        pass = reader;
    }
    pass
}

/// The largest chunks that a tile of the operand's chunks and a tile of the targets' both hold whole.
fn shuffled_chunks(pass: &Pass, n: usize, tile_bytes: u64) -> Coords {
    let (operand, shape, item) = (&pass.operands[n], pass.operand_shape(), pass.operands[n].item().max(1) as u64);
    let (from, to) = (operand.chunk_extents(&shape), pass.operand_extents());
    // There must be tiles enough for the parts to share.
    let room = (tile_bytes / item).min(product(shape.iter().copied()) / USUAL_PARTS);
    let both = min_extents(&grow_towards(&from, &to, room), &grow_towards(&to, &from, room));
    let mut chunks = grow_towards(&min_extents(&from, &to), &both, OBJECT_BYTES / item);
    // Each new chunk must lie within the operand's chunks or be made of whole ones, or two parts would read one.
    for ((chunk, &from), &len) in chunks.iter_mut().zip(&from).zip(&shape).filter(|((_, from), len)| from < len) {
        *chunk = if *chunk >= from {
            *chunk / from * from
        } else {
            (*chunk..from).find(|&extent| from.is_multiple_of(extent)).unwrap_or(from)
        };
        *chunk = len.min(*chunk);
    }
    chunks
}
