"""Write the fuzz targets' starting inputs into fuzz/corpus. Arguments are more stores to take arrays from."""

import hashlib
import io
import json
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import numcodecs
import numpy as np
import zarr

HERE = Path(__file__).parent
EXPRESSIONS = [
    "(a-b)/(a+b)", "where(c > 0, a ** 2, nan)[::-1, 1:]", "nanstd(a * c, axis=(0,), keepdims=True, ddof=1) // 3",
    "isin(d % 7, [1, 0x2]) & ~(b << 2 >= 1e3)", "clip(round(a, -1), None, 5) + abs(sum(b) * 2j)",
    "uint8(exp(c[..., 0]))[None]", "time=-1,lat=32", "blosc:zstd:3:bitshuffle", "scale=1e-4,offset=2", "x=in[0:3]",
]  # fmt: skip
URLS = [
    "s3://bucket/a b.zarr/zarr.json", "gs://bucket//a/./b/", "az://container/a.zarr?sig=x%2Fy", "S3A://KEY:se/cret@bucket/a",
    "https://me:p%40ss@host.example:8443/a%20b.zip/inner?token=x[band=3]", "http://[::1]:80/repo@main/%2e%2e/a#top",
]  # fmt: skip


def keep(target: str, data: bytes) -> None:
    folder = HERE / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    (folder / hashlib.sha1(data).hexdigest()).write_bytes(data)


def write_each_codec(folder: Path) -> None:
    values = (np.arange(2000) // 7 % 90).astype("u2")
    blosc = [numcodecs.Blosc(name, 5, shuffle) for name in ("lz4", "zstd", "blosclz", "zlib") for shuffle in (1, 2)]
    others = [numcodecs.get_codec({"id": name}) for name in ("zstd", "gzip", "zlib", "bz2", "lz4", "lzma")]
    for n, codec in enumerate(blosc + others):
        zarr.create_array(folder / str(n), data=values, chunks=values.shape, compressors=codec, zarr_format=2)
    zarr.create_array(folder / "sharded", data=values, chunks=(500,), shards=(2000,))


def zipped(method: int, zip64: bool) -> bytes:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name in ("top/zarr.json", "top/c/0/0", "top\\c\\0\\1", "top/.DS_Store"):
            with archive.open(name, "w", force_zip64=zip64) as member:
                member.write(name.encode() * 9)
    return data.getvalue()


def harvest(root: Path) -> None:
    for file in [*root.rglob("zarr.json"), *root.rglob(".zarray")]:
        document = json.loads(file.read_bytes())
        document.pop("consolidated_metadata", None)
        keep("metadata", json.dumps(document).encode())
        document.pop("attributes", None)
        stored = [p for p in file.parent.rglob("[0-9]*") if p.is_file() and p.stat().st_size < 4000]
        if "shape" in document and stored:
            keep("chunk", json.dumps(document).encode() + b"\0" + stored[0].read_bytes())


def main() -> None:
    warnings.simplefilter("ignore")
    for text in EXPRESSIONS:
        keep("expression", text.encode())
    for text in URLS:
        keep("url", text.encode())
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2):
        keep("zip", zipped(method, False))
        keep("zip", zipped(method, True))
    for file in (HERE.parent / "fixtures/files").iterdir():
        keep("file", file.read_bytes())
    inputs = HERE.parent / "fixtures/inputs"
    for file in filter(Path.is_file, inputs.iterdir()):
        keep("file", file.read_bytes())
    for message in (inputs / "packings.grib2").read_bytes().split(b"GRIB")[1:]:
        keep("grib", message[12:-4])
    keep("grib_index", b'1:0:d=2024010100:TMP:surface:anl:\n{"param": "2t", "_offset": 200}')
    for file in inputs.glob("*.jp2"):
        keep("jpeg2000", file.read_bytes()[12:])
    with tempfile.TemporaryDirectory() as folder:
        write_each_codec(Path(folder))
        for root in [folder, str(HERE.parent / "fixtures"), *sys.argv[1:]]:
            harvest(Path(root))


if __name__ == "__main__":
    main()
