"""Generators: modules that return a 3 x H x W patch in [0, brightness]."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


def threshold(x: Tensor, brightness: float) -> Tensor:
    """The paper's equation 1."""
    k = brightness / 2
    return k * x.tanh() + k


class PatchGenerator(nn.Module):
    def __init__(self, size: tuple[int, int], brightness: float) -> None:
        super().__init__()
        self.size, self.brightness = size, brightness

    def forward(self) -> Tensor:
        return threshold(self.unbounded(), self.brightness)

    def unbounded(self) -> Tensor:
        raise NotImplementedError


class GPatch(PatchGenerator):
    """The paper's generator: noise through five transposed convolutions. docs/method.md has the open choices."""

    WIDTHS = (100, 256, 128, 64, 32, 3)

    def __init__(self, size: tuple[int, int], brightness: float) -> None:
        super().__init__(size, brightness)
        # The first layer projects the noise to a sixteenth of the size, and each of the next four doubles it.
        first = (math.ceil(size[0] / 16), math.ceil(size[1] / 16))
        layers: list[nn.Module] = [nn.ConvTranspose2d(*self.WIDTHS[:2], first, bias=False)]
        for inputs, outputs in zip(self.WIDTHS[1:], self.WIDTHS[2:], strict=False):
            norm = nn.BatchNorm2d(inputs, track_running_stats=False)
            layers += [norm, nn.ReLU(), nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=outputs == 3)]
        self.layers = nn.Sequential(*layers)
        # Batch norm needs two values a channel, which one draw of noise lacks for a patch of up to 16 px.
        self.noise = nn.Buffer(torch.randn(1 + (first == (1, 1)), self.WIDTHS[0], 1, 1))

    def unbounded(self) -> Tensor:
        pixels: Tensor = self.layers(self.noise)
        return pixels[0, :, : self.size[0], : self.size[1]]


class Pixels(PatchGenerator):
    """The baseline that the paper never runs: every pixel is a parameter."""

    def __init__(self, size: tuple[int, int], brightness: float) -> None:
        super().__init__(size, brightness)
        self.pixels = nn.Parameter(0.1 * torch.randn(3, *size))

    def unbounded(self) -> Tensor:
        return self.pixels

    @torch.no_grad()
    def start_from(self, patch: Tensor) -> None:
        """Take on another patch, stretched to this range. It is cropped or repeated, as its texture must keep scale."""
        for axis, side in zip((1, 2), self.size, strict=True):
            indices = torch.arange(side, device=patch.device) + (patch.shape[axis] - side) // 2
            patch = patch.index_select(axis, indices % patch.shape[axis])
        self.pixels.add_((0.95 * (2 * patch / patch.max().clamp(min=1e-3) - 1)).atanh() - self.unbounded())


class Pyramid(Pixels):
    """Pixels, plus images of a half, a quarter and an eighth the size that let whole regions move at once."""

    def __init__(self, size: tuple[int, int], brightness: float, gains: Sequence[float] = (1, 1, 1)) -> None:
        super().__init__(size, brightness)
        self.gains = nn.Buffer(torch.tensor(gains).float())  # under Adam, these set how fast each coarse image moves
        shapes = [[math.ceil(side / factor) for side in size] for factor in (2, 4, 8)]
        self.coarse = nn.ParameterList(0.1 * torch.randn(1, 3, *shape) for shape in shapes)

    def unbounded(self) -> Tensor:
        total: Tensor = self.pixels
        for level, gain in zip(self.coarse, self.gains, strict=True):
            total = total + gain * functional.interpolate(level, self.size, mode="bilinear")[0]
        return total
