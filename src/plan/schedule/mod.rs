//! Fits each pass to the memory budget, and refuses a budget that is too small.

mod cost;
mod sparse;
mod spill;
mod strip;
mod tiles;

use std::sync::Arc;

use indicatif::HumanBytes;
use rayon::prelude::*;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};

use self::cost::Limits;
pub(super) use self::cost::reads;
pub(super) use self::spill::{grow_towards, min_extents, through_scratch};
pub(crate) use self::strip::Strip;
use super::operand::{Access, PassOperand};
use super::pass::{Pass, Target};
use super::{PhysicalPlan, Settings};
use crate::dataset::Dataset;
use crate::expr::{AxisMap, Index};
use crate::ops::Context;
use crate::output::listed;
use crate::region;
use crate::source::Sources;
use crate::source::{ChunkCache, ChunkSource};
use crate::store::CLIENT_BYTES;
use crate::zarr::format::{Attributes, json};

/// The memory of the program's code and libraries, and the main thread.
const PROCESS_BYTES: u64 = 12 << 20;
/// More of the code that may become resident. The system can take those pages back, so room is left for them only from
/// what a budget has beyond `LEAST_WORKING_BYTES`.
const CODE_BYTES: u64 = 20 << 20;
const LEAST_WORKING_BYTES: u64 = 4 << 20;
/// A pass that does not fit beside all that code takes its room in steps of this size.
const CODE_STEP_BYTES: usize = 2 << 20;
/// The room for that code in a budget that an error suggests.
pub(crate) const SUGGESTED_CODE_BYTES: u64 = 12 << 20;
/// The plan's memory for one array, group and pass, beside their attributes, as measured on a plate of 10,000 images.
const ARRAY_BYTES: u64 = 16 << 10;
const GROUP_BYTES: u64 = 8 << 10;
const PASS_BYTES: u64 = 6 << 10;
/// The memory of a thread of the pool that plans and writes metadata.
const THREAD_BYTES: u64 = 32 << 10;
/// The number of copies that a run makes of attributes, in memory and as text.
const ATTRIBUTE_COPIES: u64 = 10;
/// The memory of a node of the graph, with its syntax tree, its copies and its step of a program.
const NODE_BYTES: u64 = 1536;
/// A job this small fits any machine, which need not be asked what it has free.
const SMALL_JOB_BYTES: u64 = 32 << 20;

/// A printed number takes up to 26 characters, in a text that is copied as it grows. A drawn one takes no more.
const SHOWN_NUMBER_BYTES: u64 = 64;
/// Reading an operand this many times over is when spilling it may be cheaper.
const SPILL_THRESHOLD: f64 = 2.0;
/// A chunk of up to this many elements stays in the cache whole, so streaming it gains nothing.
const STREAMED_ELEMENTS: u64 = 64 * 1024;

/// A pass that does not fit, and the least memory in which it would.
struct TooLarge {
    least: u64,
    pass: Box<Pass>,
}

/// The bytes that open datasets take, with the copies that a run makes of their metadata.
pub(crate) fn input_memory(datasets: &[Dataset], sources: &Sources) -> u64 {
    let copies = |attributes: &Attributes| ATTRIBUTE_COPIES * json::heap_bytes(attributes);
    let arrays =
        sources.iter().filter_map(|source| source.input()).map(|(_, meta)| ARRAY_BYTES + copies(&meta.attributes));
    // Consolidated metadata has a copy for each group, and otherwise equal attributes are one.
    let (all, mut known) =
        (|| datasets.iter().flat_map(|dataset| dataset.groups.values()), std::collections::HashSet::new());
    let is_consolidated = all().any(|group| group.is_consolidated);
    let groups = all().map(|group| {
        GROUP_BYTES + if known.insert(group.attributes.id()) || is_consolidated { copies(&group.attributes) } else { 0 }
    });
    arrays.chain(groups).chain(datasets.iter().map(|dataset| dataset.location.store.memory())).sum()
}

