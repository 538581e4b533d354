//! Runs the text of a kernel one thread after another, as the PTX manual describes each instruction.
//! Where the manual leaves a result open it gives an awkward one, so that relying on it shows.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::ops::Range;

use zarr_convert_kernels::error::Result;

use crate::backend::cuda::batch::{DeviceQueue, Launch};
use crate::backend::cuda::layout::ARENA_BYTES;

const ARENA_ADDRESS: u64 = 0x7f00_0000_0000;
/// The blocks of a launch: few, so that each thread takes several tasks.
const BLOCKS: u64 = 2;
const BLOCK_THREADS: u64 = 3;

#[derive(Clone, Copy, PartialEq)]
struct ParsedType {
    letter: u8,
    width: u32,
}

impl ParsedType {
    fn parse(name: &str) -> Option<Self> {
        let width = if name == "pred" { 1 } else { name[1..].parse().ok()? };
        Some(Self { letter: name.as_bytes()[0], width })
    }

    fn mask(self) -> u64 {
        u64::MAX >> (64 - self.width)
    }

    fn integer(self, bits: u64) -> i128 {
        let unused = 64 - self.width;
        if self.letter == b's' { ((bits as i64) << unused >> unused).into() } else { (bits & self.mask()).into() }
    }

    fn float(self, bits: u64) -> f64 {
        match self.width {
            16 => half::f16::from_bits(bits as u16).into(),
            32 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        }
    }

    /// Rounds a result to this type. Rounding `+ - * / sqrt` to `float64` first does not change their `float32` result.
    fn encode(self, value: f64) -> u64 {
        match self.width {
            32 if value.is_nan() => 0x7fff_ffff,
            32 => (value as f32).to_bits().into(),
            _ if value.is_nan() => 0xfff8 << 48,
            _ => value.to_bits(),
        }
    }
}

struct Instruction {
    /// A predicate's cell, and the value at which the instruction runs.
    guard: Option<(usize, u64)>,
    opcode: String,
    modifier: String,
    types: Vec<ParsedType>,
    /// The operands' cells. An address takes two: a register and an offset.
    operands: Vec<usize>,
}

/// A parsed kernel, in which registers, literals, labels and parameters each have a cell.
#[derive(Default)]
struct ParsedKernel {
    names: HashMap<String, usize>,
    cells: Vec<u64>,
    parameters: Vec<usize>,
    code: Vec<Instruction>,
}

impl ParsedKernel {
    fn cell(&mut self, name: &str) -> usize {
        *self.names.entry(name.to_owned()).or_insert_with(|| {
            let hex =
                ["0x", "0f", "0d"].iter().find_map(|prefix| u64::from_str_radix(name.strip_prefix(prefix)?, 16).ok());
            self.cells.push(hex.or(name.parse().ok()).unwrap_or(0xdead_beef_dead_beef));
            self.cells.len() - 1
        })
    }

    fn parse(text: &str) -> Self {
        let mut kernel = Self::default();
        for line in text.lines().map(str::trim) {
            let mut words =
                line.split([' ', ',', ';', '[', ']', '+', '(', ')']).filter(|word| !word.is_empty()).peekable();
            if line.starts_with(".visible") {
                kernel.parameters = words.skip(5).step_by(3).map(|name| kernel.cell(name)).collect();
            } else if let Some(label) = line.strip_suffix(':') {
                let cell = kernel.cell(label);
                kernel.cells[cell] = kernel.code.len() as u64;
            } else if line.ends_with(';') && !line.starts_with(".reg") {
                let guard = words.next_if(|word| word.starts_with('@'));
                let guard =
                    guard.map(|word| (kernel.cell(word.trim_start_matches(['@', '!'])), (!word.contains('!')).into()));
                let parts: Vec<_> = words.next().unwrap().split('.').collect();
                let modifiers: Vec<_> =
                    parts[1..].iter().copied().filter(|part| ParsedType::parse(part).is_none()).collect();
                let (opcode, modifier) = (parts[0].to_owned(), modifiers.join("."));
                let types = parts.into_iter().filter_map(ParsedType::parse).collect();
                let operands = words.map(|word| kernel.cell(word)).collect();
                kernel.code.push(Instruction { guard, opcode, modifier, types, operands });
            }
        }
        kernel
    }

