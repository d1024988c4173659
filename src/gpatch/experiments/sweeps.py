"""Run one of the paper's experiments by name."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpatch.defenses import defend
from gpatch.errors import InputError, require_choice
from gpatch.evaluation.evaluate import first_photos
from gpatch.evaluation.subject import victim_for
from gpatch.experiments import robustness
from gpatch.experiments.output import reporting_to
from gpatch.experiments.position import position
from gpatch.experiments.run import hold_out
from gpatch.experiments.study import Study, exceeds
from gpatch.experiments.transfer import transfer
from gpatch.images.listing import ImageSource, load_images
from gpatch.models.loading import ModelSource
from gpatch.models.victim import Victim
from gpatch.patches.file import Patch, PatchSource, load_patch
from gpatch.progress import Progress, silent
from gpatch.reporting.report import Report
from gpatch.settings import listed, require_number, require_positions

SWEEPS = {
    "position": position,
    "brightness": robustness.brightness,
    "color": robustness.color,
    "noise": robustness.noise,
    "transfer": transfer,
}
POSITION_PHOTOS = 32  # by default, since each is scored at some 300 positions
RETRAINING_BUDGET = 2000


def sweep(
    kind: str,
    patch: PatchSource | Sequence[PatchSource],
    images: ImageSource,
    out: str | os.PathLike[str] | None = None,
    *,
    model: ModelSource | Sequence[ModelSource] | None = None,
    labels: str | os.PathLike[str] | Sequence[str | int] | None = None,
    target: str | int | None = None,
    untargeted: bool = False,
    defense: str | None = None,
    positions: int = 1,
    limit: int | None = None,
    train_images: ImageSource | None = None,
    levels: Sequence[float] | None = None,
    budget: int = RETRAINING_BUDGET,
    seed: int = 0,
    device: str | None = None,
    progress: Progress = silent,
) -> Report:
    """`kind` is position, brightness, color, noise or transfer. Only transfer takes several patches or models.

    A patch that is too bright for the sweep is retrained, on `train_images` or else on half of `images`.
    """
    kind = kind.lower().replace("colour", "color")
    require_choice("sweep", kind, SWEEPS)
    sources, models = listed(patch), listed(model)
    if not sources or (kind != "transfer" and max(len(sources), len(models)) > 1):
        raise InputError(f"The {kind} sweep takes one patch and one model.")
    if levels and kind != "brightness":
        raise InputError("Only the brightness sweep takes levels.")
    levels = levels or robustness.BRIGHTNESS_LEVELS
    for level in levels:
        require_number("Each level", level, 0.01, 1)
    require_number("budget", budget, 1, whole=True)
    require_positions(positions)
    patches = {f"patch {n + 1}" if isinstance(s, Patch) else str(s): load_patch(s) for n, s in enumerate(sources)}
    first = next(iter(patches.values()))

    photos, training = load_images(images, labels), None if train_images is None else load_images(train_images)
    darkest = {"brightness": min(levels), "color": robustness.COLOUR_RANGE, "noise": robustness.NOISE_RANGE}.get(
        kind, 1
    )
    if training is None and exceeds(first, darkest):
        training, photos = hold_out(photos, share=0.5, most=len(photos))
    photos = first_photos(photos, POSITION_PHOTOS if limit is None and kind == "position" else limit)
    training = training and training.apart_from(photos)

    largest = max(p.size[0] for p in patches.values()), max(p.size[1] for p in patches.values())
    victims = [defend(victim, defense, largest) for victim in _victims(list(patches.values()), models, device)]
    with reporting_to(out) as publish:
        folder = None if out is None else Path(out)
        study = Study(
            patches, victims, photos, training, target, untargeted, positions, levels, budget, seed, folder, progress
        )
        report = SWEEPS[kind](study)
        about = {"sweep": kind, "models": [victim.name for victim in victims], "defense": defense, "seed": seed}
        title = report.title if kind == "transfer" else f"{report.title}, on {study.victim}"
        findings = [*report.findings, *study.notes]
        return publish(replace(report, title=title, findings=findings, figures=about | report.figures))


def _victims(patches: list[Patch], models: list[ModelSource], device: str | None) -> list[Victim]:
    """The models asked for, or else each patch's own."""
    if models:
        return [victim_for(patches[0], model, device) for model in models]
    return [victim_for(patch, None, device) for patch in {p.info.get("model"): p for p in patches}.values()]
