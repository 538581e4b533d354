"""Writing the formats of microscopes with other libraries."""

import h5py
import numpy as np
import tensorstore
import tifffile

from stores import ome


def letters(text):
    return np.array(list(str(text)), "S1")


def write_imaris(path, values, *, size=(2.0, 0.5, 0.25), start=(0, 0, 0), names=None, seconds=None, **options):
    """Values by time, channel, z, y and x, padded as Imaris pads them. `start` is the outer corner."""
    times, channels, *shape = values.shape
    padded = [-(-length // 8) * 8 for length in shape]
    with h5py.File(path, "w") as file:
        file.attrs["ImarisDataSet"] = letters("ImarisDataSet")
        for level, time, channel in np.ndindex(2, times, channels):
            group = file.create_group(f"DataSet/ResolutionLevel {level}/TimePoint {time}/Channel {channel}")
            data = group.create_dataset("Data", padded, values.dtype, **options)
            data[tuple(map(slice, shape))] = values[time, channel] * (1 - level)
            group.attrs.update({f"ImageSize{axis}": letters(length) for axis, length in zip("ZYX", shape, strict=True)})
        image = {"Unit": "um"} | dict(zip("ZYX", shape, strict=True))
        for axis in range(3):
            image[f"ExtMin{2 - axis}"], image[f"ExtMax{2 - axis}"] = start[axis], start[axis] + size[axis] * shape[axis]
        stamps = np.datetime64("2024-02-28T23:59:00.000") + np.array(seconds or range(0, 30 * times, 30), "m8[s]")
        info = {
            "Image": image,
            "TimeInfo": {f"TimePoint{n + 1}": str(own).replace("T", " ") for n, own in enumerate(stamps)},
        }
        for channel in range(channels):
            info[f"Channel {channel}"] = {
                "Name": names[channel] if names else f"dye {channel}",
                "Color": "0.000 1.000 0.502",
            }
        for name, items in info.items():
            file.create_group(f"DataSetInfo/{name}").attrs.update({key: letters(own) for key, own in items.items()})
    return path


def write_n5(path, values, block, compression=None, **attributes):
    """`values` and `block` are in C order, and the attributes in N5's."""
    metadata = {"dimensions": values.shape[::-1], "blockSize": block[::-1], "dataType": values.dtype.name}
    metadata |= {"compression": compression or {"type": "gzip"}} | attributes
    spec = {"driver": "n5", "kvstore": {"driver": "file", "path": str(path)}, "metadata": metadata}
    tensorstore.open(spec, create=True).result().write(values.T).result()
    return path


def write_svs(path, pixels, size=0.499, **options):
    """A slide with its thumbnail, a lower level, and the pictures of its label and of the whole glass."""
    head = "Aperio Image Library v12.0.15\r\n"
    options = {"tile": (240, 240), "compression": "jpeg", "photometric": "rgb", "metadata": None} | options
    with tifffile.TiffWriter(path) as file:
        file.write(pixels, description=f"{head}JPEG/RGB Q=70|AppMag = 20|MPP = {size}|Filename = slide", **options)
        file.write(pixels[::8, ::8], description=f"{head}-> small", metadata=None)
        file.write(pixels[::4, ::4], description=head, **options)
        for name, kind in {"label": 1, "macro": 9}.items():
            file.write(pixels[:20, :30], description=f"{head}{name} 30x20", subfiletype=kind, metadata=None)
    return path


def axes(path):
    """The unit, the step and the start of each axis of an image's full level."""
    (image,) = ome(path)["multiscales"]
    terms = {own["type"]: own[own["type"]] for own in image["datasets"][0]["coordinateTransformations"]}
    starts = terms.get("translation", [0] * len(image["axes"]))
    return {
        axis["name"]: (axis.get("unit"), *rest)
        for axis, *rest in zip(image["axes"], terms["scale"], starts, strict=True)
    }
