"""Counts the images that the search for copies joins in public sets, and the planted versions that it finds.

    STEADFIT_TEST_DATA=/path/to/data python benchmarks/copies.py OUT

OUT gets a sheet of each set's joined pairs, since only looking tells a real copy from a mistake.
"""

import gzip
import io
import os
import sys
import tarfile
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from tabulate import tabulate

from steadfit.data.examples import Examples
from steadfit.data.read.images.copies import find_copies, find_versions

DATA = Path(os.environ.get("STEADFIT_TEST_DATA") or sys.exit("Set STEADFIT_TEST_DATA."))
PLANTED = 100  # for each change
CHANGES = {
    "mirrored": ImageOps.mirror,
    "90°": lambda image: image.rotate(90, expand=True),
    **{f"{angle}°": lambda image, angle=angle: image.rotate(angle, Image.BILINEAR) for angle in (5, 15, 30)},
}


def clothing():
    with tarfile.open(DATA / "clothing.tar.gz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            yield Image.open(io.BytesIO(archive.extractfile(member).read())).convert("RGB"), member.name.split("/")[-2]


def mnist():
    for part in ("train", "t10k"):
        x, y = (gzip.decompress(next(DATA.glob(f"mnist/{part}-{kind}*")).read_bytes()) for kind in ("images", "labels"))
        yield from zip(map(Image.fromarray, np.frombuffer(x[16:], np.uint8).reshape(-1, 28, 28)), y[8:], strict=True)


def cifar10():
    for path in sorted(DATA.glob("cifar10/*.webp")):
        sheet = np.asarray(Image.open(path).convert("RGB"))
        tiles = sheet.reshape(len(sheet) // 32, 32, -1, 32, 3).swapaxes(1, 2).reshape(-1, 32, 32, 3)
        yield from ((Image.fromarray(tile), path.stem.split("-")[1]) for tile in tiles)


def as_jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=85)
    return Image.open(file)


def measure(read, side: int, out: Path) -> dict:
    images, labels = map(list, zip(*read(), strict=True))
    count, sources = len(images), np.random.default_rng(0).permutation(len(images))[: PLANTED * len(CHANGES)]
    for change, rows in zip(CHANGES.values(), sources.reshape(len(CHANGES), -1), strict=True):
        images += [as_jpeg(change(images[row])) for row in rows]
        labels += [labels[row] for row in rows]
    x = np.stack([np.atleast_3d(image.resize((side, side), Image.BILINEAR)) for image in images])
    with TemporaryDirectory() as scratch:
        copies, began = find_copies(x, Path(scratch)), time.perf_counter()
        rows = pd.DataFrame({"copies": copies, "versions": find_versions(x, Path(scratch)), "target": labels})
        seconds = time.perf_counter() - began
    sets = Examples(rows, None).with_versions_as_copies().column("copies")
    first = np.unique(sets, return_index=True)[1][np.unique(sets, return_inverse=True)[1]]
    joined = np.flatnonzero((first != np.arange(len(x)))[:count] & (copies == np.arange(len(x)))[:count])
    sheet = Image.new("RGB", (10 * 136, 68 * (min(len(joined), 150) // 10 + 1)), "white")
    for place, row in enumerate(joined[:: len(joined) // 150 + 1]):
        for shift, index in enumerate((first[row], row)):
            sheet.paste(images[index].resize((64, 64)), (place % 10 * 136 + 64 * shift, place // 10 * 68))
    sheet.save(out / f"{read.__name__}.png")
    found = (sets[count:] == sets[sources]).reshape(len(CHANGES), -1).mean(axis=1)
    plain = int((copies != np.arange(len(x)))[:count].sum())
    figures = {"": read.__name__, "images": count, "copies": plain, "versions": len(joined), "seconds": seconds}
    return figures | {name: f"{share:.0%}" for name, share in zip(CHANGES, found, strict=True)}


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    table = [measure(read, side, folder) for read, side in ((clothing, 128), (mnist, 28), (cifar10, 32))]
    print(tabulate(table, "keys", "github", ".1f"))