/// The bytes that the process takes whichever pass is running.
fn fixed_memory(plan: &PhysicalPlan, context: &Context, settings: &Settings, is_remote: bool) -> u64 {
    let listings = context.sources.iter().filter_map(|source| source.listing());
    let listings = listings.map(|listing| 4 * listing.objects.serialized_size() as u64);
    let scratches = plan.passes.iter().flat_map(|pass| &pass.targets).filter_map(Target::scratch);
    let scratches = scratches.filter(|scratch| scratch.is_in_memory()).map(|scratch| scratch.bytes());
    let shown = plan.printed.iter().chain(&plan.sample);
    let shown = shown.map(|result| result.values.bytes() / result.dtype.part().size() as u64 * SHOWN_NUMBER_BYTES);
    // The passes of the range scans are gone by the second plan, but the allocator keeps their memory.
    let plans = if context.scans.has_ranges() { 3 } else { 1 };
    PROCESS_BYTES
        + PASS_BYTES * plan.passes.len() as u64 * plans
        + THREAD_BYTES * settings.threads as u64
        + u64::from(is_remote) * CLIENT_BYTES
        + settings.input_memory
        + plan.precomputed_bytes
        + settings.format.as_ref().map_or(0, |format| format.memory())
        + NODE_BYTES * context.graph.len() as u64
        + context.graph.table_memory()
        + context.caches.as_ref().map_or(0, |caches| caches.fixed_memory())
        + context.sources.iter().map(|source| source.table_memory()).sum::<u64>()
        + listings.chain(scratches).chain(shown).sum::<u64>()
}

/// Schedules every pass, adds those that spill, and sets the memory that the run takes.
pub(super) fn fit_budget(plan: &mut PhysicalPlan, context: &Context, settings: &Settings) -> Result<()> {
    let work: f64 = plan.passes.iter().map(|pass| cost::least_reading_cost(pass) + cost::writing_cost(pass)).sum();
    let small_task = if plan.passes.len() > 1 { work / (2 * settings.threads) as f64 } else { 0.0 };
    let mut limits = Limits { settings, memory: 0, small_task, free_memory: Default::default() };
    let fixed = fixed_memory(plan, context, settings, plan.passes.iter().any(|pass| cost::is_remote(pass, &limits)));
    let is_small = work < 1e6 && fixed < SMALL_JOB_BYTES / 2;
    let budget = settings.max_memory.unwrap_or_else(|| if is_small { u64::MAX } else { limits.free_memory() / 2 });
    limits.memory = budget.saturating_sub(fixed);
    let code = limits.memory.saturating_sub(LEAST_WORKING_BYTES).min(CODE_BYTES);
    let beside = |code: u64| Limits { memory: limits.memory - code, ..limits.clone() };
    let schedule = |pass: Pass| {
        let mut rooms = (1..=code).rev().step_by(CODE_STEP_BYTES);
        let fitted = rooms.find_map(|code| schedule_with_spare(pass.clone(), &beside(code)).ok());
        fitted.map_or_else(|| schedule(pass, &limits), Ok)
    };
    let drafts = std::mem::take(&mut plan.passes);
    let mut largest: Option<TooLarge> = None;
    for passes in drafts.into_par_iter().map(schedule).collect::<Vec<_>>() {
        match passes {
            Ok(passes) => plan.passes.extend(passes),
            Err(too_large) => largest = largest.into_iter().chain([too_large]).max_by_key(|too_large| too_large.least),
        }
    }
    if let Some(TooLarge { least, pass }) = largest {
        let least = least.max(context.planning_memory).saturating_add(fixed + SUGGESTED_CODE_BYTES);
        return Err(too_small(budget, least, &pass, &limits));
    }
    let planning = context.planning_memory.saturating_add(fixed);
    if settings.max_memory.is_some() && context.planning_memory > 0 && planning > budget {
        let (budget, least) = (HumanBytes(budget), (planning + SUGGESTED_CODE_BYTES).div_ceil(1 << 20));
        let why = format!("{budget} of memory is too little for the inputs' coordinates and labels");
        return Err(Error::usage(format!("{why}; the least that would do is --max-memory {least}MiB")));
    }
    let largest = plan.passes.iter().map(|pass| pass.schedule.memory).max().unwrap_or(0);
    plan.memory = budget.min(fixed + code + largest).max(fixed + largest).max(planning);
    if let Some(caches) = &context.caches {
        plan.memory += caches.grant(budget.saturating_sub(plan.memory));
    }
    plan.memory += grant_chunk_caches(&plan.passes, budget.saturating_sub(plan.memory), settings.threads);
    Ok(())
}

