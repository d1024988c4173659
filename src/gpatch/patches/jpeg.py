"""Real JPEG compression that a gradient passes straight through."""

import io
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from gpatch.images.decoding import encode, to_levels


def jpeg(pixels: Tensor, qualities: Sequence[int]) -> Tensor:
    levels = to_levels(pixels).cpu()
    files = [encode(to_pil_image(image), "JPEG", quality=q) for image, q in zip(levels, qualities, strict=True)]
    compressed = torch.from_numpy(np.stack([Image.open(io.BytesIO(file)) for file in files])).movedim(3, 1)
    return (pixels - pixels.detach()) + compressed.to(pixels.device) / 255
