"""Attention written out for the CPU, where torch's fused kernel takes two to four times as long in bf16."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

MAX_SCORES = 2**26  # past this many, the fused kernel is kept, because it never holds them all


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`scaled_dot_product_attention`, with the same arguments."""
    scores = query.shape[:-1].numel() * key.shape[-2]
    plain = query.ndim == 4 and query.shape[:2] == key.shape[:2] == value.shape[:2] and not (dropout_p or is_causal)
    additive = attn_mask is None or attn_mask.is_floating_point()
    if not (plain and additive and query.is_cpu and value.dtype == torch.bfloat16 and scores <= MAX_SCORES):
        return functional.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    query = query.contiguous() * (query.shape[-1] ** -0.5 if scale is None else scale)
    # Softmax ignores what all keys share. Left in, it would make the scores large, and bf16 would round them badly.
    weights = query @ (key - key.detach().mean(2, keepdim=True)).contiguous().mT
    if attn_mask is not None:
        weights += attn_mask
    return weights.softmax(-1) @ value.contiguous()


class WrittenOutAttention(TorchFunctionMode):
    """Within this, a model's own calls of `scaled_dot_product_attention` go to `attention`."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (attention if func is functional.scaled_dot_product_attention else func)(*args, **kwargs or {})
