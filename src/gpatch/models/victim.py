"""The victim: a frozen classifier from pixels in [0, 1] to logits, which owns its preprocessing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from PIL import Image
from torch import Tensor

from gpatch.models.classes import Classes
from gpatch.models.vit import SparseViT, Tokens


@dataclass(frozen=True, repr=False, eq=False)
class Victim:
    name: str | None  # what `load_model` takes to load it again; None for a module handed over in Python
    classes: Classes
    size: tuple[int, int]  # of its input: height, width
    crop: float  # the share of a photo's short side that its input shows
    parameters: int
    weights: str  # a digest, to tell a retrained model from the one that a run began with
    device: torch.device
    mean: tuple[float, ...]  # the colour that its normalisation maps to zero
    prepare: Callable[[Image.Image], Tensor]  # a picture to uint8 pixels of its input size
    logits: Callable[[Tensor], Tensor]  # for scores: no shortcuts, no gradient
    differentiable: Callable[[Tensor, Tokens | None], Tensor]  # for training
    is_swin: bool = False
    sparse: SparseViT | None = None  # on models that can skip tokens in `differentiable`
    defense: str | None = None
    clean_up: Callable[[Tensor], Tensor] = lambda pixels: pixels  # what a defence does to the input
    undefended: Victim | None = None
    # For a certified defence: each image's answer, and a function that tells whether no patch can change it.
    certify: Callable[[Tensor], list[tuple[int, Callable[[], bool]]]] | None = None

    def __call__(self, pixels: Tensor) -> Tensor:
        return self.logits(pixels.to(self.device))

    def __str__(self) -> str:
        return self.name or "your model"

    def __repr__(self) -> str:
        return f"Victim({self}, {len(self.classes)} classes, {self.size[0]} x {self.size[1]} px, on {self.device})"

    def behind(self, defense: str, clean_up: Callable[[Tensor], Tensor]) -> Victim:
        """The same victim, seeing only what `clean_up` makes of its input."""
        return replace(
            self,
            logits=lambda pixels: self.logits(clean_up(pixels)),
            differentiable=lambda pixels, tokens: self.differentiable(clean_up(pixels), tokens),
            defense=defense,
            clean_up=lambda pixels: self.clean_up(clean_up(pixels)),
            undefended=self,
        )
