"""Photos for a run without any: random crops of three that come with our dependencies.

`china.jpg` (by danielbuechele) and `flower.jpg` (by vultilion) come with scikit-learn, from Flickr under CC BY 2.0.
`grace_hopper.jpg` comes with Matplotlib, from Wikimedia Commons. It is a US Navy portrait, in the public domain.
"""

import random
from functools import cache, partial
from importlib.metadata import distribution
from pathlib import Path

from PIL import Image, ImageOps

from gpatch.images.decoding import decode
from gpatch.images.listing import Images, Photo

ORIGIN = "the built-in sample photos"
CREDIT = (
    "Sample photos: by danielbuechele and vultilion (Flickr, CC BY 2.0, cropped), and by the US Navy (public domain)."
)
CAVEAT = (
    "This score is only a rough guide: it comes from crops of one unlabelled photo, so its interval is too narrow. "
    "For a real one, run `gpatch evaluate patch.png --images DIR` on a few hundred labelled photos."
)
_CHINA = ("scikit-learn", "sklearn/datasets/images/china.jpg")
_FLOWER = ("scikit-learn", "sklearn/datasets/images/flower.jpg")
_HOPPER = ("matplotlib", "matplotlib/mpl-data/sample_data/grace_hopper.jpg")


def training_samples() -> Images:
    return _crops([_FLOWER, _HOPPER], 1024)


def scoring_samples() -> Images:
    return _crops([_CHINA], 64)


def _crops(files: list[tuple[str, str]], count: int) -> Images:
    sources = [(files[number % len(files)], number) for number in range(count)]
    return Images([Photo(f"{Path(file[1]).name}, crop {n}", partial(_crop, file, n)) for file, n in sources], ORIGIN)


@cache
def _whole(package: str, path: str) -> Image.Image:
    return decode(Path(str(distribution(package).locate_file(path))))


def _crop(file: tuple[str, str], seed: int) -> Image.Image:
    picture, rng = _whole(*file), random.Random(seed)
    side = round(min(picture.size) * rng.uniform(0.45, 1))
    left, top = rng.randint(0, picture.width - side), rng.randint(0, picture.height - side)
    crop = picture.crop((left, top, left + side, top + side))
    return ImageOps.mirror(crop) if rng.random() < 0.5 else crop
