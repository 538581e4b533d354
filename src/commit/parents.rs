//! Keeps a run that writes a member of a group apart from one that appends to the group or replaces it.
//!
//! The member's run shares the lock of each group above it, from before it reads its inputs until it ends. Any number
//! of members can so be written at once, while a run on the whole group needs that lock alone.

use zarr_convert_kernels::error::Result;

use super::{Destination, Transaction, for_output};
use crate::exec::Monitor;
use crate::store::Location;

/// The shared locks on the groups above an output, which dropping releases.
#[derive(Default)]
pub(crate) struct ParentLocks(Vec<Box<dyn Transaction>>);

impl ParentLocks {
    pub fn take(destination: &Destination, monitor: &Monitor) -> Result<Self> {
        let mut locks = Self::default();
        for group in destination
            .parents
            .iter()
            .filter(|_| !destination.is_versioned)
            .filter_map(|parent| as_output(&parent.location))
        {
            let mut transaction = for_output(group);
            transaction.lock_for_member(monitor)?;
            locks.0.push(transaction);
        }
        Ok(locks)
    }
}

/// The group as a run that writes it sees it: on a disk, by its name in the folder above. `None` for the disk's root.
fn as_output(group: &Location) -> Option<Location> {
    if group.store.is_remote() {
        return Some(group.clone());
    }
    let (above, name) = group.parent()?;
    Some(above.join(&name))
}

impl Drop for ParentLocks {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|transaction| transaction.unlock_for_member());
    }
}
