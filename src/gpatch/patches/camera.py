"""A simulated printer and camera, as one batched and differentiable deployer.

The photo behind the sheet has already been through a camera, so it keeps its pixels.
"""

import math

import torch
from torch import Generator, Tensor
from torch.nn import functional

from gpatch.patches.deployers import Deployer, cut, paste
from gpatch.patches.jpeg import jpeg
from gpatch.settings import Camera

DISTANCE = 6  # from camera to sheet, in half sides of the patch
DISPLAY_GAMMA = 2.2
JPEG_BLOCK = 16


def through_camera(
    camera: Camera, *, scale: float | None = None, tilt: float | None = None, exposure: float | None = None
) -> Deployer:
    """Print the patch and photograph it in each scene. A keyword pins that effect to one value."""

    def deploy(patch: Tensor, photos: Tensor, rng: Generator) -> Tensor:
        def draw(low: float, high: float, pinned: float | None = None, channels: int = 1) -> Tensor:
            chance = torch.rand(len(photos), channels, 1, 1, generator=rng, device=photos.device)
            return low + (high - low) * chance if pinned is None else torch.full_like(chance, pinned)

        def either_way(reach: float, pinned: float | None = None, channels: int = 1) -> Tensor:
            return draw(-reach, reach, pinned, channels)

        colour, opacity = patch.expand(len(photos), -1, -1, -1).split(3, dim=1)
        colour = _printed(colour, draw(0, camera.ink), 1 - draw(0, camera.ink), draw(0, camera.gamut))
        stops = either_way(camera.exposure, exposure)
        gain = 2 ** (stops / DISPLAY_GAMMA) * (1 + either_way(camera.white_balance, channels=3))
        colour = _lit(colour, gain, either_way(camera.shading), either_way(math.pi))

        zoom = draw(camera.smallest, camera.largest, scale)
        # Besides the lens's blur, a sheet that appears small needs enough to keep it from aliasing.
        blur = (draw(0, camera.blur) ** 2 + (1 - zoom**2).clamp(min=0) / 4).sqrt() / zoom
        reach = math.ceil(2 * math.hypot(camera.blur, 0.5) / (scale or camera.smallest))
        sheet = _blurred(torch.cat([colour * opacity, opacity], dim=1), blur, reach)

        x, y = _centred(patch, photos, zoom, draw(0, 1), draw(0, 1))
        x, y = _turned(x, y, either_way(camera.rotation).deg2rad())
        x, y = _untilted(x, y, either_way(camera.tilt, tilt).deg2rad(), either_way(math.pi))
        x, y = (
            x + 2 * either_way(camera.bend) * y.clamp(-1, 1) ** 2,
            y + 2 * either_way(camera.bend) * x.clamp(-1, 1) ** 2,
        )
        side = max(patch.shape[-2:])
        grid = torch.cat([x * (side / sheet.shape[-1]), y * (side / sheet.shape[-2])], dim=1)

        # Only a window around the sheet is photographed. Its size and the codec both wait for the device.
        on_sheet = grid.abs().amax(1) < 1 + 1 / min(sheet.shape[-2:])
        (top, height), (left, width) = _span(on_sheet.any(2)), _span(on_sheet.any(1))
        grid, behind = (cut(whole, top, left, (height, width)) for whole in (grid, photos))
        colour, opacity = functional.grid_sample(sheet, grid.movedim(1, 3), align_corners=False).split(3, dim=1)
        # The grain has its own stream, so that the window's size does not change the draws that follow.
        sensor = Generator(photos.device).manual_seed(int(2**24 * draw(0, 1).max()))
        grain = draw(0, camera.noise) * torch.randn(behind.shape, generator=sensor, device=photos.device)
        scene = (colour + ((1 - opacity.detach()) * behind + grain)).clamp(0, 1)
        scene = jpeg(scene, draw(camera.quality, 100).round().int().flatten().tolist())
        return paste(torch.cat([scene, (opacity > 0.01).float()], dim=1), photos, top, left)

    return deploy


def _span(marked: Tensor) -> tuple[Tensor, int]:
    """A start for each row, on the codec's blocks where there is room, and one length that holds every row's marks."""
    length, marks = marked.shape[1], marked.byte()
    start, stop = marks.argmax(1) // JPEG_BLOCK * JPEG_BLOCK, length - marks.flip(1).argmax(1)
    span = min(length, math.ceil(int((stop - start).max()) / JPEG_BLOCK) * JPEG_BLOCK)
    return start.clamp(max=length - span), span


def _printed(colour: Tensor, black: Tensor, white: Tensor, fading: Tensor) -> Tensor:
    return black + (white - black) * colour.lerp(colour.mean(1, keepdim=True), fading)


def _lit(colour: Tensor, gain: Tensor, shading: Tensor, direction: Tensor) -> Tensor:
    y, x = (torch.linspace(-1, 1, side, device=colour.device) for side in colour.shape[-2:])
    return (colour * gain * (1 + shading * _turned(x, y[:, None], direction)[0])).clamp(0, 1)


def _blurred(sheet: Tensor, deviation: Tensor, reach: int) -> Tensor:
    """A Gaussian blur of its own width for each sheet, which grows by `reach` on every side."""
    for _ in range(2):
        side = sheet.shape[-1]
        offsets = torch.arange(side + 2 * reach, device=sheet.device) - reach
        offsets = torch.arange(side, device=sheet.device)[:, None] - offsets
        taps = torch.arange(-reach, reach + 1, device=sheet.device)
        kernel, whole = (torch.exp(-0.5 * (at / deviation.clamp(min=1e-3)) ** 2) for at in (offsets, taps))
        kernel = kernel * (offsets.abs() <= reach) / whole.sum(-1, keepdim=True)
        sheet = (sheet @ kernel).mT
    return sheet


def _centred(patch: Tensor, photos: Tensor, zoom: Tensor, down: Tensor, across: Tensor) -> tuple[Tensor, Tensor]:
    """Each photo pixel's offset from the sheet's centre, in half sides of the sheet."""

    def offsets(axis: int, share: Tensor) -> Tensor:
        half, length = zoom * patch.shape[axis] / 2, photos.shape[axis]
        centre = half + share * (length - 2 * half)
        return (torch.arange(length, device=photos.device) + 0.5 - centre) / (zoom * max(patch.shape[-2:]) / 2)

    return offsets(-1, across), offsets(-2, down).mT


def _turned(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    return x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()


def _untilted(x: Tensor, y: Tensor, tilt: Tensor, axis: Tensor) -> tuple[Tensor, Tensor]:
    """Where a pinhole camera's ray meets a sheet that leans by `tilt` in the direction `axis`."""
    x, y = _turned(x, y, axis)
    x = x / (tilt.cos() - x * tilt.sin() / DISTANCE).clamp(min=1e-2)
    return _turned(x, y * (1 + x * tilt.sin() / DISTANCE), -axis)
