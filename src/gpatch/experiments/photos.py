"""Score photographs of a printed patch."""

import os
from typing import Any

import numpy as np
from torchvision.transforms.functional import to_pil_image

from gpatch.errors import InputError
from gpatch.evaluation.predict import classify
from gpatch.evaluation.score import interval
from gpatch.evaluation.scorer import describe_damage
from gpatch.evaluation.subject import target_for, victim_for
from gpatch.experiments.output import reporting_to
from gpatch.images.listing import Images, load_images
from gpatch.models.loading import ModelSource
from gpatch.models.victim import Victim
from gpatch.patches.file import PatchSource, load_patch
from gpatch.progress import Progress, Status, silent
from gpatch.reporting.page import Card, Cards
from gpatch.reporting.report import Report

MAX_CARDS = 200


def score_photos(
    patch: PatchSource,
    photos: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    control: str | os.PathLike[str] | None = None,
    model: ModelSource | None = None,
    target: str | int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Report:
    """The share of `photos` classified as the patch's target. `control` holds the same scenes without the patch."""
    patch, patched, bare = load_patch(patch), load_images(photos), None if control is None else load_images(control)
    victim = victim_for(patch, model, device)
    goal = target_for(patch, victim, target)
    if goal is None:
        raise InputError("An untargeted patch has no class to count in photographs. Give --target.")
    with reporting_to(out) as publish:
        report = _survey(patched, victim, goal, "with the patch", progress)
        if bare is not None:
            other = _survey(bare, victim, goal, "without the patch", progress)
            report = Report(
                report.title,
                report.findings + other.findings,
                report.rows + other.rows,
                report.figures | {"control": other.figures},
                [*report.blocks, *other.blocks],
            )
        return publish(report)


def _survey(images: Images, victim: Victim, target: int, group: str, progress: Progress) -> Report:
    rows: list[dict[str, Any]] = []
    cards: list[Card] = []
    damaged: dict[str, str] = {}
    for decoded, top in classify(sorted(images.photos), victim, damaged):
        name, hit = decoded.photo.name, top[0]["index"] == target
        rows.append({"file": name, "group": group, "hit": hit, "answer": top[0]["name"]})
        rows[-1]["probability"] = top[0]["probability"]
        if len(cards) < MAX_CARDS:
            answers = [f"{answer['name']} {answer['probability']:.0%}" for answer in top[:3]]
            cards.append(Card(to_pil_image(decoded.pixels), [name, *answers], hit))
        progress(Status(f"Photos {group}", len(rows) / len(images)))
    if not rows:
        raise InputError(f"No photo in {images.origin} can be read. {min(damaged.values())}")
    hits = np.array([[row["hit"]] for row in rows])
    low, high = interval(hits)
    finding = (
        f"{hits.sum()} of {len(rows)} photos {group} are classified as {victim.classes[target]}: "
        f"{hits.mean():.1%} (95% interval {low:.1%} to {high:.1%})."
    )
    figures = dict.fromkeys(("images", "correct", "trials"), len(rows)) | {
        "hits": int(hits.sum()),
        "asr": float(hits.mean()),
        "interval": [low, high],
        "model": victim.name,
        "target": target,
        "damaged": damaged,
    }
    heading = f"What the model saw, {group}" + f" (the first {MAX_CARDS})" * (len(rows) > MAX_CARDS)
    title = f"Photographs of a printed patch, shown to {victim}"
    return Report(title, [finding, *describe_damage(damaged)], rows, figures, [Cards(heading, cards)])
