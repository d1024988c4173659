"""Building a pretrained network without drawing the random weights that its file then replaces."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

# erfinv_ is the slow half of timm's truncated normal.
_DRAWS = {Tensor.uniform_, Tensor.normal_, Tensor.erfinv_, nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_}


class _NoDraws(TorchFunctionMode):
    """Fills a parameter with NaN instead. Unlike the meta device, this lets buffers that no file holds be computed."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _DRAWS and isinstance(tensor := args[0] if args else kwargs["tensor"], nn.Parameter):
            tensor.detach().fill_(torch.nan)
            return tensor
        return func(*args, **kwargs)


def build_pretrained(build: Callable[[], nn.Module]) -> nn.Module:
    """What `build` returns, sooner. If the weights it loads leave any draw in place, it runs again and draws them."""
    with _NoDraws():
        module = build()
    return build() if any(x.detach().sum().isnan() for x in (*module.parameters(), *module.buffers())) else module
