"""What a model makes of pictures."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, TypedDict

import torch
from torch import Tensor

from gpatch.errors import InputError
from gpatch.evaluation.testset import BATCH
from gpatch.images.decoded import Decoded, decode_ahead
from gpatch.images.listing import Photo, load_images
from gpatch.models.loading import ModelSource, load_model
from gpatch.models.victim import Victim
from gpatch.settings import DEFAULT_MODEL, listed


class Answer(TypedDict):
    index: int
    name: str
    probability: float


def top_answers(victim: Victim, pixels: Tensor, count: int = 5) -> list[list[Answer]]:
    best = victim(pixels).softmax(1).topk(min(count, len(victim.classes)))
    return [
        [Answer(index=i, name=victim.classes[i], probability=p) for i, p in zip(indices, values, strict=True)]
        for indices, values in zip(best.indices.tolist(), best.values.tolist(), strict=True)
    ]


def classify(
    photos: Iterable[Photo], victim: Victim, damaged: dict[str, str]
) -> Iterator[tuple[Decoded, list[Answer]]]:
    for batch in batched(decode_ahead(photos, victim.prepare, victim.size, damaged), BATCH):
        yield from zip(batch, top_answers(victim, torch.stack([one.pixels for one in batch]) / 255), strict=True)


def predict(
    images: Sequence[str | os.PathLike[str]] | str | os.PathLike[str],
    model: ModelSource = DEFAULT_MODEL,
    device: str | None = None,
) -> list[dict[str, Any]]:
    """The top five classes of each picture. A folder stands for all the photos in it."""
    files: list[str] = []
    for path in map(Path, listed(images)):
        if not path.exists():
            raise InputError(f"There is no picture at {path}.")
        files += sorted(str(photo.source) for photo in load_images(path).photos) if path.is_dir() else [str(path)]
    damaged: dict[str, str] = {}
    results = []
    for decoded, top in classify([Photo(file, file) for file in files], load_model(model, device), damaged):
        if damaged:
            break
        results.append({"file": decoded.photo.name, "top": top})
    if damaged:
        raise InputError(min(damaged.values()))
    return results


def classes(word: str = "", model: ModelSource = DEFAULT_MODEL) -> list[dict[str, int | str]]:
    """The model's classes that have `word` in their name, or as their index or synset."""
    return load_model(model, "cpu").classes.search(word)
