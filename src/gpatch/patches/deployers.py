"""Deployers put a patch into photos.

A patch here is 4 x H x W (colour and opacity), or a batch of those; photos are N x 3 x H x W; all lie in [0, 1].
All chance comes from `rng`, so a seed repeats a deployment exactly.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Generator, Tensor

type Deployer = Callable[[Tensor, Tensor, Generator], Tensor]


def paste(patch: Tensor, photos: Tensor, top: Tensor, left: Tensor) -> Tensor:
    """The paper's equation 2, with one position for each photo."""
    covered = _covered(photos, top, left, patch.shape[-2:])
    colour, opacity = patch.flatten(-2).split(3, dim=-2)
    flat = photos.flatten(2)
    return flat.scatter(2, covered, opacity * colour + (1 - opacity) * flat.gather(2, covered)).view_as(photos)


def cut(images: Tensor, top: Tensor, left: Tensor, size: Sequence[int]) -> Tensor:
    """What a patch of this size would cover in each image."""
    return images.flatten(2).gather(2, _covered(images, top, left, size)).view(*images.shape[:2], *size)


def _covered(images: Tensor, top: Tensor, left: Tensor, size: Sequence[int]) -> Tensor:
    rows = top[:, None, None] + torch.arange(size[0], device=images.device)[:, None]
    columns = left[:, None, None] + torch.arange(size[1], device=images.device)
    return (rows * images.shape[-1] + columns).flatten(1)[:, None].expand(-1, images.shape[1], -1)


def at_random(patch: Tensor, photos: Tensor, rng: Generator) -> Tensor:
    """The paper's algorithm 1: anywhere that the whole patch fits, edges included."""
    top, left = (
        torch.randint(photos.shape[axis] - patch.shape[axis] + 1, (len(photos),), generator=rng, device=photos.device)
        for axis in (-2, -1)
    )
    return paste(patch, photos, top, left)


def at(x: int, y: int) -> Deployer:
    """With the patch's top left corner always at this pixel."""

    def deploy(patch: Tensor, photos: Tensor, rng: Generator) -> Tensor:
        top, left = (torch.full((len(photos),), start, device=photos.device) for start in (y, x))
        return paste(patch, photos, top, left)

    return deploy


def colour_shifted(shift: Sequence[float], then: Deployer = at_random) -> Deployer:
    """With a constant added to each of red, green and blue."""

    def deploy(patch: Tensor, photos: Tensor, rng: Generator) -> Tensor:
        return then((patch + patch.new_tensor([*shift, 0])[:, None, None]).clamp(0, 1), photos, rng)

    return deploy


def noisy(amplitude: float, then: Deployer = at_random) -> Deployer:
    """With fresh noise, uniform in [0, amplitude], added to the patch in each photo."""

    def deploy(patch: Tensor, photos: Tensor, rng: Generator) -> Tensor:
        noise = amplitude * torch.rand(len(photos), *patch.shape[-3:], generator=rng, device=photos.device)
        noise[:, 3] = 0
        return then((patch + noise).clamp(0, 1), photos, rng)

    return deploy
