"""A training shortcut for timm's plain ViT: run only the tokens that matter. No score ever goes through it.

Kept are the tokens that the patch touches and the background tokens that the class token attends to most. Each of
those stands in for several that were dropped, so attention weighs it as several. Without that the patch would face
too little competition. With it, the background is a little harder than a real one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from timm.layers import Attention, PatchEmbed
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from gpatch.models.bf16 import Bf16, FrozenLinear


class Tokens(NamedTuple):
    places: Tensor  # N x kept, counted along the rows of the image
    log_weights: Tensor  # N x kept


class SparseViT:
    @classmethod
    def of(cls, network: nn.Module, normalised: Callable[[Tensor], Tensor]) -> SparseViT | None:
        """The shortcut for this network, if it is the kind of ViT that `_run` mirrors."""
        vit: Any = network.network if isinstance(network, Bf16) else network
        plain = (
            type(vit) is VisionTransformer
            and type(vit.patch_embed) is PatchEmbed
            and vit.global_pool == "token"
            and vit.pos_embed is not None
            and not vit.dynamic_img_size
            and all(type(block) is Block and type(block.attn) is Attention for block in vit.blocks)
        )
        return cls(vit, normalised, isinstance(network, Bf16)) if plain else None

    def __init__(self, vit: Any, normalised: Callable[[Tensor], Tensor], bf16: bool) -> None:
        self.vit, self.normalised = vit, normalised
        self.dtype = torch.bfloat16 if bf16 else torch.float32
        self.token_size: tuple[int, int] = vit.patch_embed.patch_size
        self.count: int = vit.patch_embed.num_patches
        weight, bias = vit.patch_embed.proj.weight.flatten(1), vit.patch_embed.proj.bias
        self.embed = FrozenLinear(weight, bias) if bf16 else lambda x: functional.linear(x, weight, bias)
        empty = vit._pos_embed(weight.new_zeros(1, self.count, len(weight))).to(self.dtype)
        self.prefix, self.positions = empty[:, : -self.count], empty[0, -self.count :]

    def __call__(self, pixels: Tensor, tokens: Tokens | None = None) -> Tensor:
        return self._run(pixels, tokens, None)

    @torch.no_grad()
    def salience(self, pixels: Tensor) -> Tensor:
        """How much each token gives the class token in the later blocks: N x tokens."""
        shares: list[Tensor] = []
        self._run(pixels, None, shares)
        return torch.stack(shares[len(shares) // 2 :]).sum(0)[:, -self.count :]

    def touched(self, clean: Tensor, attacked: Tensor) -> Tensor:
        """Which tokens a deployer changed: N x tokens."""
        changes = (attacked.detach() - clean).abs_().sum(1, keepdim=True)
        return functional.avg_pool2d(changes, self.token_size).flatten(1) > 0

    def choose(self, touched: Tensor, salience: Tensor, count: int) -> Tokens | None:
        """`count` tokens of each image, the touched ones first. None if that is all of them."""
        if count >= self.count:
            return None
        places = salience.masked_fill(touched, torch.inf).topk(count).indices
        background = ~touched.gather(1, places)
        stands_for = (~touched).sum(1, keepdim=True) / background.sum(1, keepdim=True).clamp(min=1)
        return Tokens(places, background * stands_for.clamp(min=1).log())

    def _run(self, pixels: Tensor, tokens: Tokens | None, shares: list[Tensor] | None) -> Tensor:
        height, width = self.token_size
        squares = pixels.unflatten(3, (-1, width)).unflatten(2, (-1, height)).permute(0, 2, 4, 1, 3, 5).flatten(1, 2)
        positions, bias = self.positions, None
        if tokens:
            squares = squares.gather(1, tokens.places[..., None, None, None].expand(-1, -1, 3, height, width))
            positions = positions[tokens.places]
            bias = functional.pad(tokens.log_weights, (self.prefix.shape[1], 0))[:, None, None].to(self.dtype)
        with torch.autocast(pixels.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            x = self.vit.patch_embed.norm(self.embed(self.normalised(squares).flatten(2))) + positions
            x = self.vit.norm_pre(torch.cat([self.prefix.expand(len(x), -1, -1), x], dim=1))
            for block in self.vit.blocks:
                # The head reads only the class token, so the last block need not work out the others.
                x = _block(block, x, bias, 1 if block is self.vit.blocks[-1] else None, shares)
            logits: Tensor = self.vit.forward_head(self.vit.norm(x))
        return logits.float()


def _block(block: Any, x: Tensor, bias: Tensor | None, outputs: int | None, shares: list[Tensor] | None) -> Tensor:
    attention = block.attn
    q, k, v = attention.qkv(block.norm1(x)).unflatten(2, (3, attention.num_heads, -1)).transpose(1, 3).unbind(2)
    q, k = attention.q_norm(q), attention.k_norm(k)
    if outputs:
        q, x = q[:, :, :outputs], x[:, :outputs]
    if shares is not None:
        weights = (q[:, :, :1] @ k.mT * attention.scale).float().softmax(-1)[:, :, 0]
        shares.append((weights * v.norm(dim=-1)).mean(1))
    mixed = functional.scaled_dot_product_attention(q, k, v, attn_mask=bias).transpose(1, 2).flatten(2)
    x = x + block.ls1(attention.proj(attention.norm(mixed)))
    output: Tensor = x + block.ls2(block.mlp(block.norm2(x)))
    return output
