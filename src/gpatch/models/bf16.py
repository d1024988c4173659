"""A frozen network's twin that multiplies in bf16."""

from functools import cached_property

import torch
from torch import Tensor, nn

from gpatch.models.attention import WrittenOutAttention
from gpatch.models.twins import PreparedLinear, with_linears

_ROWS_HINT = 512  # oneDNN lays weights out for about this many rows, and accepts any number


class Bf16(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = with_linears(network, FrozenLinear)

    def forward(self, pixels: Tensor) -> Tensor:
        with torch.autocast(pixels.device.type, torch.bfloat16), WrittenOutAttention():
            logits: Tensor = self.network(pixels)
        return logits.float()


class FrozenLinear(PreparedLinear):
    """A linear layer whose weights are cast once. On the CPU they are also laid out once, which saves a fifth."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(weight, bias)
        self.bf16_bias = None if bias is None else bias.bfloat16()

    @cached_property
    def packed(self) -> Tensor:
        weight = self.weight.bfloat16()
        return _pack(weight) if weight.is_cpu else weight

    @cached_property
    def packed_transpose(self) -> Tensor:
        return _pack(self.weight.bfloat16().T)

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu:
            return super().forward(x.bfloat16())
        return nn.functional.linear(x.bfloat16(), self.packed, self.bf16_bias)

    def product(self, x: Tensor) -> Tensor:
        return _multiply(x, self.packed, self.bf16_bias)

    def input_gradient(self, gradient: Tensor) -> Tensor:
        return _multiply(gradient, self.packed_transpose, None)


def _pack(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _ROWS_HINT)
    return packed


def _multiply(x: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x.contiguous(), packed, bias, "none", [], "")
    return product
