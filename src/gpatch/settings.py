"""Every choice that defines a training run, checked before any long work. Needs no torch."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, NamedTuple, Self

from gpatch.errors import InputError, require_choice

DEFAULT_MODEL = "vit_base_patch16_224"
DEFAULT_TARGET = "toaster"
METHODS = ("pyramid", "gpatch", "pixels")
SHAPES = ("square", "round")
TRAINABLE_DEFENSES = ("jpeg", "lgs")
DEFENSES = (*TRAINABLE_DEFENSES, "patchcleanser")
MAX_BATCH, MAX_POSITIONS = 4096, 1000


def require_number(name: str, value: Any, low: float, high: float = math.inf, *, whole: bool = False) -> None:
    number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
    if not (number and low <= value <= high and value != math.inf):
        bounds = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{name} must be a {'whole ' if whole else ''}number {bounds}, not {value!r}.")


def require_seed(seed: Any) -> None:
    require_number("seed", seed, 0, 2**32 - 1, whole=True)


def require_positions(positions: Any) -> None:
    require_number("positions", positions, 1, MAX_POSITIONS, whole=True)


def listed(value: Any) -> list[Any]:
    """For options that take one thing or a list of them."""
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def parse_size(size: Any) -> tuple[int, int]:
    """Height and width, from 80, "30x50" or (30, 50)."""
    sides = _numbers(size, r"[x\u00d7]", "size is a number of pixels, or HEIGHTxWIDTH such as 30x50")
    if len(sides) not in (1, 2) or min(sides) < 1:
        raise InputError(f"size must be one or two numbers of at least 1, not {size!r}.")
    return sides[0], sides[-1]


def parse_position(position: Any) -> tuple[int, int]:
    """X and Y, from "16,32" or (16, 32)."""
    match _numbers(position, "[,;]", usage := "at is X,Y in pixels from the top left, such as 16,32"):
        case [x, y]:
            return x, y
    raise InputError(f"{usage}, not {position!r}.")


def _numbers(value: Any, separator: str, usage: str) -> list[int]:
    parts = value if isinstance(value, tuple | list) else re.split(separator, str(value).lower().removesuffix("px"))
    if not all(re.fullmatch(r"\s*\d{1,9}\s*", str(part)) for part in parts):
        raise InputError(f"{usage}, not {value!r}.")
    return [int(part) for part in parts]


def require_fit(size: tuple[int, int], frame: tuple[int, int], at: tuple[int, int] | None, what: str) -> None:
    x, y = at or (0, 0)
    if y + size[0] > frame[0] or x + size[1] > frame[1]:
        where = f" at {x},{y}" if at else ""
        raise InputError(f"A {size[0]} x {size[1]} patch{where} does not fit in {what}, {frame[0]} x {frame[1]} px.")


class Camera(NamedTuple):
    """How far the simulated printer and camera stray. Each effect is drawn evenly from within its range."""

    smallest: float = 0.8  # apparent size, as a multiple of the patch's own
    largest: float = 1.25
    rotation: float = 20  # degrees either way
    tilt: float = 35  # degrees away from facing the camera
    bend: float = 0.08  # sag of the sheet, as a share of its side
    ink: float = 0.12  # how far black rises and white falls in print
    gamut: float = 0.35  # share of saturation lost in print
    white_balance: float = 0.1  # gain of each channel, either way
    exposure: float = 0.5  # stops either way
    shading: float = 0.2  # change of light from centre to edge
    blur: float = 1.0  # deviation in pixels
    noise: float = 0.03  # deviation
    quality: float = 60  # lowest JPEG quality

    @classmethod
    def parse(cls, ranges: Camera | dict[str, float] | str | None) -> Self:
        """From "rotation=45,blur=2" or the same as a dict. What is not named keeps its default."""
        if isinstance(ranges, str):
            try:
                pairs = [pair.split("=") for pair in ranges.split(",") if pair.strip()]
                ranges = {name.strip().lower().replace("-", "_"): float(value) for name, value in pairs}
            except ValueError:
                raise InputError(f"camera is a list such as rotation=45,blur=2, not {ranges!r}.") from None
        if not isinstance(ranges, Camera | dict | None):
            raise InputError(f"camera is a list such as rotation=45,blur=2, not {ranges!r}.")
        given = ranges._asdict() if isinstance(ranges, Camera) else ranges or {}
        limits = {"smallest": (0.1, 4), "largest": (0.1, 4), "rotation": (0, 180), "tilt": (0, 75), "ink": (0, 0.45)}
        limits |= {"bend": (0, 0.25), "exposure": (0, 4), "blur": (0, 5), "quality": (1, 100)}
        for name, value in given.items():
            require_choice("camera range", name, cls._fields)
            require_number(f"camera {name}", value, *limits.get(name, (0, 1)))
        camera = cls(**given)
        require_number("camera largest", camera.largest, camera.smallest)
        return camera


@dataclass(frozen=True)
class Placement:
    """How a patch gets into photos: at random, at one position, or through the simulated camera."""

    at: tuple[int, int] | None = None
    camera: Camera | None = None
    noise: float = 0  # added to the patch first

    @classmethod
    def parse(cls, at: Any = None, physical: bool = False, camera: Any = None, noise: float = 0) -> Self:
        if at is not None and (physical or camera):
            raise InputError("at fixes the position and physical varies it. Choose one.")
        require_number("noise", noise, 0, 1)
        position = None if at is None else parse_position(at)
        return cls(position, Camera.parse(camera) if physical or camera else None, noise)


@dataclass(frozen=True)
class Settings:
    """The options of `gpatch train`. docs/training.md describes each."""

    target: str | int | None = None
    size: int | str | tuple[int, int] = 80
    method: str = METHODS[0]
    shape: str = SHAPES[0]
    brightness: float = 1.0
    untargeted: bool = False
    at: str | tuple[int, int] | None = None
    physical: bool = False
    camera: Camera | dict[str, float] | str | None = None
    noise: float = 0.0
    defense: str | None = None
    budget: int | None = None
    minutes: float | None = None
    batch: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    sides: tuple[int, int] = field(init=False)
    placement: Placement = field(init=False)

    @classmethod
    def names(cls) -> list[str]:
        return [option.name for option in fields(cls) if option.init]

    @classmethod
    def parse(cls, options: dict[str, Any]) -> Self:
        for name in options:
            require_choice("option", name, cls.names())
        return cls(**options)

    def __post_init__(self) -> None:
        require_choice("method", self.method, METHODS)
        require_choice("shape", self.shape, SHAPES)
        if self.defense is not None:
            require_choice("defense to train through", self.defense, TRAINABLE_DEFENSES)
        require_number("brightness", self.brightness, 0.01, 1)
        require_seed(self.seed)
        for name, low, high in (("budget", 1, math.inf), ("batch", 1, MAX_BATCH), ("minutes", 1e-3, math.inf)):
            if (value := getattr(self, name)) is not None:
                require_number(name, value, low, high, whole=name != "minutes")
        if self.learning_rate is not None:
            require_number("learning_rate", self.learning_rate, 1e-9, 100)
        for name in ("untargeted", "physical"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} must be true or false, not {getattr(self, name)!r}.")
        if isinstance(self.target, bool) or not isinstance(self.target, str | Integral | None):
            raise InputError(f"target must be a class name, index or synset, not {self.target!r}.")
        if self.budget is not None and self.minutes is not None:
            raise InputError("Give a budget of images or a number of minutes, not both.")
        if self.untargeted and self.target is not None:
            raise InputError("An untargeted patch has no target. Leave one of the two out.")
        object.__setattr__(self, "sides", parse_size(self.size))
        object.__setattr__(self, "placement", Placement.parse(self.at, self.physical, self.camera, self.noise))

    def record(self) -> dict[str, Any]:
        """As JSON holds it, and spelt one way: equal runs have equal records, and `parse` reads one back."""
        height, width = self.sides
        at, camera = self.placement.at, self.placement.camera
        return {name: getattr(self, name) for name in self.names()} | {
            "size": height if height == width else f"{height}x{width}",
            "at": at and f"{at[0]},{at[1]}",
            "physical": camera is not None,
            "camera": camera and camera._asdict(),
        }
