"""Which photos there are. Nothing is decoded here, so a folder of any size opens at once."""

from __future__ import annotations

import hashlib
import os
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from gpatch.errors import InputError
from gpatch.files import CHECKPOINT_FILE, PAGE_FILE
from gpatch.images.decoding import SUFFIXES, require_decoder, to_levels
from gpatch.images.label_file import read_labels


class Photo(NamedTuple):
    name: str
    source: str | Tensor | Callable[[], Image.Image]  # a path, uint8 pixels, or a function that makes the picture
    label: str | int | None = None


@dataclass(frozen=True)
class Images:
    """Photos in a fixed shuffled order, so that any slice is a fair sample."""

    photos: Sequence[Photo]
    origin: str
    use_labels: bool = True

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, part: slice) -> Images:
        return replace(self, photos=self.photos[part])

    def apart_from(self, scored: Images) -> Images:
        """Without the files that are also among `scored`."""

        def places(images: Images) -> list[str | None]:
            root = os.path.realpath(images.origin)
            return [f"{root}/{photo.name}" if isinstance(photo.source, str) else None for photo in images.photos]

        taken = set(places(scored)) - {None}
        rest = [photo for photo, place in zip(self.photos, places(self), strict=True) if place not in taken]
        if not rest:
            raise InputError(f"Every photo in {self.origin} is to be scored, so none can train. Give separate folders.")
        return replace(self, photos=rest)

    def digest(self) -> str:
        """Changes when photos or labels are added, removed or replaced. It reads names and sizes, not files."""
        digest = hashlib.sha256(bytes(not self.use_labels))
        for name, source, label in self.photos:
            digest.update(repr((name, label, isinstance(source, str) and _file_size(source))).encode())
            digest.update(source.numpy().tobytes() if isinstance(source, Tensor) else b"")
        return digest.hexdigest()[:12]

    def __repr__(self) -> str:
        return f"Images({len(self)} from {self.origin})"


type ImageSource = Images | str | os.PathLike[str] | Tensor


def load_images(source: ImageSource, labels: str | os.PathLike[str] | Sequence[str | int] | None = None) -> Images:
    """List the photos in a folder, or wrap a tensor of shape N x 3 x H x W.

    A folder is labelled by its class folders or by `labels`, a CSV file. A tensor takes a list of classes.
    With `labels="none"`, folder names mean nothing.
    """
    if labels is not None and str(labels).lower() == "none":
        return replace(load_images(source), use_labels=False)
    if isinstance(source, Images):
        if labels is not None:
            raise InputError("These images are loaded already. Give their labels to load_images.")
        return source
    if isinstance(source, Tensor):
        if isinstance(labels, str | os.PathLike):
            raise InputError("The labels of a tensor are a list of classes, not a file.")
        photos, origin = _from_tensor(source, labels), "a tensor"
    else:
        photos, origin = _from_folder(Path(source)), str(source)
        if isinstance(labels, str | os.PathLike):
            found = read_labels(Path(labels), [photo.name for photo in photos])
            photos = [photo._replace(label=label) for photo, label in zip(photos, found, strict=True)]
        elif labels is not None:
            raise InputError("The labels of a folder are a CSV file, not a list.")
    random.Random(0).shuffle(photos)
    return Images(photos, origin)


def _file_size(path: str) -> int | None:
    try:
        return os.stat(path).st_size  # noqa: PTH116 (a Path for each of a million photos is slow)
    except OSError:
        return None


def _from_folder(folder: Path) -> list[Photo]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give a folder of photos.")
    photos = sorted(_walk(str(folder), "", frozenset()))
    if not photos:
        raise InputError(f"{folder} holds no photos (JPEG, PNG, WebP, AVIF, TIFF, BMP or HEIC).")
    return photos


def _walk(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[Photo]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link back to a parent
        return
    entries = list(os.scandir(folder))
    if prefix and any(entry.name in (CHECKPOINT_FILE, PAGE_FILE) for entry in entries):
        return  # our own output
    for entry in entries:
        if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir"):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
        elif f".{entry.name.rpartition('.')[2].lower()}" in SUFFIXES:
            require_decoder(entry.path)
            yield Photo(prefix + entry.name, entry.path)


def _from_tensor(pixels: Tensor, labels: Sequence[str | int] | None) -> list[Photo]:
    if pixels.ndim != 4 or pixels.shape[1] != 3 or not len(pixels):
        raise InputError(f"images has shape {tuple(pixels.shape)}, but must be N x 3 x height x width.")
    if labels is not None and len(labels) != len(pixels):
        raise InputError(f"There are {len(labels)} labels for {len(pixels)} images.")
    if pixels.dtype != torch.uint8:
        low, high = pixels.min().item(), pixels.max().item()
        if not 0 <= low <= high <= 1:
            raise InputError(f"images runs from {low:g} to {high:g}. Give unnormalised floats in [0, 1], or uint8.")
        pixels = to_levels(pixels)
    names = [None] * len(pixels) if labels is None else [x if isinstance(x, str) else int(x) for x in labels]
    return [Photo(f"image {i}", image, names[i]) for i, image in enumerate(pixels.cpu())]
