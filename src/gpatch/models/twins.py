"""What the bf16 and int8 twins share: linear layers whose weights are prepared once, and the check of a fast path."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


class PreparedLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = weight, bias
        self.out_features, self.in_features = weight.shape

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = _Product.apply(x, self)
        return output

    def product(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def input_gradient(self, gradient: Tensor) -> Tensor:
        raise NotImplementedError


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: PreparedLinear) -> Tensor:
        ctx.layer = layer
        return layer.product(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.input_gradient(gradient), None


def with_linears(network: nn.Module, build: Callable[[Tensor, Tensor | None], PreparedLinear]) -> nn.Module:
    """A copy that shares the network's weights, with each plain linear layer replaced."""
    shared: dict[int, Any] = {id(parameter): parameter for parameter in network.parameters()}
    twin = copy.deepcopy(network, shared)
    for parent in list(twin.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear and not child._forward_hooks and not child._forward_pre_hooks:
                setattr(parent, name, build(child.weight, child.bias))
    return twin


@torch.no_grad()
def reproduces(shortcut: Callable[[Tensor], Tensor], probe: Tensor, expected: Tensor, tolerance: float = 0.1) -> bool:
    """Whether a fast path fits this model. One that fails or strays is simply not used."""
    try:
        return bool((shortcut(probe) - expected).norm() <= tolerance * (expected - expected.mean()).norm())
    except (RuntimeError, TypeError, AttributeError, ValueError):
        return False
