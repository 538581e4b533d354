//! Shows every value of an array to an observer, for what planning has to know of the data.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;
use zarr_convert_kernels::error::Result;

use super::PassKind;
use crate::exec::aggregation::{AggregateGoal, Aggregation};
use crate::exec::partitions::{advance, each_overlap};
use crate::exec::runner::{PassRunner, Task};
use crate::exec::scatter::{scatter, scatter_memory};
use crate::exec::share_of;
use crate::exec::tile::fill_and_write;
use crate::exec::worker::Workers;
use crate::expr::derived::Method;
use crate::plan::{Goal, Grain, Lowered, PassBuilder, Work};
use crate::region;

pub(super) struct Observe {
    aggregation: Aggregation,
    wanted_bytes: u64,
}

impl Work for Observe {
    fn name(&self) -> &'static str {
        "scan"
    }

    fn grain(&self) -> Grain {
        Grain::Reduction
    }

    fn worker_bytes(&self) -> u64 {
        scatter_memory(&self.aggregation)
    }

    fn wanted_bytes(&self) -> u64 {
        self.wanted_bytes
    }
}

impl PassKind for Observe {
    fn lower(builder: &mut PassBuilder, goal: &Goal) -> Result<Option<Lowered>> {
        let found = AggregateGoal::of(builder, goal, |_, method| matches!(method, Method::Observe(_)))?;
        let Some(found) = found else { return Ok(None) };
        let Some((Method::Observe(observer), _)) = found.methods.first() else { return Ok(None) };
        let elements = region::product(found.frame.axes.iter().map(|axis| axis.len));
        let wanted_bytes = observer.0.wanted_bytes(elements, builder.settings.max_memory);
        found.lower(builder, goal, "scan of values", |aggregation| Self { aggregation, wanted_bytes })
    }

    fn run_task(&self, runner: &PassRunner, workers: &mut Workers, task: &Task, region: &[Range<u64>]) -> Result<()> {
        let Some((Method::Observe(observer), _)) = self.aggregation.methods.first() else { return Ok(()) };
        let (pass, partitions) = (runner.pass, runner.pass.partitions_of(region));
        // Arrays with few partitions go to different parts. Parts agree on names, but not on the order of passes.
        let rotation = xxh3_64(pass.subject.as_bytes()) as u32 as usize;
        let own = share_of(region::volume(&partitions), runner.run.observed_share, rotation);
        workers.each(own.end - own.start, runner.run.monitor, |worker, n| {
            advance(runner, region, n, own.end - own.start);
            each_overlap(
                runner,
                worker,
                &pass.partition(region, &region::nth(&partitions, own.start + n)),
                region,
                |worker, overlap| {
                    scatter(runner, worker, &self.aggregation, &overlap, region, |_, values| {
                        observer.0.observe(&values[0])
                    })
                    .map(drop)
                },
            )
        })?;
        observer.0.check().map_err(|error| error.at(&pass.subject))?;
        // The result means nothing, so no chunk of it is computed.
        fill_and_write(runner, workers, task, region, |_, _| Ok(()))
    }
}
