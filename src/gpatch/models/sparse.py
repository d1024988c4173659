"""What the training shortcuts share. No score goes through one.

A photo goes through the model once, clean, and its keys and values are kept. After that only the tokens around the
patch run, and they attend to each other and to those.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Tokens(NamedTuple):
    live: Tensor  # N x count: the tokens to run, counted along the rows of the image
    backgrounds: Tensor  # from `Sparse.background`, for any number of photos
    photos: Tensor  # N: which of those each image was made from
    probes: int = 0  # how many of the live tokens, at the end, stand for those that do not run

    def part(self, images: slice) -> Tokens:
        return self._replace(live=self.live[images], photos=self.photos[images])


class Sparse:
    dtype: torch.dtype
    token_size: tuple[int, int]  # in pixels
    count: int  # of tokens in an image
    background_shape: tuple[int, ...]
    faster_whole = False  # than the model itself, even when every token runs

    def __call__(self, pixels: Tensor, tokens: Tokens | None = None) -> Tensor:
        """Logits. With no `tokens`, they all run."""
        raise NotImplementedError

    def background(self, pixels: Tensor) -> Tensor:
        """What is kept of clean photos: N x `background_shape`."""
        raise NotImplementedError

    def changes(self, clean: Tensor, attacked: Tensor) -> Tensor:
        """How much a deployer changed each token: N x tokens."""
        difference = (attacked.detach() - clean).abs_().sum(1, keepdim=True)
        return self._spread(functional.avg_pool2d(difference, self.token_size)).flatten(1)

    def choose(self, changes: Tensor, touched: int, probes: int, rng: torch.Generator) -> Tensor:
        """The tokens to run: the most changed, and then probes drawn from the unchanged."""
        live = changes.topk(touched).indices
        chance = torch.rand(changes.shape, generator=rng, device=changes.device) - (changes > 0).float()
        return torch.cat([live, chance.scatter(1, live, -torch.inf).topk(probes).indices], dim=1)

    def _spread(self, changes: Tensor) -> Tensor:
        """For a model in which a change to one token matters much to its neighbours."""
        return changes

    def _squares(self, pixels: Tensor, live: Tensor | None) -> Tensor:
        """The pixels of each token: N x tokens x 3 x height x width."""
        height, width = self.token_size
        squares = pixels.reshape(len(pixels), 3, pixels.shape[2] // height, height, -1, width)
        squares = squares.permute(0, 2, 4, 1, 3, 5).flatten(1, 2)
        if live is None:
            return squares
        return squares.gather(1, live[..., None, None, None].expand(-1, -1, 3, height, width))

    def _precision(self, pixels: Tensor) -> torch.autocast:
        return torch.autocast(pixels.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)
