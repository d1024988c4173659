"""The shortcut for timm's plain ViT: only the class token and the tokens that the patch touches run.

A photo goes through the model once, clean, and its keys and values are kept for the live tokens to attend to. The patch
moves the other tokens in much the same way, so a few run as probes, and the rest are shifted by their mean change.
No score goes through this.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from timm.layers import Attention, PatchEmbed
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from gpatch.models.attention import attention
from gpatch.models.bf16 import Bf16, FrozenLinear

type Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]  # block number, queries, keys, values


class Tokens(NamedTuple):
    live: Tensor  # N x count: the tokens to run, counted along the rows of the image
    backgrounds: Tensor  # from `SparseViT.background`, for any number of photos
    photos: Tensor  # N: which of those each image was made from
    probes: int = 0  # how many of the live tokens, at the end, stand for those that do not run

    def part(self, images: slice) -> Tokens:
        return self._replace(live=self.live[images], photos=self.photos[images])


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
        self.token_size = vit.patch_embed.patch_size
        self.count = vit.patch_embed.num_patches
        weight, bias = vit.patch_embed.proj.weight.flatten(1), vit.patch_embed.proj.bias
        self.embed = FrozenLinear(weight, bias) if bf16 else lambda x: functional.linear(x, weight, bias)
        empty = vit._pos_embed(weight.new_zeros(1, self.count, len(weight))).to(self.dtype)
        self.prefix, self.positions = empty[:, : -self.count], empty[0, -self.count :]
        layer = vit.blocks[0].attn
        self.background_shape = (len(vit.blocks), 2, layer.num_heads, self.count, layer.head_dim)

    @torch.no_grad()
    def background(self, pixels: Tensor) -> Tensor:
        """The keys and values of every token in every block: N x `background_shape`."""
        kept = pixels.new_empty(len(pixels), *self.background_shape, dtype=self.dtype)

        def attend(block: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            kept[:, block, 0], kept[:, block, 1] = k[:, :, -self.count :], v[:, :, -self.count :]
            return attention(q, k, v)

        self._run(pixels, None, attend)
        return kept

    def changes(self, clean: Tensor, attacked: Tensor) -> Tensor:
        """How much a deployer changed each token: N x tokens."""
        difference = (attacked.detach() - clean).abs_().sum(1, keepdim=True)
        return functional.avg_pool2d(difference, self.token_size).flatten(1)

    def choose(self, changes: Tensor, touched: int, probes: int, rng: torch.Generator) -> Tensor:
        """The tokens to run: the most changed, and then probes drawn from the unchanged."""
        live = changes.topk(touched).indices
        chance = torch.rand(changes.shape, generator=rng, device=changes.device) - (changes > 0).float()
        return torch.cat([live, chance.scatter(1, live, -torch.inf).topk(probes).indices], dim=1)

    def __call__(self, pixels: Tensor, tokens: Tokens | None = None) -> Tensor:
        """Logits. With no `tokens`, they all run."""
        if tokens is None:
            return self._run(pixels, None, lambda _, q, k, v: attention(q, k, v))
        # A live token's clean self must not be attended to as well.
        replaced = pixels.new_zeros(len(pixels), self.count, dtype=self.dtype).scatter(1, tokens.live, -torch.inf)
        probed = tokens.live[:, None, tokens.live.shape[1] - tokens.probes :, None]

        def shift(live: Tensor, clean: Tensor) -> Tensor:
            return (live[:, :, -tokens.probes :] - clean.take_along_dim(probed, 2)).mean(2, keepdim=True)

        def attend(block: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            # Written out, because the fused kernel would also work out the gradient of the clean keys and values.
            clean_k, clean_v = (tokens.backgrounds[:, block, part].index_select(0, tokens.photos) for part in (0, 1))
            if tokens.probes:
                # Softmax ignores a shift of all keys and passes on one of all values, so the few live ones move.
                value_shift = shift(v, clean_v)
                k, v = k - shift(k, clean_k), v - value_shift
            q = q * q.shape[-1] ** -0.5
            scores = torch.cat([q @ k.mT, q @ clean_k.mT + replaced[:, None, None]], dim=-1)
            on_live, on_clean = scores.softmax(-1).split([k.shape[2], self.count], dim=-1)
            mixed: Tensor = on_live @ v + on_clean @ clean_v
            return mixed + value_shift if tokens.probes else mixed

        return self._run(pixels, tokens.live, attend)

    def _run(self, pixels: Tensor, live: Tensor | None, attend: Attend) -> Tensor:
        squares, positions = self._squares(pixels, live), self.positions if live is None else self.positions[live]
        with torch.autocast(pixels.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            x = self.vit.patch_embed.norm(self.embed(self.normalised(squares).flatten(2))) + positions
            x = self.vit.norm_pre(torch.cat([self.prefix.expand(len(x), -1, -1), x], dim=1))
            for number, block in enumerate(self.vit.blocks):
                layer = block.attn
                qkv = layer.qkv(block.norm1(x)).unflatten(2, (3, layer.num_heads, -1))
                q, k, v = qkv.transpose(1, 3).unbind(2)
                if block is self.vit.blocks[-1]:  # the head reads only the class token
                    q, x = q[:, :, :1], x[:, :1]
                mixed = attend(number, layer.q_norm(q), layer.k_norm(k), v).transpose(1, 2).flatten(2)
                x = x + block.ls1(layer.proj(layer.norm(mixed)))
                x = x + block.ls2(block.mlp(block.norm2(x)))
            logits: Tensor = self.vit.forward_head(self.vit.norm(x))
        return logits.float()

    def _squares(self, pixels: Tensor, live: Tensor | None) -> Tensor:
        """The pixels of each token: N x tokens x 3 x height x width."""
        height, width = self.token_size
        squares = pixels.reshape(len(pixels), 3, pixels.shape[2] // height, height, -1, width)
        squares = squares.permute(0, 2, 4, 1, 3, 5).flatten(1, 2)
        if live is None:
            return squares
        return squares.gather(1, live[..., None, None, None].expand(-1, -1, 3, height, width))
