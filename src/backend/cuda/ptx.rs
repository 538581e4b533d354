//! Writes one PTX kernel. Values know their types, so an operator picks its own instruction.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Shl, Shr, Sub};

/// What every module starts with. The driver compiles it for this generation and any later one.
pub(super) const HEADER: &str = ".version 6.0\n.target sm_60\n.address_size 64\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    Pred,
    U32,
    S32,
    U64,
    S64,
    F32,
    F64,
}

use Type::*;

impl Type {
    pub fn width(self) -> u32 {
        match self {
            Pred => 1,
            U32 | S32 | F32 => 32,
            U64 | S64 | F64 => 64,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, F32 | F64)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, S32 | S64)
    }

    pub fn unsigned(self) -> Self {
        if self.width() == 64 { U64 } else { U32 }
    }

    pub fn signed(self) -> Self {
        if self.width() == 64 { S64 } else { S32 }
    }

    fn name(self) -> &'static str {
        ["pred", "u32", "s32", "u64", "s64", "f32", "f64"][self as usize]
    }

    /// The index in `CLASSES` of the registers that hold this type.
    fn class(self) -> usize {
        self.width() as usize / 32
    }
}

/// The declared type and the prefix of each kind of register. Being untyped, they reinterpret for free.
const CLASSES: [(&str, &str); 3] = [("pred", "%p"), ("b32", "%r"), ("b64", "%d")];

/// The directions in which `cvt` rounds.
#[derive(Clone, Copy)]
pub(super) enum Round {
    Nearest,
    Zero,
    Up,
    Down,
}

impl Round {
    fn name(self) -> &'static str {
        ["rn", "rz", "rp", "rm"][self as usize]
    }
}

/// A kernel's text. The name holds a digest of the body, so equal kernels are compiled once.
#[derive(Clone, Debug)]
pub(super) struct PtxKernel {
    pub name: String,
    pub text: String,
}

#[derive(Default)]
pub(super) struct PtxBuilder {
    parameters: RefCell<Vec<String>>,
    prologue: RefCell<String>,
    body: RefCell<String>,
    registers: [Cell<u32>; 3],
    labels: Cell<u32>,
}

impl PtxBuilder {
    fn line(&self, text: fmt::Arguments) {
        self.body.borrow_mut().push_str(&format!("    {text};\n"));
    }

