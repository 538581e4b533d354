//! Whether `--device cuda` is likely to save time. The figures are those of docs/gpu.md and bench/README.md.

use zarr_convert_kernels::kernel::{Binary, Op, Unary};

use super::Pass;
use crate::region;

/// The start-up time of any run on the GPU, and the speed of transfers to and from it.
const START_SECONDS: f64 = 0.35;
const BYTES_PER_SECOND: f64 = 1e10;
/// The time that one core takes for each byte of a step's result, in nanoseconds.
const PLAIN_STEP: f64 = 0.015;
const FUNCTION_STEP: f64 = 0.12;

fn step_cost(op: Op) -> f64 {
    use Unary::*;
    let is_function = matches!(
        op,
        Op::Unary(
            Exp | Exp2
                | Expm1
                | Log
                | Log2
                | Log10
                | Log1p
                | Sin
                | Cos
                | Tan
                | Arcsin
                | Arccos
                | Arctan
                | Sinh
                | Cosh
                | Tanh
                | Cbrt,
            _
        ) | Op::Binary(Binary::Power | Binary::Arctan2 | Binary::Hypot, _)
    );
    op.dtype().size() as f64 * if is_function { FUNCTION_STEP } else { PLAIN_STEP }
}

/// Warns if the CPU is likely to be faster. Reading and writing take as long on either device, so only the arithmetic
/// is weighed against the GPU's overhead.
pub(super) fn warning(passes: &[Pass], threads: usize) -> Option<String> {
    let (mut on_cpu, mut on_gpu) = (0.0, START_SECONDS);
    for (pass, program) in
        passes.iter().filter(|pass| pass.is_on_gpu()).filter_map(|pass| Some((pass, pass.work.program()?)))
    {
        let (tape, elements) = (&program.tape, region::product(pass.shape.iter().copied()) as f64);
        let returned = tape.outputs.iter().filter(|_| pass.partitions.is_empty());
        on_cpu += elements * tape.steps.iter().map(|step| step_cost(step.op)).sum::<f64>() / 1e9 / threads as f64;
        on_gpu += elements * tape.inputs.iter().chain(returned).map(|dtype| dtype.size() as f64).sum::<f64>()
            / BYTES_PER_SECOND;
    }
    (passes.iter().any(Pass::is_on_gpu) && on_cpu < on_gpu).then(|| {
        format!("the CPU is likely to be faster: its arithmetic should take {on_cpu:.2} s, and starting and feeding the GPU {on_gpu:.2} s")
    })
}
