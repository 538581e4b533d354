//! The records of the shares of phases that are done.

use std::collections::BTreeMap;

use zarr_convert_kernels::error::{Error, Result};

use super::earlier::{EarlierWork, list_parts};
use super::journal::{Arrays, Journal, Record};
use super::{Destination, Identity, Share, Transaction};
use crate::exec::PhaseShare;
use crate::store::{Depth, Location};

/// The phases that a job needs before it can be planned.
#[derive(Clone, Copy, Default)]
pub(crate) struct LeadingPhases {
    /// The phases that index the inputs: 1 or 0.
    pub index: usize,
    /// The phases that scan for labels or percentiles. The names of records do not count them.
    pub scans: usize,
}

impl LeadingPhases {
    pub fn count(self) -> usize {
        self.index + self.scans
    }
}

/// The error for a phase that lacks these parts, or with none named all of them.
pub(super) fn incomplete(phase: usize, missing: &[String], has_other_memory: bool) -> Error {
    let what = match missing {
        [] => "no part has done it with this command and these inputs".to_owned(),
        _ => format!("missing --part {}", list_parts(missing)),
    };
    let hint = if has_other_memory { "; every part of every phase needs the same --max-memory" } else { "" };
    Error::data(format!("phase {phase} is not complete: {what}{hint}"))
}

/// Finished shares, each as its phase and its index.
type Shares = Vec<(usize, u64)>;

/// The records of a job's finished shares. Each is the journal of its share, and is called `PHASE.INDEX.COUNT.MEMORY`.
pub(crate) struct PhaseRecords {
    folder: Location,
    /// The `--max-memory` of the parts, which decides how the job is cut.
    pub memory: Option<u64>,
    /// The phases that come before the plan, and have no records.
    leading: LeadingPhases,
    /// The shares that were done when this was opened, by their count and their memory.
    done: BTreeMap<(u64, Option<u64>), Shares>,
}

impl PhaseRecords {
    /// Lists the records of a job. `digest` is the digest of the job's first plan.
    pub fn open(destination: &Destination, digest: &str, memory: Option<u64>, leading: LeadingPhases) -> Result<Self> {
        let (folder, mut done) = (destination.phase_folder(digest), BTreeMap::<_, Vec<_>>::new());
        folder.join("done").list(Depth::Children, |entry| {
            if let Some(&[phase, index, count, memory]) =
                entry.key.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<u64>>>().as_deref()
            {
                done.entry((count, Some(memory).filter(|&memory| memory > 0)))
                    .or_default()
                    .push((phase as usize + leading.scans, index));
            }
            Ok(true)
        })?;
        Ok(Self { folder, memory, leading, done })
    }

    /// Adopts the parts' `--max-memory`, for `--finalize`. `None` if no phase has been run.
    pub fn of_parts(self) -> Option<Self> {
        let (&(_, memory), _) = self.done.iter().max_by_key(|(_, done)| done.iter().map(|(phase, _)| phase).max())?;
        Some(Self { memory, ..self })
    }

    /// Where the passes leave their results.
    pub fn data(&self) -> Location {
        self.folder.join(&self.memory.unwrap_or(0).to_string())
    }

    pub(super) fn record(&self, PhaseShare { phase, index, count }: PhaseShare) -> Location {
        let phase = phase - self.leading.scans;
        self.folder.join(&format!("done/{phase}.{index}.{count}.{}", self.memory.unwrap_or(0)))
    }

    /// Whether a share has been done, from the inputs as they are now.
    pub fn is_done(&self, share: PhaseShare, identity: &Identity) -> Result<bool> {
        let Some(record) = Record::read(&self.record(share))? else { return Ok(false) };
        Ok(identity.changed_since(record.started)?.is_none())
    }

    /// The number of parts that did a phase. It is an error unless every part has.
    fn count_of(&self, phase: usize) -> Result<u64> {
        let done = |done: &[(usize, u64)]| {
            std::collections::BTreeSet::from_iter(done.iter().filter(|share| share.0 == phase).map(|share| share.1))
        };
        let own = self
            .done
            .iter()
            .filter(|((_, memory), _)| *memory == self.memory)
            .map(|(&(count, _), all)| (count, done(all)));
        let nearest = own
            .filter(|(_, done)| !done.is_empty())
            .min_by_key(|(count, done)| count.saturating_sub(done.len() as u64));
        let (count, done) = nearest.unwrap_or_default();
        let missing = (0..count).filter(|index| !done.contains(index));
        let missing = Vec::from_iter(missing.map(|index| format!("{index}/{count}")));
        if count > 0 && missing.is_empty() {
            return Ok(count);
        }
        Err(incomplete(phase, &missing, self.done.keys().any(|(_, memory)| *memory != self.memory)))
    }

    /// Fails unless every phase before this one is complete.
    pub fn check_before(&self, phase: usize) -> Result<()> {
        (self.leading.count()..phase).try_for_each(|phase| self.count_of(phase).map(drop))
    }

    /// Adds the way out to an error of `--finalize`, for a job whose phases were given up.
    pub fn advise(&self, error: Error) -> Error {
        error.reword(|why| format!("{why}\nif the parts have since been run without --phase, remove {}", self.folder))
    }

    /// Records a share that has written no output.
    pub fn finish_scan(&self, transaction: &dyn Transaction, identity: &Identity, share: PhaseShare) -> Result<()> {
        let done = self.record(share);
        transaction.finish_part(&Journal::new(Some(done.clone()), identity, &[], Share::Whole, None), &done)
    }

    /// The work of all the shares of the first `phases` phases.
    pub(super) fn work(&self, phases: usize, identity: &Identity) -> Result<EarlierWork> {
        let (mut arrays, mut started) = (Arrays::new(), identity.started);
        for phase in self.leading.count()..phases {
            let count = self.count_of(phase)?;
            for location in (0..count).map(|index| self.record(PhaseShare { phase, index, count })) {
                let record = Record::read(&location)?
                    .ok_or_else(|| Error::data("this record is damaged; run its part again").at(&location))?;
                started = started.min(record.started);
                record.arrays.iter().for_each(|(path, progress)| arrays.entry(path.clone()).or_default().add(progress));
            }
        }
        Ok(EarlierWork { arrays, started })
    }
}
