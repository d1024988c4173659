"""Real JPEG compression that a gradient passes straight through."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.transforms.v2 import functional


def jpeg(pixels: Tensor, qualities: Sequence[int]) -> Tensor:
    levels = (pixels.detach().clamp(0, 1) * 255).round().byte().cpu()
    compressed = torch.stack([functional.jpeg(image, q) for image, q in zip(levels, qualities, strict=True)])
    return compressed.to(pixels.device) / 255 + (pixels - pixels.detach())