fn chunk_caches(source: &Arc<dyn ChunkSource>) -> Vec<&ChunkCache> {
    source.inner().into_iter().flat_map(chunk_caches).chain(source.chunk_cache()).collect()
}

/// Shares `spare` bytes among the caches that may be in use at once, and returns how many they will take.
fn grant_chunk_caches(passes: &[Pass], spare: u64, threads: usize) -> u64 {
    let of_passes = passes.iter().map(|pass| pass.operands.iter().flat_map(|own| chunk_caches(&own.source)));
    let of_passes = Vec::from_iter(of_passes.map(Vec::from_iter));
    let most = of_passes.iter().map(Vec::len).max().unwrap_or(0);
    let at_once = of_passes.iter().map(Vec::len).sum::<usize>().min(most * threads) as u64;
    // The allocator does not return all that a cache frees.
    let grants = of_passes.iter().flatten().map(|cache| cache.grant((spare - spare / 4) / at_once));
    grants.max().unwrap_or(0) * at_once
}

/// Schedules a pass with up to half of the memory set aside for what its work wants, and then gives it all that is left.
fn schedule_with_spare(pass: Pass, limits: &Limits) -> Result<Vec<Pass>, TooLarge> {
    let wanted = pass.work.wanted_bytes();
    if wanted == 0 {
        return schedule(pass, limits);
    }
    let rest = Limits { memory: limits.memory - wanted.min(limits.memory / 2), ..limits.clone() };
    let mut passes = schedule(pass.clone(), &rest).or_else(|_| schedule(pass, limits))?;
    if let Some(Pass { schedule, .. }) = passes.last_mut() {
        schedule.spare = wanted.min(limits.memory.saturating_sub(schedule.memory));
        schedule.memory += schedule.spare;
    }
    Ok(passes)
}

/// Schedules a pass. Returns it after any passes that spill its operands.
fn schedule(mut pass: Pass, limits: &Limits) -> Result<Vec<Pass>, TooLarge> {
    // Beside a dense operand nothing is absent. This is settled first, because a spill hides that an operand is dense.
    if pass.operands.iter().any(|operand| operand.source.is_dense()) {
        pass.absent = None;
    }
    let mut passes = cheapest_passes(pass, limits, 0)?;
    if passes.len() > 1 {
        spill::share_region(&mut passes);
    }
    for pass in &mut passes {
        // A block is too small to be worth a request, or a trip to the GPU.
        pass.streams =
            can_stream(pass) && !cost::is_remote(pass, limits) && !limits.settings.verify && !pass.is_on_gpu();
        pass.stored_tasks = sparse::stored_tasks(pass);
    }
    Ok(passes)
}

