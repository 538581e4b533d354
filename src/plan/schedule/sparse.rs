//! Skips the tasks that no stored object falls in, so that a sparse array takes only as long as its stored chunks.

use roaring::RoaringTreemap;

use crate::expr::Index;
use crate::plan::{Pass, PassOperand, Target};
use crate::region;

/// The tasks that a stored object falls in. `None` unless every operand is known to be sparse, and the targets may be
/// absent where all operands are.
pub(super) fn stored_tasks(pass: &Pass) -> Option<RoaringTreemap> {
    let is_sparse = |operand: &PassOperand| operand.source.stored_share().is_some_and(|share| share < 1.0);
    // Temporary data that parts share has an object for each absent chunk too.
    let is_shared = pass.targets.iter().filter_map(Target::scratch).any(|scratch| scratch.is_shared());
    if pass.absent.is_none() || is_shared || !pass.operands.iter().all(is_sparse) {
        return None;
    }
    let (task, all, mut tasks) = (pass.task_shape(&pass.schedule.tile), pass.task_grid(), RoaringTreemap::new());
    for operand in &pass.operands {
        let layout = operand.source.layout();
        let objects = layout.object_grid();
        for object in &operand.source.listing()?.objects {
            let (mut region, mut is_used) = (pass.result(), true);
            for ((index, edges), at) in operand.view.iter().zip(&layout.objects).zip(region::nth(&objects, object)) {
                match *index {
                    Index::At(position) => is_used &= edges.range(at).contains(&position),
                    Index::Along(axis, map) => {
                        region[axis as usize] = map.within(edges.range(at), pass.shape[axis as usize])
                    }
                }
            }
            if is_used && region::volume(&region) > 0 {
                tasks.extend(
                    region::positions(&region::covering(&region, &task)).map(|coords| region::ordinal(&all, &coords)),
                );
            }
        }
    }
    Some(tasks)
}
