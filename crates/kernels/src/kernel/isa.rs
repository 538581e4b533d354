//! The instruction set as a value, so that tests can run every one that the CPU has.

use std::sync::OnceLock;

use crate::error::{Error, Result};

const CAP_VARIABLE: &str = "ZARR_CONVERT_SIMD";

/// The instruction sets, from the least to the most capable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Features {
    /// Whatever the compiler's baseline for the target is.
    Scalar,
    Neon,
    /// x86-64-v3: AVX2, FMA, F16C, BMI1, BMI2, LZCNT and POPCNT.
    Avx2,
    /// x86-64-v4: x86-64-v3, and AVX-512 F, BW, DQ and VL.
    Avx512,
}

impl Features {
    const ALL: [Self; 4] = [Self::Scalar, Self::Neon, Self::Avx2, Self::Avx512];

    fn name(self) -> &'static str {
        match self {
            Self::Scalar => "scalar",
            Self::Neon => "neon",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }

    fn is_present(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        macro_rules! detected {
            ($($feature:tt),*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
        }
        match self {
            Self::Scalar => true,
            Self::Neon => cfg!(all(target_arch = "aarch64", target_feature = "neon")),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => detected!("avx2", "fma", "f16c", "bmi1", "bmi2", "lzcnt", "popcnt"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => Self::Avx2.is_present() && detected!("avx512f", "avx512bw", "avx512dq", "avx512vl"),
            #[cfg(not(target_arch = "x86_64"))]
            Self::Avx2 | Self::Avx512 => false,
        }
    }
}

/// An instruction set that this CPU has: there is no other way to make one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Features);

impl Isa {
    /// The instruction set that every CPU has.
    pub const PORTABLE: Self = Self(Features::Scalar);

    /// The best instruction set, capped by `ZARR_CONVERT_SIMD`.
    pub fn detect() -> Result<Self> {
        static BEST: OnceLock<Result<Isa>> = OnceLock::new();
        BEST.get_or_init(|| Self::capped(&std::env::var_os(CAP_VARIABLE).unwrap_or_default().to_string_lossy())).clone()
    }

    /// Every instruction set that this CPU has, from the least.
    #[cfg(test)]
    pub fn available() -> Vec<Self> {
        Features::ALL.into_iter().filter(|isa| isa.is_present()).map(Self).collect()
    }

    /// The best instruction set that is not above the named one. No name is no cap.
    pub(super) fn capped(name: &str) -> Result<Self> {
        let cap = Features::ALL.into_iter().rfind(|isa| name.is_empty() || isa.name().eq_ignore_ascii_case(name));
        let cap = cap.ok_or_else(|| {
            Error::usage(format!("{CAP_VARIABLE} is {name:?}; set it to scalar, avx2, avx512 or neon, or unset it"))
        })?;
        Ok(Self(Features::ALL.into_iter().rfind(|&isa| isa <= cap && isa.is_present()).unwrap_or(Features::Scalar)))
    }

    pub fn name(self) -> &'static str {
        self.0.name()
    }

    /// Whether AVX2, FMA, F16C, BMI1, BMI2, LZCNT and POPCNT may be used.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    pub fn has_avx2(self) -> bool {
        self.0 >= Features::Avx2
    }

    /// Whether AVX-512 F, BW, DQ and VL may be used too.
    #[cfg(target_arch = "x86_64")]
    pub fn has_avx512(self) -> bool {
        self.0 >= Features::Avx512
    }
}