/// Finds the best schedule. For each operand that is read repeatedly, takes an alternative if it is cheaper: keeping a
/// broadcast operand in memory, or spilling another. `spill_depth` counts the spills that this pass is itself a part
/// of.
fn cheapest_passes(mut pass: Pass, limits: &Limits, spill_depth: usize) -> Result<Vec<Pass>, TooLarge> {
    pass.schedule = match tiles::best(&pass, limits) {
        Ok(schedule) => schedule,
        Err(least) => return Err(TooLarge { least, pass: Box::new(pass) }),
    };
    let mut passes = Vec::new();
    for n in 0..pass.operands.len() {
        let operand = &pass.operands[n];
        let repeats = reads(&pass, operand, &pass.schedule.tile) / operand.chunks_touched(&pass.shape).max(1) as f64;
        let is_broadcast =
            operand.boundaries.iter().zip(pass.operand_shape()).any(|(along, len)| along.is_none() && len > 1);
        let alternative = if repeats > 1.0 && is_broadcast && operand.access == Access::Gathered {
            let mut changed = pass.clone();
            changed.operands[n].access = Access::Resident;
            tiles::best(&changed, limits).ok().map(|schedule| vec![Pass { schedule, ..changed }])
        } else if repeats > SPILL_THRESHOLD && !is_broadcast {
            spill::spilled(&pass, n, limits, spill_depth)
        } else {
            None
        };
        if let Some(mut alternative) = alternative.filter(|passes| cost::total_time(passes) < pass.schedule.time)
            && let Some(changed) = alternative.pop()
        {
            pass = changed;
            passes.extend(alternative);
        }
    }
    passes.push(pass);
    Ok(passes)
}

/// Whether every operand's chunks are walked from their first byte to their last, in step with each other.
fn can_stream(pass: &Pass) -> bool {
    let Some(lead) = pass.lead() else { return false };
    let order = Vec::from_iter(pass.order.iter().copied().filter(|&axis| !pass.groups.contains(axis)));
    let in_step = |operand: &PassOperand| {
        let is_whole = operand.view.iter().all(|index| matches!(index, Index::Along(_, AxisMap::IDENTITY)));
        let is_alike = operand.view == lead.view && operand.source.layout().chunks == lead.source.layout().chunks;
        // Decoding a whole chunk also makes each true byte a 1.
        let is_bool = operand.source.input().is_some_and(|(_, meta)| meta.element.dtype() == Some(DType::Bool));
        is_whole && is_alike && operand.axes() == order && operand.source.has_blocks() && !is_bool
    };
    let chunk: Vec<u64> =
        lead.boundaries.iter().map(|along| along.as_ref().map_or(1, |along| along.edges.longest())).collect();
    region::product(chunk.iter().copied()) > STREAMED_ELEMENTS
        && pass.work.can_stream(pass, &chunk)
        && pass.operands.iter().all(in_step)
}

fn too_small(budget: u64, least: u64, pass: &Pass, limits: &Limits) -> Error {
    let reading = pass.operands.iter().map(PassOperand::chunk_bytes).max().unwrap_or(0);
    let room = limits.memory.saturating_sub(reading.saturating_mul(3)).saturating_sub(4 << 20)
        / (4 * pass.targets.len() as u64);
    let item = pass.targets[0].layout().fill.len().max(1) as u64 * if pass.partitions.is_empty() { 1 } else { 16 };
    let smaller = region::resized(&pass.chunks, &pass.chunks, item, room.max(1024));
    let advice = match pass.targets[0].output() {
        Some(output) if room >= 1024 && !output.layout().is_sharded && smaller[..] != pass.chunks[..] => {
            format!(", or use smaller chunks: --chunks {}", listed(&smaller))
        }
        _ if reading < least / 8 => String::new(),
        _ => format!(" (an input chunk is {}, and is decoded whole)", HumanBytes(reading)),
    };
    let (subject, budget, least) =
        (&pass.subject, HumanBytes(budget), format!("--max-memory {}MiB{advice}", least.div_ceil(1 << 20)));
    match limits.settings.max_memory {
        Some(_) => {
            Error::usage(format!("{subject}: {budget} of memory is too little; the least that would do is {least}"))
        }
        None => Error::data(format!(
            "{subject}: this needs more than half of the free memory, {budget}; allow it with {least}"
        )),
    }
}
