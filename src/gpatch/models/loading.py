"""Freeze a network, check it, and give it its fast paths."""

import copy
import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress

import torch
from torch import Tensor, nn

from gpatch.errors import InputError, first_line
from gpatch.models.bf16 import Bf16
from gpatch.models.classes import Classes
from gpatch.models.devices import bf16_is_faster, pick_device
from gpatch.models.network import Network, from_module, from_name, from_pixel_module
from gpatch.models.pieces import Pieces
from gpatch.models.victim import Victim
from gpatch.models.vit import SparseViT, Tokens
from gpatch.settings import DEFAULT_MODEL

type ModelSource = Victim | nn.Module | str | os.PathLike[str]

# Answers closer than this share of the largest logit are settled in fp32. docs/scoring.md has bf16's error.
CLOSE_CALL = 0.03


@torch.inference_mode(False)  # weights made in that mode could never pass a gradient back
def load_model(
    source: ModelSource = DEFAULT_MODEL,
    device: str | torch.device | None = None,
    *,
    input_size: int | tuple[int, int] | None = None,
    class_names: Sequence[str] | None = None,
) -> Victim:
    """Load a timm name, a Hugging Face id, a local folder or `file.py:function`, or wrap a copy of a module.

    A timm or transformers module brings its own preprocessing. Any other module, and any that comes with an
    `input_size`, takes pixels in [0, 1].
    """
    if isinstance(source, Victim):
        return source
    chosen = pick_device(device)
    if isinstance(source, nn.Module):
        try:
            module = copy.deepcopy(source)
        except (TypeError, RuntimeError) as error:
            raise InputError(f"Cannot copy the model: {first_line(error)}. Load it as file.py:function.") from error
        network = from_pixel_module(None, module, input_size) if input_size else from_module(module)
    elif input_size:
        raise InputError("input_size is for modules. A model loaded by name brings its own.")
    else:
        network = from_name(os.fspath(source))
    return _victim(network._replace(class_names=class_names or network.class_names), chosen)


def _victim(network: Network, device: torch.device) -> Victim:
    exact = network.module.to(device, torch.float32).eval().requires_grad_(False)
    mean, std = (torch.tensor(values, device=device).reshape(-1, 1, 1) for values in (network.mean, network.std))

    def normalised(pixels: Tensor) -> Tensor:
        return (pixels - mean) / std

    probe = torch.rand(1, 3, *network.size, generator=torch.Generator().manual_seed(0)).to(device)
    expected = _checked_logits(exact, normalised(probe))
    fast = exact
    with suppress(TypeError, RuntimeError):  # some modules cannot be copied
        if bf16_is_faster(device) and _reproduces(twin := Bf16(exact), normalised(probe), expected):
            fast = twin
    sparse = SparseViT.of(fast, normalised)
    if sparse and not _reproduces(sparse, probe, expected):
        sparse = None
    pieces = Pieces(device)

    def in_pieces(module: nn.Module, pixels: Tensor) -> Tensor:
        return torch.cat(pieces.map(lambda piece: module(normalised(pixels[piece])), len(pixels)))

    @torch.no_grad()
    def logits(pixels: Tensor) -> Tensor:
        result = in_pieces(fast, pixels)
        if fast is not exact:
            first, second = result.topk(2).values.T
            close = ~(first - second > CLOSE_CALL * result.abs().amax(1))
            if close.any():
                result[close] = in_pieces(exact, pixels[close])
        return result

    def differentiable(pixels: Tensor, tokens: Tokens | None) -> Tensor:
        return sparse(pixels, tokens) if sparse else fast(normalised(pixels))

    return Victim(
        name=network.name,
        classes=Classes.of_model(expected.shape[1], network.class_names),
        size=network.size,
        crop=network.crop,
        parameters=sum(parameter.numel() for parameter in exact.parameters()),
        weights=_digest(network),
        device=device,
        mean=tuple(network.mean),
        prepare=network.prepare,
        logits=logits,
        differentiable=differentiable,
        is_swin=any(type(part).__name__ in ("SwinTransformer", "SwinModel") for part in exact.modules()),
        sparse=sparse,
    )


def _digest(network: Network) -> str:
    """Of all that decides its answers: a sample of each tensor, the preprocessing, and any code of the user's."""
    digest = hashlib.sha256(repr((network.size, *network.mean, *network.std, network.crop)).encode() + network.code)
    for tensor in (*network.module.parameters(), *network.module.buffers()):
        digest.update(tensor.flatten()[:: tensor.numel() // 1000 + 1].float().cpu().numpy().tobytes())
    return digest.hexdigest()[:12]


@torch.no_grad()
def _checked_logits(module: nn.Module, probe: Tensor) -> Tensor:
    try:
        logits = module(probe)
    except Exception as error:  # whatever the user's own code raises
        shape = " x ".join(map(str, probe.shape))
        raise InputError(f"The model fails on a {shape} input: {first_line(error)}. Set its input_size.") from error
    if not isinstance(logits, Tensor) or logits.ndim != 2 or logits.shape[1] < 2 or not logits.isfinite().all():
        raise InputError(
            "The model must return finite logits, in a tensor of shape N x classes with 2 or more classes."
        )
    return logits


@torch.no_grad()
def _reproduces(shortcut: Callable[[Tensor], Tensor], probe: Tensor, expected: Tensor) -> bool:
    """Whether a fast path fits this model. One that fails or strays is simply not used."""
    try:
        return bool((shortcut(probe) - expected).norm() <= 0.1 * (expected - expected.mean()).norm())
    except (RuntimeError, TypeError, AttributeError, ValueError):
        return False
