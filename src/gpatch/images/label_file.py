"""A CSV file of labels, as data sets ship it and as spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gpatch.errors import InputError, first_line
from gpatch.images.decoding import SUFFIXES

LABEL_HEADERS = (
    "label",
    "truelabel",
    "class",
    "classname",
    "classid",
    "synset",
    "wnid",
    "predictionstring",
    "category",
)


def read_labels(path: Path, names: Sequence[str]) -> list[str]:
    """The label of each named photo. Rows that name no photo, such as titles, are passed over."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except OSError as error:
        raise InputError(f"Cannot read the labels in {path}: {error.strerror}.") from None

    spellings = _spellings(names)

    def named(cell: str) -> str | None:
        return spellings.get(key := _key(cell)) or spellings.get(key.rpartition("/")[2])

    def photo_columns(rows: list[list[str]]) -> Counter[int]:
        return Counter(i for row in rows if len(row) > 1 for i, cell in enumerate(row) if named(cell))

    # The right separator is the one that sets the most photo names apart.
    tables = [_split(text, separator, path) for separator in ",;\t| "]
    rows = max(tables, key=lambda rows: max(photo_columns(rows[:100_000]).values(), default=0))
    if not (columns := photo_columns(rows)):
        raise InputError(f"No row of {path} holds a photo's name, such as {names[0]}, and then a label.")
    column = columns.most_common(1)[0][0]
    body = {n: (name, row) for n, row in enumerate(rows) if len(row) > column and (name := named(row[column]))}
    label_column = _label_column(rows[: min(body)], [row for _, row in body.values()], column, path)

    found: dict[str, str] = {}
    for line, (name, row) in body.items():
        label = row[label_column] if len(row) > label_column else ""
        if not label or found.setdefault(name, label) != label:
            raise InputError(f"Row {line + 1} of {path} gives {name} {'a second' if label else 'no'} label.")
    if missing := [name for name in names if name not in found]:
        raise InputError(f"{path} has no label for {len(missing)} of the photos, such as {missing[0]}.")
    return [found[name] for name in names]


def _split(text: str, separator: str, path: Path) -> list[list[str]]:
    try:
        rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in rows]
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {first_line(error)}.") from None


def _key(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).casefold().replace("\\", "/").removeprefix("./")


def _spellings(names: Sequence[str]) -> dict[str, str]:
    """Each way to name exactly one photo: with or without its folder and its suffix."""
    photos: dict[str, set[str]] = {}
    for name in names:
        for form in (_key(name), _key(name).rpartition("/")[2]):
            stem, dot, suffix = form.rpartition(".")
            for spelling in (form, stem if dot + suffix in SUFFIXES else form):
                photos.setdefault(spelling, set()).add(name)
    return {spelling: named.pop() for spelling, named in photos.items() if len(named) == 1}


def _label_column(above: list[list[str]], body: list[list[str]], photo_column: int, path: Path) -> int:
    filled = {i for row in body for i, cell in enumerate(row) if cell} - {photo_column}
    if len(filled) == 1:
        return filled.pop()
    for row in above:
        headers = [re.sub(r"[^a-z]", "", cell.lower()) for cell in row]
        for header in LABEL_HEADERS:
            if headers.count(header) == 1 and headers.index(header) in filled:
                return headers.index(header)
    raise InputError(f"Cannot tell which column of {path} holds the labels. Give it the header 'label'.")
