//! Tests that need to see or fail the store's operations.

mod append;
mod blocks;
mod fast_paths;
mod faults;
mod layouts;
mod roles;
mod stencil;
#[path = "../../tests/it/support.rs"]
mod support;
mod uneven;

use std::path::Path;
use std::sync::Arc;

use crate::store::faulty::Faults;
use crate::{Error, Job, Monitor, Report};

/// A command line in which `@` stands for `folder`.
fn job(folder: &Path, line: &str) -> Result<Job, Error> {
    Job::from_args(line.split_whitespace().map(|arg| arg.replace('@', &format!("{}/", folder.display()))))
}

fn plan(folder: &Path, line: &str) -> Result<Report, Error> {
    crate::plan(&job(folder, line)?)
}

fn run(folder: &Path, line: &str, faults: &Arc<Faults>) -> Result<Report, Error> {
    let mut job = job(folder, line)?;
    job.opener.faults = Some(faults.clone());
    crate::convert(&job, &Monitor::default())
}

/// The least `--max-memory`, in KiB, that this command line runs in: what a refusal names, less its room for code.
fn least_memory(folder: &Path, line: &str) -> usize {
    let refusal = run(folder, &format!("{line} --max-memory 1KiB"), &Arc::default()).unwrap_err().to_string();
    let named =
        refusal.split_once("--max-memory ").and_then(|(_, rest)| rest.split_once("MiB")?.0.parse::<usize>().ok());
    named.expect(&refusal) * 1024 - (crate::plan::schedule::SUGGESTED_CODE_BYTES >> 10) as usize
}
