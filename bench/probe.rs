//! The native half of the benchmarks. `compare.py` and `kernels.py` run it.

use std::error::Error;
use std::path::Path;

use zarr_convert::probes::{Stopwatch, floor};

const USAGE: &str = "usage: probe floor THREADS moves|codes OUTPUT COPY INPUT...
       probe kernels, with lines of EXPRESSION FROM TO numpy|checked LENGTH STEP on stdin";

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match &args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["floor", threads, mode, output, copy, inputs @ ..] => {
            let inputs: Vec<_> = inputs.iter().map(Path::new).collect();
            println!("{}", floor(&inputs, output.as_ref(), copy.as_ref(), threads.parse()?, *mode == "moves")?);
        }
        ["kernels"] => {
            let mut stopwatch = Stopwatch::default();
            for line in std::io::stdin().lines() {
                let line = line?;
                let [expression, from, to, rule, len, step] = line.split(' ').collect::<Vec<_>>()[..] else {
                    return Err(USAGE.into());
                };
                println!(
                    "{}",
                    stopwatch.time(
                        expression,
                        [from.parse()?, to.parse()?],
                        rule == "numpy",
                        len.parse()?,
                        step.parse()?
                    )?
                );
            }
        }
        _ => return Err(USAGE.into()),
    }
    Ok(())
}
