"""Local gradient smoothing (Naseer, Khan and Porikli, 2019): darken the windows where the picture is busiest."""

import torch
from torch import Tensor
from torch.nn import functional

WINDOW, OVERLAP, THRESHOLD, SMOOTHING = 15, 5, 0.1, 2.3


def smooth_gradients(pixels: Tensor) -> Tensor:
    """Differentiable but for the choice of windows, so an adaptive patch can learn to stay smooth."""
    grey = pixels.mean(1, keepdim=True)
    down, across = grey.diff(dim=2, append=grey[:, :, -1:]), grey.diff(dim=3, append=grey[..., -1:])
    magnitude = (down**2 + across**2 + 1e-12).sqrt()
    low, high = magnitude.amin((2, 3), keepdim=True), magnitude.amax((2, 3), keepdim=True)
    magnitude = (magnitude - low) / (high - low).clamp(min=1e-6)

    stride = WINDOW - OVERLAP
    # The last windows hang over the edge, so that every pixel is in one.
    busy = functional.avg_pool2d(magnitude.detach(), WINDOW, stride, ceil_mode=True) > THRESHOLD
    windows = functional.conv_transpose2d(busy.float(), pixels.new_ones(1, 1, WINDOW, WINDOW), stride=stride)
    chosen = windows[..., : pixels.shape[2], : pixels.shape[3]] > 0.5
    return pixels * (1 - torch.clamp(SMOOTHING * magnitude * chosen, 0, 1))
