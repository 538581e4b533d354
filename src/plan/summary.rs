//! A plan as a report, with estimates where a run would have counts.

use std::collections::HashMap;

use super::operand::PassOperand;
use super::pass::{Pass, Purpose, Target};
use super::schedule::reads;
use super::{PhysicalPlan, Settings};
use crate::backend::Offload;
use crate::region;
use crate::report::{ArrayReport, Memory, PassReport, Report};

/// The share of a pass's tasks that have anything to do.
fn stored_share(pass: &Pass) -> f64 {
    pass.task_count() as f64 / region::volume(&pass.task_grid()).max(1) as f64
}

fn pass_report(pass: &Pass) -> PassReport {
    let on_disk = |target: &Target| {
        target.scratch().filter(|scratch| !scratch.is_in_memory()).map_or(0, |scratch| scratch.bytes())
    };
    let objects = region::volume(&pass.object_grid()) * pass.targets.len() as u64;
    PassReport {
        array: pass.serves.first().map(|output| output.path.clone()).unwrap_or_default(),
        kind: if pass.purpose == Purpose::Spill { "stage" } else { pass.work.name() },
        tile: pass.held(&pass.schedule.tile, pass.schedule.strip)[..pass.rank()].to_vec(),
        reads_per_chunk: pass.schedule.reads / pass.schedule.least_reads.max(1.0),
        objects: (objects as f64 * stored_share(pass)).round() as u64,
        temporary_bytes: pass.targets.iter().map(on_disk).sum(),
        needs: pass.needs.clone(),
    }
}

pub(crate) fn report(plan: &PhysicalPlan, settings: &Settings) -> Report {
    let (mut chunks_read, mut shares) = (HashMap::<&str, f64>::new(), HashMap::new());
    for pass in &plan.passes {
        let of_inputs =
            |operand: &PassOperand| reads(pass, operand, &pass.schedule.tile) * operand.source.input_reads_per_chunk();
        let read = pass.operands.iter().map(of_inputs).sum::<f64>() * stored_share(pass);
        for output in &pass.serves {
            *chunks_read.entry(&output.path).or_default() += read;
            shares.insert(&output.path, stored_share(pass));
        }
    }
    let arrays = plan.outputs.iter().map(|output| {
        let written = (output.chunk_count() as f64 * shares.get(&output.path).unwrap_or(&1.0)).round() as u64;
        ArrayReport {
            path: output.path.clone(),
            shape: output.layout().whole.to_vec(),
            input_dtypes: output.input_dtypes.clone(),
            intermediate: output.intermediate.clone(),
            dtype: output.layout().type_name.clone(),
            chunks_read: chunks_read.get(output.path.as_str()).map_or(0, |reads| reads.round() as u64),
            chunks_written: written,
            chunks_skipped: output.chunk_count().saturating_sub(written),
            counts: None,
            max_error: None,
            method: plan.methods.get(&output.path).or(plan.resampling.get(&output.path)).cloned(),
        }
    });
    Report {
        arrays: arrays.collect(),
        resampling: plan.resampling.clone(),
        memory: Memory { planned: plan.memory, peak: None },
        device: if plan.passes.iter().any(Pass::is_on_gpu) { "cuda" } else { "cpu" },
        warnings: plan.warnings.iter().cloned().collect(),
        passes: plan.passes.iter().map(pass_report).collect(),
        ..Report::empty(settings.threads, settings.isa)
    }
}

/// The plan's GPU kernels, as one module.
pub(crate) fn ptx(plan: &PhysicalPlan) -> String {
    Offload::module(plan.passes.iter().filter_map(|pass| pass.work.program()?.offload.as_ref()))
}
