"""The shortcut for a Swin: only the tokens that the patch touches, and a ring around them, run up to the last stage.

A token here is one of the last stage but one, 16 px wide in the usual Swin. In earlier stages it is a square of smaller
cells. The last stage runs whole, because that is where the patch reaches the rest of the image.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional

from gpatch.models.attention import attention
from gpatch.models.bf16 import Bf16
from gpatch.models.sparse import Sparse, Tokens
from gpatch.models.swin_parts import Block, Layer, Swin, swin_parts

# Given a part's number and its live cells' places and values, the values of all its cells: N x ... x cells x width.
type Fill = Callable[[int, Tensor, Tensor], Tensor]


class Windows:
    """One block's attention. Cells are kept in the order of its windows, so that nothing is rolled or cut at a step."""

    def __init__(self, block: Block, side: int) -> None:
        self.block, self.heads = block, block.offset_bias.shape[1]
        self.size = size = (math.isqrt(len(block.offset_bias)) + 1) // 2
        cells = torch.arange(side * side, device=block.offset_bias.device).view(side, side)
        rolled = cells.roll((-block.shift, -block.shift), (0, 1))
        self.cells = rolled.view(-1, size, side // size, size).transpose(1, 2).reshape(-1, size * size)
        self.places, self.side = self.cells.flatten().argsort(), side

    @cached_property
    def bias(self) -> Tensor:
        """For each head and window. Cells that share a window only because it wraps round are kept apart."""
        rows, columns = (part[..., None] - part[:, None] for part in (self.cells // self.side, self.cells % self.side))
        apart = torch.maximum(rows.abs(), columns.abs()) >= self.size
        offsets = (rows + self.size - 1) * (2 * self.size - 1) + columns + self.size - 1
        # The model's own -100 would leave subnormal weights, which a CPU is slow to multiply.
        bias = self.block.offset_bias.T[:, offsets.masked_fill(apart, 0)].masked_fill(apart, -torch.inf)
        return bias.flatten(0, 1)[None].contiguous()

    def __call__(self, x: Tensor, cells: Tensor, number: int, fill: Fill) -> Tensor:
        qkv = self.block.qkv(x).unflatten(2, (3, self.heads, -1)).permute(0, 2, 3, 1, 4)
        q, places = qkv[:, 0], self.places[cells]
        k, v = fill(2 * number, places, qkv[:, 1]), fill(2 * number + 1, places, qkv[:, 2])
        queries = _put(torch.zeros_like(k), places, q)
        shape = len(x), -1, self.size**2, q.shape[-1]
        mixed = attention(queries.reshape(shape), k.reshape(shape), v.reshape(shape), self.bias)
        mixed = mixed.reshape(k.shape).gather(2, _index(places, q))
        x = x + self.block.project(mixed.transpose(1, 2).flatten(2))
        return x + self.block.mlp(x)


class SparseSwin(Sparse):
    @classmethod
    def of(cls, network: nn.Module, normalised: Layer) -> SparseSwin | None:
        """The shortcut for this network, if it is a Swin whose windows fit its square image without padding."""
        try:
            swin = swin_parts(network.network if isinstance(network, Bf16) else network)
            return cls(swin, normalised, isinstance(network, Bf16)) if swin and swin.merges else None
        except (AttributeError, RuntimeError):  # a part was replaced, or windows do not fit
            return None

    def __init__(self, swin: Swin, normalised: Layer, bf16: bool) -> None:
        self.swin, self.normalised = swin, normalised
        self.dtype = torch.bfloat16 if bf16 else torch.float32
        self.cells_across = 2 ** (len(swin.stages) - 2)  # a token, in the first stage
        self.token_size = (swin.cell_size * self.cells_across,) * 2
        self.side = swin.side // self.cells_across
        self.count = self.side**2
        self.stages = [[Windows(block, swin.side >> n) for block in stage] for n, stage in enumerate(swin.stages)]
        # The parts of a background: each block's keys and values, and then the tokens as the last stage gets them.
        self.shapes = [
            (windows.heads, windows.side**2, (swin.width << n) // windows.heads)
            for n, stage in enumerate(self.stages[:-1])
            for windows in stage
            for _ in "kv"
        ] + [(1, self.count, swin.width * self.cells_across)]
        self.starts = [0, *accumulate(map(math.prod, self.shapes))]
        self.background_shape = (self.starts[-1],)

    @torch.no_grad()
    def background(self, pixels: Tensor) -> Tensor:
        kept = pixels.new_empty(len(pixels), *self.background_shape, dtype=self.dtype)
        self._run(pixels, None, lambda number, places, values: _put(self._part(kept, number), places, values))
        return kept

    def __call__(self, pixels: Tensor, tokens: Tokens | None = None) -> Tensor:
        def fill(number: int, places: Tensor, values: Tensor) -> Tensor:
            if tokens is None:
                return _in_order(number, places, values)
            return _put(self._part(tokens.backgrounds, number).index_select(0, tokens.photos), places, values)

        x = self._run(pixels, tokens and tokens.live, fill)
        with self._precision(pixels):
            x = self.swin.merges[-1](_fours(x, self.side))
            cells = torch.arange(x.shape[1], device=x.device).expand(len(x), -1)
            for windows in self.stages[-1]:
                x = windows(x, cells, 0, _in_order)
            return self.swin.head(x).float()

    def _spread(self, changes: Tensor) -> Tensor:
        return changes + functional.avg_pool2d(changes, 3, 1, 1) / 1000  # the ring comes after all touched tokens

    def _part(self, backgrounds: Tensor, number: int) -> Tensor:
        return backgrounds[:, self.starts[number] : self.starts[number + 1]].view(-1, *self.shapes[number])

    def _run(self, pixels: Tensor, live: Tensor | None, fill: Fill) -> Tensor:
        """All the tokens, as the last stage gets them."""
        squares = self._squares(pixels, live)
        if live is None:
            live = torch.arange(self.count, device=pixels.device).expand(len(pixels), -1)
        with self._precision(pixels):
            x = self.swin.embed(self.normalised(squares).flatten(0, 1)).reshape(len(pixels), -1, self.swin.width)
            number = 0
            for n, stage in enumerate(self.stages[:-1]):
                across = self.cells_across >> n
                if n:
                    x = self.swin.merges[n - 1](_fours(x, 2 * across))
                within = torch.arange(across**2, device=live.device)
                rows = live[..., None] // self.side * across + within // across
                columns = live[..., None] % self.side * across + within % across
                cells = (rows * self.side * across + columns).flatten(1)
                for windows in stage:
                    x, number = windows(x, cells, number, fill), number + 1
            return fill(2 * number, live, x[:, None])[:, 0]


def _index(places: Tensor, values: Tensor) -> Tensor:
    return places[:, None, :, None].expand_as(values)


def _put(grid: Tensor, places: Tensor, values: Tensor) -> Tensor:
    return grid.scatter_(2, _index(places, values), values.to(grid.dtype))


def _in_order(_: int, places: Tensor, values: Tensor) -> Tensor:
    """The fill for when every cell is live."""
    return _put(values.new_empty(values.shape), places, values)


def _fours(x: Tensor, across: int) -> Tensor:
    """Join each 2 x 2 cells, within squares this many across, in the order that a Swin's merge expects."""
    count, _, width = x.shape
    return x.reshape(count, -1, 2, across // 2, 2, width).permute(0, 1, 3, 4, 2, 5).reshape(count, -1, 4 * width)
