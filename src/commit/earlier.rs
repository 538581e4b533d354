//! Work that other runs did: a stopped run's for `--resume`, and the parts' for `--finalize`.

use std::collections::BTreeMap;
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::audit::audit;
use super::destination::{JOURNALS, PHASES};
use super::journal::{Arrays, Record};
use super::{Identity, PhaseRecords, Share, Transaction};
use crate::plan::Output;
use crate::store::Depth;

/// The objects that other runs finished.
pub(super) struct EarlierWork {
    pub arrays: Arrays,
    /// When the earliest of the other runs began.
    pub started: i64,
}

/// Parts past this many are left out of a message.
const MOST_NAMED: usize = 50;

/// The names of a run's journal, and of the journal that says that a part is complete. Parts of different jobs keep
/// apart.
pub(super) fn journal_names(share: Share, digest: &str) -> (String, String) {
    match share {
        Share::Part { index, count, phase } => {
            let name = format!("{digest}.{index}.{count}{}", phase.map_or(String::new(), |phase| format!(".{phase}")));
            (format!("{name}.json"), format!("{name}.done.json"))
        }
        _ => ("whole.json".to_owned(), String::new()),
    }
}

/// What a stopped run finished, or why none of it can be used. There is no reason to give if it left no journal.
pub(super) fn resumable(
    transaction: &dyn Transaction,
    identity: &Identity,
    outputs: &[Arc<Output>],
    share: Share,
) -> Result<Result<EarlierWork, Option<String>>> {
    let data = transaction.data(&identity.digest);
    let (name, done_name) = journal_names(share, &identity.digest);
    let done = (share != Share::Whole).then(|| Record::read(&transaction.journal(&done_name))).transpose()?.flatten();
    let Some(record) = done.map_or_else(|| Record::read(&transaction.journal(&name)), |done| Ok(Some(done)))? else {
        return Ok(Err(None));
    };
    if record.digest != identity.digest {
        return Ok(Err(Some("the command or its inputs are not those of the stopped run".to_owned())));
    }
    if let Some(changed) = identity.changed_since(record.started)? {
        return Ok(Err(Some(format!("{changed} has changed since the stopped run"))));
    }
    let (started, arrays) = (record.started, record.trusted(data.store.is_remote()));
    // Other parts may be at work, so a part leaves the audit to --finalize.
    Ok(match (share == Share::Whole).then(|| audit(&data, outputs, &arrays)).transpose()?.flatten() {
        Some(damaged) => Err(Some(format!("finished objects in {damaged} are missing or damaged"))),
        None => Ok(EarlierWork { arrays, started }),
    })
}

/// The work of all the parts. It is an error unless every part has finished.
pub(super) fn parts(transaction: &dyn Transaction, identity: &Identity) -> Result<EarlierWork> {
    let destination = transaction.destination();
    let (mut found, mut foreign) = (BTreeMap::<u64, BTreeMap<u64, String>>::new(), false);
    destination.work_dir.join(JOURNALS).list(Depth::Children, |entry| {
        match entry.key.split('.').collect::<Vec<_>>()[..] {
            [digest, index, count, "done", "json"] if digest == identity.digest => {
                if let (Ok(index), Ok(count)) = (index.parse(), count.parse()) {
                    found.entry(count).or_default().insert(index, entry.key.to_owned());
                }
            }
            [digest, .., "json"] => foreign |= digest != identity.digest,
            _ => {}
        }
        Ok(true)
    })?;
    let refuse = |why: String| Err(Error::data(format!("{} is not complete: {why}", destination.out)));
    if foreign && transaction.shares_keys() && !found.is_empty() {
        return refuse(format!("another command has written there too; remove {} and start again", destination.out));
    }
    let Some((&count, names)) = found.iter().min_by_key(|(count, names)| count.saturating_sub(names.len() as u64))
    else {
        return refuse(
            if foreign {
                "the parts there are of another command, or the inputs have changed"
            } else {
                "no part has finished"
            }
            .to_owned(),
        );
    };
    let (mut arrays, mut started, mut missing) = (Arrays::new(), identity.started, Vec::new());
    for index in 0..count {
        match names.get(&index).map(|name| Record::read(&transaction.journal(name))).transpose()?.flatten() {
            Some(record) => {
                started = started.min(record.started);
                record.arrays.iter().for_each(|(path, progress)| arrays.entry(path.clone()).or_default().add(progress));
            }
            None => missing.push(format!("{index}/{count}")),
        }
    }
    if missing.is_empty() {
        Ok(EarlierWork { arrays, started })
    } else {
        refuse(format!("missing --part {}", list_parts(&missing)))
    }
}

pub(super) fn list_parts(parts: &[String]) -> String {
    let more = if parts.len() > MOST_NAMED { format!(" and {} more", parts.len() - MOST_NAMED) } else { String::new() };
    format!("{}{more}", parts[..parts.len().min(MOST_NAMED)].join(", "))
}

/// The parts' work, if it was made from the inputs as they are now and its objects are all there.
pub(super) fn verify_parts(
    transaction: &dyn Transaction,
    identity: &Identity,
    outputs: &[Arc<Output>],
    work: EarlierWork,
    phases: Option<&PhaseRecords>,
) -> Result<EarlierWork> {
    let destination = transaction.destination();
    let refuse =
        |why: String| Err(Error::data(format!("{} is not complete: {why}; run all the parts again", destination.out)));
    if let Some(changed) = identity.changed_since(work.started)? {
        let refusal = refuse(format!("{changed} has changed since a part read it"));
        return match phases {
            Some(phases) => refusal.map_err(|error| phases.advise(error)),
            None => refusal,
        };
    }
    let Some(damaged) = audit(&transaction.data(&identity.digest), outputs, &work.arrays)? else { return Ok(work) };
    // The journals are removed, or a part with --resume would go on trusting its own.
    [JOURNALS, PHASES].into_iter().try_for_each(|folder| destination.work_dir.join(folder).remove_all())?;
    refuse(format!("objects that the parts wrote in {damaged} are missing or damaged"))
}
