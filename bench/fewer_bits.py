"""Prints the size and error of each way to store a field in fewer bits: the table in docs/types.md."""

import argparse
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import zarr
from numpy.typing import NDArray

CODEC = "blosc:zstd:5:shuffle"
CHOICES = [
    "--dtype f32",
    "--keepbits 16",
    "--keepbits 12",
    "--keepbits 8",
    "--dtype f16",
    "--dtype bf16",
    "--dtype i16 --pack auto",
    "--dtype i16 --pack scale=0.01,offset=273.15",
    "--dtype i16 --pack scale=0.1,offset=273.15",
    "--dtype u8 --pack auto",
    "--dtype float8_e4m3fn",
    "--dtype uint4 --pack auto",
    "--dtype uint2 --pack auto",
    "--dtype uint1 --pack auto",
]


def temperature_field() -> NDArray[np.float32]:
    """Made-up kelvins on a quarter-degree grid: a fall from equator to pole, and weather with a -5/3 spectrum."""
    shape = (720, 1440)
    wavenumber = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1]))
    wavenumber[0, 0] = np.inf
    noise = np.fft.rfft2(np.random.default_rng(0).normal(size=shape))
    weather = np.fft.irfft2(noise * wavenumber ** (-4 / 3), shape)
    climate = 245 + 55 * np.sin(np.linspace(0, np.pi, shape[0]))[:, None]
    return np.asarray(climate + 5 * weather / weather.std(), np.float32)


def chunk_bytes(array: Path) -> int:
    return sum(file.stat().st_size for file in (array / "c").rglob("*") if file.is_file())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", default=os.environ.get("ZARR_CONVERT", "target/release/zarr-convert"))
    binary = parser.parse_args().bin

    def convert(*args: str | Path) -> None:
        subprocess.run([binary, "--overwrite", *args], check=True, capture_output=True)

    field = temperature_field()
    print(f"{field.shape[0]} x {field.shape[1]} float32, {field.min():.0f} to {field.max():.0f} K, {CODEC}\n")
    print("| Flags | Bits a value, no codec | With the codec | Largest error, K | RMS error, K |")
    print("|---|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        source, small, back = (Path(folder) / name for name in ("source", "small", "back"))
        zarr.create_array(source, data=field, chunks=(360, 720))
        for flags in CHOICES:
            bits = []
            for codec in ("none", CODEC):
                convert(source, small, *shlex.split(flags), "--codec", codec)
                bits.append(8 * chunk_bytes(small) / field.size)
            convert(small, back, "--unpack", "--dtype", "f64")
            error = np.asarray(zarr.open_array(back)[...]) - field
            worst, typical = abs(error).max(), np.sqrt(np.mean(error**2))
            print(f"| `{flags}` | {bits[0]:.0f} | {bits[1]:.1f} | {worst:.2g} | {typical:.2g} |")


if __name__ == "__main__":
    main()