    fn register(&self, ty: Type) -> PtxValue<'_> {
        let count = &self.registers[ty.class()];
        PtxValue { builder: self, ty, place: ValueLocation::Register(count.replace(count.get() + 1)) }
    }

    fn emit(&self, ty: Type, opcode: fmt::Arguments, args: &[PtxValue]) -> PtxValue<'_> {
        let (result, args) = (self.register(ty), args.iter().map(PtxValue::to_string).collect::<Vec<_>>());
        self.line(format_args!("{opcode} {result}, {}", args.join(", ")));
        result
    }

    /// The value with these bits.
    pub fn constant(&self, ty: Type, bits: u64) -> PtxValue<'_> {
        match ty {
            Pred => self.constant(U32, bits).ne(0),
            _ => PtxValue { builder: self, ty, place: ValueLocation::Immediate(bits & u64::MAX >> (64 - ty.width())) },
        }
    }

    /// The kernel's next parameter.
    pub fn parameter(&self, ty: Type, name: &str) -> PtxValue<'_> {
        self.parameters.borrow_mut().push(format!(".param .{} {name}", ty.name()));
        let value = self.register(ty);
        self.line(format_args!("ld.param.{} {value}, [{name}]", ty.name()));
        value
    }

    /// The kernel's next parameter, an address in device memory.
    pub fn pointer(&self, name: &str) -> PtxValue<'_> {
        self.emit(U64, format_args!("cvta.to.global.u64"), &[self.parameter(U64, name)])
    }

    /// This thread's number, and how many there are.
    pub fn thread(&self) -> (PtxValue<'_>, PtxValue<'_>) {
        let [thread, threads, block, blocks] = ["tid", "ntid", "ctaid", "nctaid"].map(|name| {
            let value = self.register(U32);
            self.line(format_args!("mov.u32 {value}, %{name}.x"));
            value
        });
        (block * threads + thread, blocks * threads)
    }

    /// A number that is zero when the kernel starts, wherever it is first needed.
    pub fn zeroed(&self, ty: Type) -> PtxValue<'_> {
        let value = self.register(ty);
        self.prologue.borrow_mut().push_str(&format!("    mov.{} {value}, 0;\n", CLASSES[ty.class()].0));
        value
    }

    /// A `while` loop. What it changes must be a [`Value::variable`].
    pub fn repeat<'a, T>(&'a self, condition: impl FnOnce() -> PtxValue<'a>, body: impl FnOnce() -> T) -> T {
        let number = self.labels.replace(self.labels.get() + 1);
        self.body.borrow_mut().push_str(&format!("again{number}:\n"));
        self.line(format_args!("@!{} bra done{number}", condition()));
        let result = body();
        self.line(format_args!("bra again{number}"));
        self.body.borrow_mut().push_str(&format!("done{number}:\n"));
        result
    }

    /// An `if`. What it changes must be a [`Value::variable`].
    pub fn when<T>(&self, condition: PtxValue, body: impl FnOnce() -> T) -> T {
        let number = self.labels.replace(self.labels.get() + 1);
        self.line(format_args!("@!{condition} bra done{number}"));
        let result = body();
        self.body.borrow_mut().push_str(&format!("done{number}:\n"));
        result
    }

    pub fn finish(&self, kind: &str) -> PtxKernel {
        let declare = |((ty, prefix), count): (&(&str, &str), &Cell<u32>)| {
            format!("    .reg .{ty} {prefix}<{}>;\n", count.get() + 1)
        };
        let registers: String = CLASSES.iter().zip(&self.registers).map(declare).collect();
        let (parameters, prologue, body) = (self.parameters.borrow(), self.prologue.borrow(), self.body.borrow());
        let rest = format!("({})\n{{\n{registers}{prologue}{body}    ret;\n}}\n", parameters.join(", "));
        let name = format!("{kind}_{:032x}", xxhash_rust::xxh3::xxh3_128(rest.as_bytes()));
        PtxKernel { text: format!("\n.visible .entry {name}{rest}"), name }
    }
}

#[derive(Clone, Copy)]
enum ValueLocation {
    Register(u32),
    Immediate(u64),
}

#[derive(Clone, Copy)]
pub(super) struct PtxValue<'a> {
    pub builder: &'a PtxBuilder,
    pub ty: Type,
    place: ValueLocation,
}

impl fmt::Display for PtxValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.place, self.ty) {
            (ValueLocation::Register(number), ty) => write!(f, "{}{number}", CLASSES[ty.class()].1),
            (ValueLocation::Immediate(bits), F32) => write!(f, "0f{bits:08X}"),
            (ValueLocation::Immediate(bits), F64) => write!(f, "0d{bits:016X}"),
            (ValueLocation::Immediate(bits), _) if bits < 1 << 16 => write!(f, "{bits}"),
            (ValueLocation::Immediate(bits), _) => write!(f, "0x{bits:X}"),
        }
    }
}

/// A value, or a literal that takes the type of the value beside it.
pub(super) trait PtxOperand<'a> {
    fn with_type_of(self, other: PtxValue<'a>) -> PtxValue<'a>;
}

impl<'a> PtxOperand<'a> for PtxValue<'a> {
    fn with_type_of(self, other: PtxValue<'a>) -> PtxValue<'a> {
        self.read_as(other.ty)
    }
}