    fn launch(&mut self, args: &[u32], memory: &mut [u8]) {
        assert_eq!(self.parameters.len(), 1 + args.len());
        let specials = ["%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x"].map(|name| self.cell(name));
        for thread in (0..BLOCKS * BLOCK_THREADS).rev() {
            let mut cells = self.cells.clone();
            let values = [thread % BLOCK_THREADS, BLOCK_THREADS, thread / BLOCK_THREADS, BLOCKS, ARENA_ADDRESS];
            let values = values.into_iter().chain(args.iter().map(|&arg| arg.into()));
            specials.iter().chain(&self.parameters).zip(values).for_each(|(&cell, value)| cells[cell] = value);
            self.thread(&mut cells, memory);
        }
    }

    fn thread(&self, cells: &mut [u64], memory: &mut [u8]) {
        let mut next = 0;
        loop {
            let Instruction { guard, opcode, modifier, types, operands } = &self.code[next];
            next += 1;
            if guard.is_some_and(|(cell, wanted)| cells[cell] != wanted) {
                continue;
            }
            let [first, a, b, c] = std::array::from_fn(|n| operands.get(n).map_or(0, |&cell| cells[cell]));
            match (opcode.as_str(), modifier.as_str()) {
                ("ret", "") => return,
                ("bra", "") => next = first as usize,
                ("ld", "global") => {
                    // A register wider than the type is filled by extension.
                    let register = if types[0].width == 64 { u64::MAX } else { u32::MAX.into() };
                    cells[operands[0]] = types[0].integer(word(access(memory, a + b, types[0]))) as u64 & register;
                }
                ("st", "global") | ("red", "global.add" | "global.max") => {
                    let bytes = access(memory, first + a, types[0]);
                    let value = match modifier.as_str() {
                        "global.add" => word(bytes) + b,
                        "global.max" => word(bytes).max(b),
                        _ => b,
                    };
                    bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
                }
                ("cvt", _) => cells[operands[0]] = convert(modifier, types[0], types[1], a) & types[0].mask(),
                ("setp", _) => cells[operands[0]] = compare(modifier, types[0], a, b).into(),
                _ if types[0].letter == b'f' => cells[operands[0]] = float(opcode, modifier, types[0], [a, b, c]),
                _ => cells[operands[0]] = integer(opcode, modifier, types[0], [a, b, c]) as u64 & types[0].mask(),
            }
        }
    }
}

fn access(memory: &mut [u8], address: u64, ty: ParsedType) -> &mut [u8] {
    let (start, size) = ((address - ARENA_ADDRESS) as usize, ty.width as usize / 8);
    assert_eq!(start % size, 0, "a misaligned access");
    &mut memory[start..start + size]
}

fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

fn integer(opcode: &str, modifier: &str, ty: ParsedType, [a, b, c]: [u64; 3]) -> i128 {
    let (x, y, count) = (ty.integer(a), ty.integer(b), (b as u32).min(ty.width));
    match (opcode, modifier) {
        ("mov", "") | ("ld", "param") | ("cvta", "to.global") => x,
        ("selp", "") => [y, x][c as usize],
        ("add", "") => x + y,
        ("sub", "") => x - y,
        ("mul", "lo") => x.wrapping_mul(y),
        ("mul", "hi") => x.wrapping_mul(y) >> ty.width,
        ("div", "") => x / y,
        ("rem", "") => x % y,
        ("min", "") => x.min(y),
        ("max", "") => x.max(y),
        ("and", "") => x & y,
        ("or", "") => x | y,
        ("xor", "") => x ^ y,
        ("not", "") => !x,
        ("shl", "") => x << count,
        ("shr", "") => x >> count,
        _ => panic!("no integer instruction {opcode}.{modifier}"),
    }
}

