//! The command and the library, as their users meet them.

mod aggregation;
mod alignment;
mod appends;
mod architecture;
mod command;
mod cube;
mod exports;
mod files;
mod functions;
mod grids;
mod guards;
mod hdf5;
mod inputs;
mod join_codes;
mod joins;
mod meaning;
mod microscopes;
mod parts;
mod plans;
mod pyramids;
mod reader;
mod regrid;
mod selections;
mod shapes;
mod spills;
mod support;
mod tiff;
mod updates;
mod validity;
mod views;
mod wide_integers;

use std::path::{Path, PathBuf};
use std::process::Command;

/// An empty folder to run the command in.
struct Desk(tempfile::TempDir);

struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Desk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a row of `uint16` in chunks of two.
    fn row(&self, name: &str, values: &[u16]) {
        support::write_u16(&self.path(name), &[values.len()], &[2], &[0], |at| values[at[0]]);
    }

    /// Runs a command line, split as a shell would. `FIXTURES` stands for that folder.
    fn run(&self, line: &str) -> Outcome {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures");
        let args =
            shlex::split(line).unwrap().into_iter().map(|arg| arg.replace("FIXTURES", fixtures.to_str().unwrap()));
        let done = Command::new(env!("CARGO_BIN_EXE_zarr-convert")).args(args).current_dir(&self.0).output().unwrap();
        let [stdout, stderr] = [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Outcome { status: done.status.code().unwrap(), stdout, stderr }
    }

    #[track_caller]
    fn ok(&self, line: &str) -> String {
        let outcome = self.run(line);
        assert_eq!(outcome.status, 0, "{line}\n{}", outcome.stderr);
        outcome.stdout
    }

    #[track_caller]
    fn report(&self, line: &str) -> serde_json::Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    fn values(&self, store: &str) -> Vec<f64> {
        support::numbers(&self.ok(&format!("{store} -")))
    }

    /// An array that a command wrote, as zarrs reads it.
    #[track_caller]
    fn read(&self, array: &str) -> reader::Stored {
        reader::read(&self.path(array))
    }

    #[track_caller]
    fn refused(&self, line: &str, status: i32, saying: &str) {
        let outcome = self.run(line);
        assert!(
            outcome.status == status && outcome.stderr.contains(saying),
            "{line}\n{}: {}",
            outcome.status,
            outcome.stderr
        );
    }
}
