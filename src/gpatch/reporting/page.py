"""One self-contained HTML page, from a list of blocks. Every text is escaped and every picture is inline."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2
from PIL import Image

from gpatch.images.decoding import encode

# Columns that hold a share from 0 to 1.
_RATES = {"asr", "low", "high", "paper", "all_positions", "share_of_image", "probability", "adaptive_asr"}
_HEADINGS = {"asr": "success", "low": "95% from", "high": "95% to", "correct": "photos", "adaptive_asr": "adaptive"}


class Text(NamedTuple):
    heading: str | None
    paragraphs: Sequence[str]


class Table(NamedTuple):
    heading: str | None
    rows: Sequence[Mapping[str, Any]]


class Plot(NamedTuple):
    heading: str
    png: bytes


class Card(NamedTuple):
    picture: Image.Image
    captions: Sequence[str]
    hit: bool = False


class Cards(NamedTuple):
    heading: str | None
    cards: Sequence[Card]


type Block = Text | Table | Plot | Cards


def cell(value: Any, column: str) -> str:
    if value is None:
        return "\N{EN DASH}"
    if isinstance(value, float):
        return f"{value:.1%}" if column in _RATES or column.endswith("accuracy") else f"{value:.4g}"
    return str(value)


def heading(column: str) -> str:
    return _HEADINGS.get(column, column.replace("_", " "))


def columns(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Those that hold something, in the order in which they first appear."""
    return list(dict.fromkeys(key for row in rows for key, value in row.items() if value is not None))


def _data_url(picture: Image.Image | bytes) -> str:
    png = picture if isinstance(picture, bytes) else encode(picture, compress_level=3)
    return "data:image/png;base64," + base64.b64encode(png).decode()


def render(title: str, findings: Sequence[str], blocks: Sequence[Block]) -> str:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("gpatch.reporting", "."), autoescape=True)
    templates.filters |= {"cell": cell, "heading": heading, "columns": columns, "data_url": _data_url}
    kinds = [(type(block).__name__, block) for block in blocks]
    return templates.get_template("page.html").render(title=title, findings=findings, blocks=kinds)
