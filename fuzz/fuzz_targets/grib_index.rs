#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| zarr_convert::fuzzing::grib_index(data));
