"""Which class each photo is in, for a given model."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

from gpatch.errors import InputError
from gpatch.images.listing import Images
from gpatch.models.classes import Classes

NO_LABELS = "To do without labels, give --labels none."
ENOUGH_TO_JUDGE = 24  # photos, before a low accuracy is blamed on the labels
SHIFT_ODDS = 5  # answers that are off by one, for each right one, before the labels are called off by one


def class_indices(images: Images, classes: Classes) -> dict[str, int] | None:
    """Each photo's class by its name, or None if they have no labels. Folders are matched by name, never by order."""

    @cache
    def index(label: str | int, kind: str) -> int:
        if str(label) == str(len(classes)) and not classes.matches(label):
            raise InputError(f"The {kind} {label} is one past the model's last class. Count classes from 0, not 1.")
        try:
            return classes.index(label)
        except InputError as error:
            raise InputError(
                f"The {kind} {label!r} in {images.origin} does not fit the model.\n{error} {NO_LABELS}"
            ) from None

    @cache
    def class_folder(folder: str) -> str | None:
        # The search ends at the first number, so that 2024/01 is not taken for class 1.
        first = next((part for part in folder.split("/") if classes.matches(part) or part.isdecimal()), "")
        return first if classes.matches(first) else None

    if not images.use_labels:
        return None
    if any(photo.label is not None for photo in images.photos):
        return {photo.name: index(photo.label, "label") for photo in images.photos}
    folders = {photo.name: photo.name.rpartition("/")[0] for photo in images.photos}
    if not any(map(class_folder, folders.values())):
        return None
    if loose := [name for name, folder in folders.items() if not folder]:
        raise InputError(f"{loose[0]} lies beside the class folders of {images.origin}. Move it. {NO_LABELS}")
    return {name: index(class_folder(f) or f.rpartition("/")[2], "folder") for name, f in folders.items()}


def enough_right(photos: int) -> int:
    """With this many right answers among `photos`, `check_labels` passes whatever the others are."""
    return photos // (SHIFT_ODDS + 1) + 1


def check_labels(labels: Sequence[int], answers: Sequence[int], origin: str) -> None:
    """Stop if the model's clean answers show that the labels cannot be its own."""
    shifts = Counter(label - answer for label, answer in zip(labels, answers, strict=True))
    right = f"The model gets only {shifts[0]} of {len(labels)} photos in {origin} right."
    for shift, way in ((1, "high: count classes from 0"), (-1, "low: the model may have a background class 0")):
        if shifts[shift] >= max(4, 0.5 * len(labels), SHIFT_ODDS * shifts[0]) and len(set(labels)) > 2:
            raise InputError(f"{right} The labels look off by one, too {way}.")
    if len(labels) >= ENOUGH_TO_JUDGE and shifts[0] < 0.05 * len(labels):
        raise InputError(
            f"{right} The labels likely belong to another model, or its preprocessing is wrong.\n{NO_LABELS}"
        )
