"""Products in int8, for training alone, on CPUs that multiply it much faster than fp32 and have no bf16."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor

from gpatch.models.twins import PreparedLinear

WEIGHT_LEVELS = 63  # AVX2 adds two products in 16 bits, which 8-bit weights would overflow
INPUT_LEVELS = 127
ZERO = 128  # oneDNN takes unsigned inputs


class Int8Linear(PreparedLinear):
    @cached_property
    def matrix(self) -> _Matrix:
        return _Matrix(self.weight)

    @cached_property
    def transpose(self) -> _Matrix:
        return _Matrix(self.weight.T)

    def product(self, x: Tensor) -> Tensor:
        output = self.matrix.times(x)
        return output if self.bias is None else output.add_(self.bias)

    def input_gradient(self, gradient: Tensor) -> Tensor:
        return self.transpose.times(gradient)


class _Matrix:
    def __init__(self, weight: Tensor) -> None:
        step = _step(weight, WEIGHT_LEVELS)
        self.packed = torch.ops.onednn.qlinear_prepack((weight / step).round_().to(torch.int8).contiguous(), None)
        self.steps, self.zeros = step.flatten(), torch.zeros(len(weight), dtype=torch.long)

    def times(self, x: Tensor) -> Tensor:
        step = _step(x, INPUT_LEVELS)
        levels = (x / step).add_(ZERO + 0.5).to(torch.uint8).contiguous()  # the cast rounds down
        product: Tensor = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, ZERO, self.packed, self.steps, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return product.mul_(step)


def _step(rows: Tensor, levels: int) -> Tensor:
    """Each row has its own, as a few tokens are far larger than the rest."""
    return rows.abs().amax(-1, keepdim=True).clamp_(min=1e-30).div_(levels)
