//! Entry points beside jobs: casts and expressions on views, and hooks for the benchmarks and fuzz targets.

#[cfg(feature = "fuzzing")]
pub mod fuzzing;
pub mod probes;
pub(crate) mod views;
