"""A Swin's weights under one set of names, whether timm or transformers built it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from timm.models.swin_transformer import SwinTransformer
from torch import Tensor

type Layer = Callable[[Tensor], Tensor]


class Block(NamedTuple):
    qkv: Layer  # this and `mlp` begin with their norms
    project: Layer
    mlp: Layer
    offset_bias: Tensor  # what attention adds for each offset within a window: offsets x heads
    shift: int


class Swin(NamedTuple):
    embed: Layer  # pixels to N x cells x width
    cell_size: int  # in pixels
    side: int  # of the image, in cells
    width: int  # of the first stage; each merge doubles it
    stages: list[list[Block]]
    merges: list[Layer]  # between stages, on the four cells that become one
    head: Layer


def swin_parts(network: Any) -> Swin | None:
    if type(network) is SwinTransformer:
        return _from_timm(network)
    model = getattr(network, "model", None)
    if model is None or type(model).__name__ != "SwinForImageClassification" or model.config.use_absolute_embeddings:
        return None
    return _from_transformers(model)


def _chain(first: Layer, second: Layer) -> Layer:
    return lambda x: second(first(x))


def _from_timm(model: Any) -> Swin:
    def block(b: Any) -> Block:
        table = b.attn.relative_position_bias_table
        return Block(_chain(b.norm1, b.attn.qkv), b.attn.proj, _chain(b.norm2, b.mlp), table, b.shift_size[0])

    embedding = model.patch_embed
    return Swin(
        embed=lambda pixels: embedding.norm(embedding.proj(pixels).flatten(2).mT),
        cell_size=embedding.patch_size[0],
        side=embedding.grid_size[0],
        width=embedding.proj.out_channels,
        stages=[[block(b) for b in stage.blocks] for stage in model.layers],
        merges=[_chain(stage.downsample.norm, stage.downsample.reduction) for stage in model.layers[1:]],
        head=lambda x: model.forward_head(model.norm(x[:, None])),
    )


def _from_transformers(model: Any) -> Swin:
    def block(b: Any) -> Block:
        layer = b.attention

        def qkv(x: Tensor) -> Tensor:
            return torch.cat([layer.q_proj(x), layer.k_proj(x), layer.v_proj(x)], dim=-1)

        table = layer.relative_position_bias.relative_position_bias_table
        mlp = _chain(b.layernorm_after, b.mlp)
        return Block(_chain(b.layernorm_before, qkv), layer.o_proj, mlp, table, int(b.shift_size))

    embeddings, stages = model.swin.embeddings, model.swin.encoder.layers
    return Swin(
        embed=lambda pixels: embeddings.norm(embeddings.patch_embeddings.projection(pixels).flatten(2).mT),
        cell_size=embeddings.patch_embeddings.patch_size[0],
        side=embeddings.patch_grid[0],
        width=model.config.embed_dim,
        stages=[[block(b) for b in stage.blocks] for stage in stages],
        merges=[_chain(stage.downsample.norm, stage.downsample.reduction) for stage in stages[:-1]],
        head=lambda x: model.classifier(model.swin.layernorm(x).mean(1)),
    )