macro_rules! literals {
    ($($type:ty),*) => {$(
        impl<'a> PtxOperand<'a> for $type {
            #[allow(clippy::unnecessary_cast)]
            fn with_type_of(self, other: PtxValue<'a>) -> PtxValue<'a> {
                let bits = match other.ty {
                    F32 => (self as f32).to_bits().into(),
                    F64 => (self as f64).to_bits(),
                    _ => self as u64,
                };
                other.builder.constant(other.ty, bits)
            }
        }
    )*};
}
literals!(i32, u32, u64, i128, f64);

macro_rules! comparisons {
    ($($name:ident),*) => {$(
        /// An ordered comparison: false if either side is NaN.
        pub fn $name(self, other: impl PtxOperand<'a>) -> Self {
            self.compare(stringify!($name), other)
        }
    )*};
}

impl<'a> PtxValue<'a> {
    /// `literal` in this value's type.
    pub fn like(self, literal: impl PtxOperand<'a>) -> Self {
        literal.with_type_of(self)
    }

    /// The same bits as another type of the same width.
    pub fn read_as(self, ty: Type) -> Self {
        debug_assert_eq!(self.ty.width(), ty.width());
        Self { ty, ..self }
    }

    pub fn bits(self) -> Self {
        if self.ty == Pred { self } else { self.read_as(self.ty.unsigned()) }
    }

    fn class(self) -> &'static str {
        CLASSES[self.ty.class()].0
    }

    /// A copy that [`Self::set`] may change.
    pub fn variable(self) -> Self {
        self.builder.emit(self.ty, format_args!("mov.{}", self.class()), &[self.bits()])
    }

    pub fn set(self, value: Self) {
        self.builder.line(format_args!("mov.{} {self}, {}", self.class(), value.bits()));
    }

    fn emit_typed(self, opcode: &str, args: &[Self]) -> Self {
        self.builder.emit(self.ty, format_args!("{opcode}.{}", self.ty.name()), args)
    }

    /// Emits an arithmetic instruction. A float instruction with its rounding spelled out is never fused with another.
    fn arithmetic(self, [integer, float]: [&str; 2], other: impl PtxOperand<'a>) -> Self {
        self.emit_typed(if self.ty.is_float() { float } else { integer }, &[self, other.with_type_of(self)])
    }

    fn bitwise(self, opcode: &str, other: impl PtxOperand<'a>) -> Self {
        let args = [self.bits(), other.with_type_of(self).bits()];
        self.builder.emit(self.ty, format_args!("{opcode}.{}", self.class()), &args)
    }

    fn compare(self, relation: &str, other: impl PtxOperand<'a>) -> Self {
        self.builder.emit(Pred, format_args!("setp.{relation}.{}", self.ty.name()), &[self, other.with_type_of(self)])
    }

    comparisons!(lt, le, gt, ge, eq);

    /// Whether the values differ: true if either is NaN.
    pub fn ne(self, other: impl PtxOperand<'a>) -> Self {
        self.compare(if self.ty.is_float() { "neu" } else { "ne" }, other)
    }

    pub fn is_nan(self) -> Self {
        self.compare("nan", self)
    }

    /// `yes` where this predicate holds, and `no` elsewhere, bits untouched.
    pub fn choose(self, yes: Self, no: impl PtxOperand<'a>) -> Self {
        let no = no.with_type_of(yes);
        if yes.ty == Pred {
            return self & yes | !self & no;
        }
        self.builder.emit(yes.ty, format_args!("selp.{}", yes.class()), &[yes.bits(), no.bits(), self])
    }

    /// This value, or `other` where `condition` holds.
    pub fn unless(self, condition: Self, other: impl PtxOperand<'a>) -> Self {
        condition.choose(other.with_type_of(self), self)
    }

    /// The lesser of two integers.
    pub fn min(self, other: impl PtxOperand<'a>) -> Self {
        self.emit_typed("min", &[self, other.with_type_of(self)])
    }

    /// The greater of two integers.
    pub fn max(self, other: impl PtxOperand<'a>) -> Self {
        self.emit_typed("max", &[self, other.with_type_of(self)])
    }

    /// The upper half of an integer product.
    pub fn mul_high(self, other: Self) -> Self {
        self.emit_typed("mul.hi", &[self, other])
    }

    /// The magnitude of a float.
    pub fn abs(self) -> Self {
        self.emit_typed("abs", &[self])
    }

    /// `self * factor + term`, rounded once.
    pub fn mul_add(self, factor: impl PtxOperand<'a>, term: impl PtxOperand<'a>) -> Self {
        self.emit_typed("fma.rn", &[self, factor.with_type_of(self), term.with_type_of(self)])
    }

    pub fn sqrt(self) -> Self {
        self.emit_typed("sqrt.rn", &[self])
    }

    fn convert(self, rounding: &str, ty: Type) -> Self {
        let source = if matches!(self.place, ValueLocation::Immediate(_)) { self.variable() } else { self };
        self.builder.emit(ty, format_args!("cvt{rounding}.{}.{}", ty.name(), self.ty.name()), &[source])
    }

    /// A float rounded to a whole number of the same type.
    pub fn whole(self, round: Round) -> Self {
        self.convert(&format!(".{}i", round.name()), self.ty)
    }

    /// An integer, or a wider float, as a float.
    pub fn rounded(self, ty: Type, round: Round) -> Self {
        self.convert(&format!(".{}", round.name()), ty)
    }

    /// As Rust's `as`, except that NaN gives an unspecified integer.
    pub fn to(self, ty: Type) -> Self {
        match (self.ty, ty) {
            (from, to) if from == to => self,
            (Pred, _) => self.choose(self.builder.constant(ty, 0).like(1), 0),
            (F32, F64) => self.convert("", ty),
            (_, F32 | F64) => self.rounded(ty, Round::Nearest),
            (F32 | F64, _) => self.convert(".rzi", ty),
            (from, to) if from.width() == to.width() => self.read_as(ty),
            _ => self.convert("", ty),
        }
    }

    /// The `float16` in the low bits, as `float32`.
    pub fn widen_half(self) -> Self {
        self.builder.emit(F32, format_args!("cvt.f32.f16"), &[self.variable()])
    }

    /// Reads `size` bytes from `offset` past this address, and extends them as `ty` asks.
    pub fn load(self, offset: usize, size: usize, ty: Type) -> Self {
        let (value, letter) = (self.builder.register(ty), if ty.is_signed() { 's' } else { 'u' });
        self.builder.line(format_args!("ld.global.{letter}{} {value}, [{self}+{offset}]", 8 * size));
        value
    }

    /// Writes the low `size` bytes of `value`.
    pub fn store(self, offset: usize, size: usize, value: Self) {
        self.builder.line(format_args!("st.global.u{} [{self}+{offset}], {}", 8 * size, value.variable()));
    }

    /// Atomically combines an unsigned `value`, unless it is zero, with the 64 bits at `offset`.
    pub fn accumulate(self, offset: usize, opcode: &str, value: Self) {
        let (any, wide) = (value.ne(0), value.to(U64));
        self.builder.line(format_args!("@{any} red.global.{opcode}.u64 [{self}+{offset}], {wide}"));
    }

    fn count(self, count: impl PtxOperand<'a>) -> Self {
        count.with_type_of(self.builder.constant(U32, 0))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $helper:ident $opcode:expr;)*) => {$(
        impl<'a, T: PtxOperand<'a>> $trait<T> for PtxValue<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.$helper($opcode, other)
            }
        }

        impl<'a> $trait<PtxValue<'a>> for f64 {
            type Output = PtxValue<'a>;

            fn $method(self, other: PtxValue<'a>) -> PtxValue<'a> {
                self.with_type_of(other).$method(other)
            }
        }
    )*};
}

