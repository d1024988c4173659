"""Paste a patch on picture files. Needs no model and no torch."""

import os
import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from gpatch.errors import InputError
from gpatch.files import refuse_to_overwrite, write_atomically
from gpatch.images.decoding import decode
from gpatch.patches.file import Patch, PatchSource, load_patch
from gpatch.settings import listed, parse_position, require_fit


def apply(
    patch: PatchSource,
    images: Sequence[str | os.PathLike[str]] | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    at: str | tuple[int, int] | None = None,
    scale: bool = False,
    seed: int = 0,
) -> list[Path]:
    """Write each picture with the patch on it into `out`, as a PNG of the same name.

    The patch goes on pixel for pixel. With `scale`, it grows to fill the share of the picture that it had in training.
    """
    patch, position, rng = load_patch(patch), None if at is None else parse_position(at), random.Random(seed)
    sources: dict[Path, Path] = {}
    for source in map(Path, listed(images)):
        if not source.is_file():
            raise InputError(f"There is no picture at {source}.")
        output = Path(out) / f"{source.stem}.png"
        if sources.setdefault(output, source) != source:
            raise InputError(f"{sources[output]} and {source} would both be written to {output}. Rename one.")
    refuse_to_overwrite(*sources)

    try:
        for output, source in sources.items():
            picture = decode(source)
            sticker = _scaled(patch, picture) if scale else patch.rgba()
            require_fit((sticker.height, sticker.width), (picture.height, picture.width), position, str(source))
            anywhere = rng.randint(0, picture.width - sticker.width), rng.randint(0, picture.height - sticker.height)
            picture.paste(sticker, position or anywhere, sticker)
            write_atomically(output, _quick_png(picture))
    except InputError:
        for output in sources:  # all new, and they would stand in the way of the corrected command
            output.unlink(missing_ok=True)
        raise
    return list(sources)


def _quick_png(picture: Image.Image) -> bytes:
    """One fixed filter, and no search for repeats. Pillow always tries several filters, in four times the time."""
    from imagecodecs import PNG, png_encode

    return bytes(png_encode(np.asarray(picture), level=1, strategy=PNG.STRATEGY.HUFFMAN_ONLY, filter=PNG.FILTER.UP))


def _scaled(patch: Patch, picture: Image.Image) -> Image.Image:
    if patch.share_of_frame is None:
        raise InputError("This patch does not record its model's input size, so it cannot be scaled to match.")
    factor = patch.share_of_frame * min(picture.size) / patch.image.width
    size = max(1, round(patch.image.width * factor)), max(1, round(patch.image.height * factor))
    return patch.rgba().resize(size, Image.Resampling.LANCZOS)
