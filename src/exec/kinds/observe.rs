//! Shows every value of an array to an observer, for what planning has to know of the data.

use std::ops::Range;

use zarr_convert_kernels::error::Result;

use super::PassKind;
use crate::exec::aggregation::{AggregateGoal, Aggregation};
use crate::exec::partitions::{advance, each_overlap};
use crate::exec::runner::{PassRunner, Task};
use crate::exec::scatter::{scatter, scatter_memory};
use crate::exec::tile::fill_and_write;
use crate::exec::worker::Workers;
use crate::expr::derived::Method;
use crate::plan::{Goal, Grain, Lowered, PassBuilder, Work};
use crate::region;

pub(super) struct Observe(Aggregation);

impl Work for Observe {
    fn name(&self) -> &'static str {
        "scan"
    }

    fn grain(&self) -> Grain {
        Grain::Reduction
    }

    fn worker_bytes(&self) -> u64 {
        scatter_memory(&self.0)
    }
}

impl PassKind for Observe {
    fn lower(builder: &mut PassBuilder, goal: &Goal) -> Result<Option<Lowered>> {
        let found = AggregateGoal::of(builder, goal, |_, method| matches!(method, Method::Observe(_)))?;
        found.map_or(Ok(None), |found| found.lower(builder, goal, "scan of values", Self))
    }

    fn run_task(&self, runner: &PassRunner, workers: &mut Workers, task: &Task, region: &[Range<u64>]) -> Result<()> {
        let Some((Method::Observe(observer), _)) = self.0.methods.first() else { return Ok(()) };
        let (pass, partitions) = (runner.pass, runner.pass.partitions_of(region));
        workers.each(region::volume(&partitions), runner.run.monitor, |worker, n| {
            advance(runner, region, n, region::volume(&partitions));
            each_overlap(
                runner,
                worker,
                &pass.partition(region, &region::nth(&partitions, n)),
                region,
                |worker, overlap| {
                    scatter(runner, worker, &self.0, &overlap, region, |_, values| observer.0.observe(&values[0]))
                        .map(drop)
                },
            )
        })?;
        // The result means nothing, so no chunk of it is computed.
        fill_and_write(runner, workers, task, region, |_, _| Ok(()))
    }
}
