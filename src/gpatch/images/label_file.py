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

    def photo_columns(rows: list[list[str]]) -> dict[int, tuple[int, bool]]:
        """How many photos each column names, and whether with a suffix, which a row number or a label lacks."""
        cells = [(i, name, cell) for row in rows if len(row) > 1 for i, cell in enumerate(row) if (name := named(cell))]
        suffixed = {i for i, _, cell in cells if f".{_key(cell).rpartition('.')[2]}" in SUFFIXES}
        counts = Counter(i for i, _ in {(i, name) for i, name, _ in cells})
        return {i: (count, i in suffixed) for i, count in counts.items()}

    # The right separator is the one that sets the most photo names apart.
    tables = (_split(text, separator, path) for separator in ",;\t| ")
    rows, columns = max(((t, photo_columns(t)) for t in tables), key=lambda pair: max(pair[1].values(), default=(0,)))
    if not columns:
        raise InputError(f"No row of {path} holds a photo's name, such as {names[0]}, and then a label.")
    column, *others = (i for i, rank in columns.items() if rank == max(columns.values()))
    if others and any(named(row[column]) != named(row[i]) for row in rows for i in others if len(row) > max(i, column)):
        raise InputError(f"Cannot tell which column of {path} names the photos. Write their names with the suffix.")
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
    if not filled:
        raise InputError(f"{path} names the photos, but has no labels beside them.")
    if len(filled) == 1:
        return filled.pop()
    for row in above:
        headers = [re.sub(r"[^a-z]", "", cell.lower()) for cell in row]
        for header in LABEL_HEADERS:
            if headers.count(header) == 1 and headers.index(header) in filled:
                return headers.index(header)
    raise InputError(f"Cannot tell which column of {path} holds the labels. Give it the header 'label'.")
