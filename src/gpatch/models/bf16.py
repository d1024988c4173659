"""A frozen network's twin that multiplies in bf16."""

import copy
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from gpatch.models.attention import WrittenOutAttention

_ROWS_HINT = 512  # oneDNN lays weights out for about this many rows, and accepts any number


class Bf16(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        shared: dict[int, Any] = {id(parameter): parameter for parameter in network.parameters()}
        self.network = copy.deepcopy(network, shared)
        for parent in list(self.network.modules()):
            for name, child in parent.named_children():
                if type(child) is nn.Linear and not child._forward_hooks and not child._forward_pre_hooks:
                    setattr(parent, name, FrozenLinear(child.weight, child.bias))

    def forward(self, pixels: Tensor) -> Tensor:
        with torch.autocast(pixels.device.type, torch.bfloat16), WrittenOutAttention():
            logits: Tensor = self.network(pixels)
        return logits.float()


class FrozenLinear(nn.Module):
    """A linear layer whose weights are cast once. On the CPU they are also laid out once, which saves a fifth."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = weight, bias
        self.out_features, self.in_features = weight.shape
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
            output: Tensor = _PackedProduct.apply(x.bfloat16(), self)
            return output
        return nn.functional.linear(x.bfloat16(), self.packed, self.bf16_bias)


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: FrozenLinear) -> Tensor:
        ctx.layer = layer
        return _multiply(x, layer.packed, layer.bf16_bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _multiply(gradient, ctx.layer.packed_transpose, None), None


def _pack(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _ROWS_HINT)
    return packed


def _multiply(x: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x.contiguous(), packed, bias, "none", [], "")
    return product