/// Runs a float instruction. Arithmetic with no rounding mode is refused, as the assembler would be free to fuse it.
fn float(opcode: &str, modifier: &str, ty: ParsedType, operands: [u64; 3]) -> u64 {
    let [x, y, z] = operands.map(|bits| ty.float(bits));
    ty.encode(match (opcode, modifier) {
        // Through `f64` a fused multiply-add would be rounded twice.
        ("fma", "rn") if ty.width == 32 => (x as f32).mul_add(y as f32, z as f32).into(),
        ("fma", "rn") => x.mul_add(y, z),
        ("add", "rn") => x + y,
        ("sub", "rn") => x - y,
        ("mul", "rn") => x * y,
        ("div", "rn") => x / y,
        ("sqrt", "rn") => x.sqrt(),
        ("abs", "") => x.abs(),
        ("neg", "") => -x,
        _ => panic!("no float instruction {opcode}.{modifier}"),
    })
}

fn compare(relation: &str, ty: ParsedType, a: u64, b: u64) -> bool {
    let order =
        if ty.letter == b'f' { ty.float(a).partial_cmp(&ty.float(b)) } else { Some(ty.integer(a).cmp(&ty.integer(b))) };
    match relation {
        "lt" => order.is_some_and(Ordering::is_lt),
        "le" => order.is_some_and(Ordering::is_le),
        "gt" => order.is_some_and(Ordering::is_gt),
        "ge" => order.is_some_and(Ordering::is_ge),
        "eq" => order.is_some_and(Ordering::is_eq),
        "ne" => order.is_some_and(Ordering::is_ne),
        "neu" => order.is_none_or(Ordering::is_ne),
        "nan" => order.is_none(),
        _ => panic!("no relation {relation}"),
    }
}

fn convert(rounding: &str, to: ParsedType, from: ParsedType, bits: u64) -> u64 {
    if from.letter != b'f' {
        let value = from.integer(bits);
        if to.letter != b'f' {
            return value as u64;
        }
        let nearest = if to.width == 32 { f64::from(value as f32) } else { value as f64 };
        let error = (nearest as i128 - value).signum();
        let is_wrong_side = match rounding {
            "rn" => false,
            "rz" => error != 0 && error == value.signum(),
            "rp" => error < 0,
            "rm" => error > 0,
            _ => panic!("no rounding {rounding:?} of an integer"),
        };
        return to.encode(nearest).wrapping_add_signed(if is_wrong_side {
            -(error * value.signum()) as i64
        } else {
            0
        });
    }
    let value = from.float(bits);
    let value = match rounding {
        "rni" => value.round_ties_even(),
        "rzi" => value.trunc(),
        "rpi" => value.ceil(),
        "rmi" => value.floor(),
        "rn" | "" => value,
        _ => panic!("no rounding {rounding:?} of a float"),
    };
    match to.letter {
        b'f' => to.encode(value),
        _ if value.is_nan() => 1 << (to.width - 1) | 5,
        b'u' => (value as u64).min(to.mask()),
        _ => (value as i128).clamp(-1 << (to.width - 1), (to.mask() / 2).into()) as u64,
    }
}

/// A device whose memory is apart from the host's, so that a missing copy shows.
pub(super) struct Interpreter {
    host: Vec<u8>,
    device: Vec<u8>,
}

impl Interpreter {
    pub fn new() -> Self {
        Self { host: vec![0x5a; ARENA_BYTES], device: vec![0xa5; ARENA_BYTES] }
    }
}

impl DeviceQueue for Interpreter {
    fn host(&mut self) -> &mut [u8] {
        &mut self.host
    }

    fn run(&mut self, upload: &[Range<usize>], launches: &[Launch], download: &[Range<usize>]) -> Result<()> {
        upload.iter().for_each(|range| self.device[range.clone()].copy_from_slice(&self.host[range.clone()]));
        launches
            .iter()
            .for_each(|launch| ParsedKernel::parse(&launch.entry.text).launch(launch.args, &mut self.device));
        download.iter().for_each(|range| self.host[range.clone()].copy_from_slice(&self.device[range.clone()]));
        Ok(())
    }
}
