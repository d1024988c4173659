"""The main job: train a patch, score it on photos kept apart, and write its folder."""

from __future__ import annotations

import json
import os
import platform
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import torch

from gpatch.errors import InputError
from gpatch.evaluation.evaluate import assess
from gpatch.evaluation.score import Score
from gpatch.evaluation.scorer import describe_damage
from gpatch.evaluation.testset import TestSet
from gpatch.files import (
    CHECKPOINT_FILE,
    PAGE_FILE,
    PATCH_FILE,
    RESULT_FILE,
    claim,
    refuse_to_overwrite,
    to_json,
    write_atomically,
)
from gpatch.images import samples
from gpatch.images.listing import Images, ImageSource, load_images
from gpatch.patches.file import Patch, PatchSource
from gpatch.progress import Progress, silent
from gpatch.reporting.run_page import examples, run_page
from gpatch.settings import DEFAULT_MODEL, Settings, require_positions
from gpatch.training.loop import Interrupted, Training
from gpatch.training.plan import Models, Plan
from gpatch.training.state import require_same_job
from gpatch.training.workers import ALONE, Workers

MAX_HELD_OUT = 200
WEAK = 0.5  # a success rate below this gets advice
LIBRARIES = ("gpatch-vit", "torch", "torchvision", "timm", "transformers", "pillow")


def hold_out(images: Images, share: float = 0.2, most: int = MAX_HELD_OUT) -> tuple[Images, Images]:
    """Photos to train on, and others to score on."""
    if len(images) < 2:
        raise InputError(f"{images.origin} has one photo. Training and scoring need separate ones, so add more.")
    count = max(1, min(most, int(share * len(images))))
    return images[count:], images[:count]


def train_and_report(
    out: str | os.PathLike[str],
    model: Models = DEFAULT_MODEL,
    images: ImageSource | None = None,
    *,
    workers: Workers = ALONE,
    progress: Progress = silent,
    **options: Any,
) -> dict[str, Any]:
    """All that `gpatch train` does, with its options. Returns what it writes to `result.json`."""
    return Run(model, images, **options).into(Path(out), workers, progress)


class Run:
    @torch.inference_mode(False)
    def __init__(
        self,
        model: Models = DEFAULT_MODEL,
        images: ImageSource | None = None,
        *,
        test_images: ImageSource | None = None,
        labels: str | os.PathLike[str] | Sequence[str | int] | None = None,
        positions: int = 1,
        extras: bool = True,
        start: PatchSource | None = None,
        device: str | None = None,
        **options: Any,
    ) -> None:
        settings = Settings.parse(options)
        require_positions(positions)
        if test_images is not None:
            self.training_images = samples.training_samples() if images is None else load_images(images)
            self.test_images = load_images(test_images, labels)
            self.training_images = self.training_images.apart_from(self.test_images)
        elif images is not None:
            self.training_images, self.test_images = hold_out(load_images(images, labels))
        elif labels is not None:
            raise InputError("The labels have no photos to go with. Give --images too.")
        else:
            self.training_images, self.test_images = samples.training_samples(), samples.scoring_samples()
        self.plan = Plan.make(model, settings, start, device)
        self.scoring: dict[str, Any] = {"positions": positions, "extras": extras, "seed": settings.seed}
        self.job = self.plan.record() | {
            "photos": self.training_images.digest(),
            "test_photos": self.test_images.digest(),
            **self.scoring,
        }

    @torch.inference_mode(False)
    def into(self, folder: Path, workers: Workers = ALONE, progress: Progress = silent) -> dict[str, Any]:
        """Do what is still to do in `folder`. Only the leading worker scores, writes and gets a result."""
        checkpoint, result = folder / CHECKPOINT_FILE, folder / RESULT_FILE
        if folder.resolve() in (Path(images.origin).resolve() for images in (self.training_images, self.test_images)):
            raise InputError(f"{folder} holds the photos. Choose another --out.")
        with claim(folder) if workers.leads else nullcontext():
            if result.exists():
                return _finished(result, self.job)
            if not checkpoint.exists():
                refuse_to_overwrite(folder / PATCH_FILE, folder / PAGE_FILE)
            test_sets = [TestSet(self.test_images, victim) for victim in self.plan.victims]
            training = Training(self.plan, self.training_images, checkpoint, workers, self.job)
            for test_set, target in zip(test_sets, self.plan.targets, strict=True):
                test_set.check_quickly(target)
            try:
                patch = training.run(progress)
            except Interrupted as stop:
                if workers.leads and checkpoint.exists():
                    stop.patch.save(folder / PATCH_FILE)
                raise
            if not workers.leads:
                return {}
            patch.save(folder / PATCH_FILE)
            record = self._report(patch, test_sets, folder, progress)
            write_atomically(result, to_json(record))
            checkpoint.unlink()
        return record

    def _report(self, patch: Patch, test_sets: list[TestSet], folder: Path, progress: Progress) -> dict[str, Any]:
        plan, placement = self.plan, self.plan.settings.placement
        scores = [
            assess(patch, target, photos, placement, **self.scoring, progress=progress)
            for photos, target in zip(test_sets, plan.targets, strict=True)
        ]
        scores[0] = replace(scores[0], notes=scores[0].notes + self._notes(patch, scores))
        if plan.start and plan.settings.defense:
            scoring: dict[str, Any] = self.scoring | {"extras": False}
            before = assess(plan.start, plan.targets[0], test_sets[0], placement, **scoring)
            scores[0].notes.append(f"The start patch ({'' if before.adaptive else 'not '}adaptive): {before.headline}")
        record = {
            **scores[0].record(),
            **self.job,
            **patch.training,
            "summary": str(scores[0]).splitlines(),
            "other_models": [score.record() for score in scores[1:]],
            "training_images": self.training_images.origin,
            "test_images": self.test_images.origin,
            "device": str(plan.victims[0].device),
            "versions": versions(),
        }
        cards = examples(patch, plan.targets[0], test_sets[0], plan.deploy)
        write_atomically(folder / PAGE_FILE, run_page(patch, scores, cards, record))
        return record

    def _notes(self, patch: Patch, scores: list[Score]) -> list[str]:
        notes = [f"On {score.model}: {score.headline}" for score in scores[1:]]
        notes += [f"In training: {note}" for note in describe_damage(patch.training["damaged_training_photos"])]
        if self.test_images.origin == samples.ORIGIN:
            notes.append(samples.CAVEAT)
        if at := self.plan.settings.placement.at:
            notes.append(f"Trained and scored at {at[0]},{at[1]} only, not at random positions.")
        if noise := self.plan.settings.noise:
            notes.append(f"Trained and scored with noise of up to {noise:g} on the patch.")
        if patch.training["restarted"]:
            notes.append("Training was stuck near zero, so it started again with a lower learning rate.")
        if min(score.asr for score in scores) < WEAK:
            notes.append("This patch is weak. Raise --budget or --minutes, raise --size, or try another --target.")
        return notes


def _finished(result: Path, job: dict[str, Any]) -> dict[str, Any]:
    try:
        record = dict(json.loads(result.read_bytes()))
    except (ValueError, TypeError):
        raise InputError(f"{result} is not a result of ours. Choose another --out.") from None
    require_same_job(record, job, result.parent)
    return record


def versions() -> dict[str, str]:
    installed = {name: found.version for name in LIBRARIES for found in distributions(name=name)}
    return {"python": platform.python_version(), **installed}