operators! {
    Add add arithmetic ["add", "add.rn"];
    Sub sub arithmetic ["sub", "sub.rn"];
    Mul mul arithmetic ["mul.lo", "mul.rn"];
    Div div arithmetic ["div", "div.rn"];
    BitAnd bitand bitwise "and";
    BitOr bitor bitwise "or";
    BitXor bitxor bitwise "xor";
}

/// The remainder, for integers only.
impl Rem for PtxValue<'_> {
    type Output = Self;

    fn rem(self, other: Self) -> Self {
        self.emit_typed("rem", &[self, other])
    }
}

/// Shifts left. The count has 32 bits, and a count past the width shifts every bit out.
impl<'a, T: PtxOperand<'a>> Shl<T> for PtxValue<'a> {
    type Output = Self;

    fn shl(self, count: T) -> Self {
        self.builder.emit(self.ty, format_args!("shl.{}", self.class()), &[self, self.count(count)])
    }
}

/// Shifts right, with a count as for `<<`. A signed value keeps its sign.
impl<'a, T: PtxOperand<'a>> Shr<T> for PtxValue<'a> {
    type Output = Self;

    fn shr(self, count: T) -> Self {
        self.emit_typed("shr", &[self, self.count(count)])
    }
}

impl Neg for PtxValue<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.ty.is_float() { self.emit_typed("neg", &[self]) } else { self.like(0).sub(self) }
    }
}

impl Not for PtxValue<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.builder.emit(self.ty, format_args!("not.{}", self.class()), &[self.bits()])
    }
}
