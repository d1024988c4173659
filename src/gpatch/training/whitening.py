"""Flattening the spectrum of the patch's gradient, so that faint frequencies and colours learn too."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Whitening(nn.Module):
    def __init__(self, size: tuple[int, int], strength: float) -> None:
        super().__init__()
        self.strength = strength
        self.power = nn.Buffer(torch.zeros(3, *size))
        # Brightness and two opponent colours: the gradient's channels are strongly correlated, and these are not.
        self.colours = nn.Buffer(functional.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]])))

    def forward(self, gradient: Tensor) -> Tensor:
        if not self.strength:
            return gradient
        spectrum = torch.fft.fft2(torch.einsum("oc,chw->ohw", self.colours, gradient))
        power = spectrum.abs().square()
        self.power.lerp_(_relative(power), 0.05)
        smooth = functional.avg_pool2d(functional.pad(self.power, (1, 1, 1, 1), mode="circular"), 3, 1)
        flat = torch.fft.ifft2(spectrum / (_relative(smooth) + 0.02) ** self.strength).real
        return torch.einsum("oc,ohw->chw", self.colours, flat)


def _relative(power: Tensor) -> Tensor:
    return power / power.mean().clamp(min=1e-30)
