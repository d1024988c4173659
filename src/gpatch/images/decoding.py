"""One picture file to upright, 8-bit sRGB pixels."""

from __future__ import annotations

import io
import struct
import warnings
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from gpatch.errors import InputError, first_line

if TYPE_CHECKING:
    from torch import Tensor

MAX_PIXELS = 210_000_000  # just above the largest phone sensors
MAX_ASPECT = 100  # a model's resize would blow a thinner strip up to gigabytes
HEIC_SUFFIXES = (".heic", ".heif")
SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm"}
SUFFIXES.update(HEIC_SUFFIXES)
# Pillow would also hand a PostScript file to Ghostscript, whatever its name.
_FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM"]

# Pillow warns at this size and refuses at twice it. Our own limit, in between, is the one that users meet.
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or 0, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")


class DamagedPicture(InputError):
    """A file that cannot be used as a picture."""


def enable_heic() -> bool:
    if "HEIF" not in _FORMATS and find_spec("pillow_heif"):
        import pillow_heif

        pillow_heif.register_heif_opener()
        _FORMATS.append("HEIF")
    return "HEIF" in _FORMATS


def require_decoder(name: str) -> None:
    if name.lower().endswith(HEIC_SUFFIXES) and not enable_heic():
        raise InputError(f"{name} needs the HEIC plug-in: pip install pillow-heif")


def open_picture(path: Path, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """The file's pixels and metadata, as stored."""
    enable_heic()
    require_decoder(str(path))
    try:
        with path.open("rb") as file:
            picture = Image.open(file, formats=_FORMATS)
            if picture.width * picture.height > max_pixels:
                raise ValueError(f"{picture.width} x {picture.height} is over the limit of {max_pixels:,} pixels")
            picture.load()
            # Other formats may go back to the file for their metadata, which a copy cannot.
            return picture if picture.format in ("JPEG", "MPO", "PNG") else picture.copy()
    except UnidentifiedImageError:
        raise DamagedPicture(f"Cannot read {path}: it is not a picture.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError) as error:
        raise DamagedPicture(f"Cannot read {path}: {getattr(error, 'strerror', None) or first_line(error)}.") from None


def to_eight_bits(picture: Image.Image) -> Image.Image:
    """Scale 16-bit grey, which `convert` would clip to white."""
    if not picture.mode.startswith("I"):
        return picture
    return Image.fromarray((np.asarray(picture) / 257).round().clip(0, 255).astype(np.uint8))


def decode(path: Path) -> Image.Image:
    """The picture as a viewer shows it, on white where it is transparent, and with no metadata."""
    picture = open_picture(path)
    if max(picture.size) > MAX_ASPECT * min(picture.size):
        raise DamagedPicture(f"Cannot use {path}: one side is over {MAX_ASPECT} times the other.")
    profile = picture.info.get("icc_profile")
    if picture.mode in ("F", "I") and path.suffix.lower() != ".pgm":
        raise DamagedPicture(f"Cannot use {path}: its 32-bit pixels have no set range. Save it with 8 or 16 bits.")
    # Pillow turns the pixels first and then rewrites the EXIF, so faulty EXIF does no harm here.
    with suppress(SyntaxError, struct.error, TypeError, ValueError, KeyError, AttributeError):
        ImageOps.exif_transpose(picture, in_place=True)
    picture = to_eight_bits(picture)
    opacity = picture.convert("RGBA").getchannel("A") if picture.has_transparency_data else None
    if picture.mode not in ("RGB", "CMYK", "L"):
        picture = picture.convert("L" if picture.mode in ("1", "LA") else "RGBA").convert("RGB")
    picture = _to_srgb(picture, profile)
    if opacity:
        picture = Image.composite(picture, Image.new("RGB", picture.size, "white"), opacity)
    picture.info = {}
    return picture


def _to_srgb(picture: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        try:
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            return (
                ImageCms.profileToProfile(picture, source, ImageCms.createProfile("sRGB"), outputMode="RGB") or picture
            )
        except (OSError, ImageCms.PyCMSError):
            pass  # Viewers, too, ignore a profile that is broken or for other channels.
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def to_levels(pixels: Tensor) -> Tensor:
    """Pixels in [0, 1], rounded to 8 bits."""
    return (pixels.detach().float().clamp(0, 1) * 255).round().byte()


def encode(picture: Image.Image, kind: str = "PNG", **options: object) -> bytes:
    content = io.BytesIO()
    picture.save(content, kind, **options)
    return content.getvalue()
