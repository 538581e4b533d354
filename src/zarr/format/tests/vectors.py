"""Writes vectors.jsonl: chunks that numcodecs encoded, each with the CRC-32C of what it decodes them to."""

import base64
import json
from pathlib import Path

import numcodecs as nc
import numpy as np

WAVE = 1000 + 20 * np.sin(np.arange(37) / 3)
STEPS = np.arange(1001) // 7 % 19 * 257
RAW_LZMA = [{"id": 3, "dist": 2}, {"id": 0x21, "preset": 1}]
BYTE_CODECS = [
    *(nc.Zstd(3), nc.Zstd(1, checksum=True), nc.GZip(5), nc.Zlib(1), nc.BZ2(1), nc.LZ4()),
    *(nc.LZMA(), nc.LZMA(format=2), nc.LZMA(format=3, filters=RAW_LZMA)),
    *(nc.CRC32(), nc.CRC32C(), nc.Adler32(), nc.Adler32(location="end"), nc.Fletcher32()),
]
CNAMES = ["blosclz", "lz4", "lz4hc", "zlib", "zstd"]
CASES = [
    *(((WAVE - 900).astype("u1"), [codec]) for codec in BYTE_CODECS),
    *((STEPS.astype("<u2"), [nc.Blosc(cname, 5, nc.Blosc.SHUFFLE)]) for cname in CNAMES),
    (STEPS.astype("<u2"), [nc.Blosc("zstd", 1, nc.Blosc.BITSHUFFLE, blocksize=512)]),
    (STEPS[:1000].astype("<f4"), [nc.Blosc("lz4", 5, nc.Blosc.BITSHUFFLE)]),
    (STEPS.astype("<u2"), [nc.Blosc("blosclz", 9, nc.Blosc.NOSHUFFLE)]),
    (WAVE.astype("<u2"), [nc.Blosc("lz4", 0)]),
    (WAVE.astype(">c8"), []),
    (WAVE > 1000, [nc.PackBits()]),
    (WAVE.astype("<f4"), [nc.Shuffle(4), nc.Zlib(), nc.Fletcher32(), nc.BZ2()]),
    (WAVE.astype("<f4"), [nc.FixedScaleOffset(1000.1, 7.3, "<f4", "<i2")]),
    (WAVE.astype("<f4"), [nc.FixedScaleOffset(1000.1, 7.3, "<f4")]),
    (WAVE.astype("<f4"), [nc.FixedScaleOffset(1000.1, 7.3, "<f4", "<f2")]),
    (WAVE.astype("<i4"), [nc.FixedScaleOffset(1000, 0.3, "<i4", "i1")]),
    (WAVE, [nc.FixedScaleOffset(1000, 10, "<f8", "<i2"), nc.Delta("<i2")]),
    (np.tile(STEPS, 3).astype(">i4"), [nc.Delta(">i4"), nc.Zlib(9)]),
    (WAVE.astype("<i8"), [nc.Delta("<i8", "<i2")]),
    (WAVE.astype("<f2"), [nc.Delta("<f2")]),
    (WAVE, [nc.Delta("<f8", "<f4")]),
    (WAVE, [nc.Quantize(1, "<f8", "<f4")]),
    (WAVE, [nc.AsType(">f4", "<f8")]),
    (WAVE.astype("<f4"), [nc.BitRound(5)]),
]


def vector(values: np.ndarray, codecs: list) -> str:
    chunk = values
    for codec in codecs:
        chunk = codec.encode(chunk)
    decoded = chunk
    for codec in reversed(codecs):
        decoded = codec.decode(decoded)
    little = np.frombuffer(decoded, values.dtype).astype(values.dtype.newbyteorder("<"))
    case = {
        "dtype": values.dtype.str,
        "chunks": values.shape,
        "filters": [codec.get_config() for codec in codecs],
        "crc32c": nc.CRC32C.checksum(little.tobytes()),
        "chunk": base64.b64encode(memoryview(chunk).tobytes()).decode(),
    }
    return json.dumps(case, separators=(",", ":")) + "\n"


Path(__file__).with_suffix(".jsonl").write_text("".join(vector(*case) for case in CASES))
