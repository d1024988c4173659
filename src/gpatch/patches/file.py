"""A finished patch: 8-bit pixels and what they were made for, in one PNG. Needs no torch."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, PngImagePlugin

from gpatch.errors import InputError
from gpatch.files import write_atomically
from gpatch.images.decoding import encode, open_picture, to_eight_bits, to_levels

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 1
MAX_SIDE = 2048
_FIELD_TYPES: dict[str, Any] = {
    "format": int,
    "model": str | None,
    "target": int | None,
    "target_name": str | None,
    "shape": str,
    "untargeted": bool,
    "view": int | float,
    "trained_on": list,
    "weights": list,
    "total_images": int,
}


def outline(height: int, width: int, shape: str) -> np.ndarray:
    """True where a patch of this shape covers the photo."""
    y, x = (np.arange(height)[:, None] + 0.5) / height - 0.5, (np.arange(width) + 0.5) / width - 0.5
    inside: np.ndarray = x**2 + y**2 <= (0.25 if shape == "round" else 1)
    return inside


@dataclass(frozen=True)
class Patch:
    image: Image.Image  # RGB
    info: dict[str, Any] = field(default_factory=dict, repr=False)  # the PNG's `gpatch` chunk
    training: dict[str, Any] = field(default_factory=dict, repr=False)  # how the run went; not in the PNG

    @classmethod
    def from_tensor(cls, pixels: Tensor, info: dict[str, Any] | None = None) -> Patch:
        """Round 3 x H x W pixels in [0, 1] to 8 bits."""
        if pixels.ndim != 3 or len(pixels) != 3:
            raise InputError(f"patch has shape {tuple(pixels.shape)}, but must be 3 x height x width.")
        if not 0 <= pixels.min() <= pixels.max() <= 1:
            raise InputError(f"patch runs from {pixels.min():g} to {pixels.max():g}, but must lie in [0, 1].")
        levels = to_levels(pixels).permute(1, 2, 0).cpu().numpy()
        return cls(Image.fromarray(levels), info or {})

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.image.height, self.image.width

    @property
    def share_of_frame(self) -> float | None:
        """The patch's width in training, as a share of the short side of a photo before the model's crop."""
        return self.image.width / view if (view := self.info.get("view")) else None

    def rgba(self) -> Image.Image:
        opacity = Image.fromarray(outline(*self.size, self.info.get("shape", "square"))).convert("L")
        return Image.merge("RGBA", (*self.image.split(), opacity))

    def tensor(self) -> Tensor:
        """4 x H x W in [0, 1]: colour and opacity, as deployers take it."""
        import torch

        return torch.from_numpy(np.array(self.rgba())).permute(2, 0, 1) / 255

    def save(self, path: str | os.PathLike[str]) -> None:
        text = PngImagePlugin.PngInfo()
        text.add_text("gpatch", json.dumps({"format": FORMAT, **self.info}))
        picture = self.rgba() if self.info.get("shape") == "round" else self.image
        write_atomically(Path(path), encode(picture, pnginfo=text))


type PatchSource = Patch | str | os.PathLike[str]


def load_patch(source: PatchSource) -> Patch:
    """Read our PNG, or any other tool's. Another tool's patch is its whole rectangle, whatever its alpha says."""
    if isinstance(source, Patch):
        return source
    picture = open_picture(Path(source), max_pixels=MAX_SIDE**2)
    try:
        info = json.loads(picture.info.get("gpatch", "{}"))
        sound = all(isinstance(info[key], kind) for key, kind in _FIELD_TYPES.items() if key in info)
    except (ValueError, TypeError, RecursionError):
        sound = False
    if not sound or not isinstance(info, dict):
        raise InputError(f"The gpatch record in {source} is damaged. Save the picture again without it.")
    if info.get("format", FORMAT) > FORMAT:
        raise InputError(f"{source} is in format {info['format']}, from a newer gpatch. Upgrade to read it.")
    return Patch(Image.fromarray(np.asarray(to_eight_bits(picture).convert("RGB"))), info)
