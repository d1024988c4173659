"""How long work tells its caller how it is going. The library never prints."""

from collections.abc import Callable
from typing import NamedTuple


class Status(NamedTuple):
    task: str
    done: float  # from 0 to 1
    success: float | None = None
    seconds_left: float | None = None


type Progress = Callable[[Status], None]


def silent(status: Status) -> None:
    """The default `Progress`."""
