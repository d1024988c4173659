"""For a model's owner: how small a patch breaks it, and which defence helps, within a given time."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from gpatch.defenses import defend
from gpatch.errors import InputError
from gpatch.evaluation.score import Score
from gpatch.evaluation.scorer import Attack, score
from gpatch.evaluation.testset import TestSet
from gpatch.experiments.audit_page import HALF, Findings, audit_report
from gpatch.experiments.output import reporting_to
from gpatch.experiments.run import hold_out
from gpatch.images.listing import Images, ImageSource, load_images
from gpatch.models.loading import ModelSource, load_model
from gpatch.models.victim import Victim
from gpatch.patches.deployers import at_random
from gpatch.patches.file import Patch
from gpatch.progress import Progress, Status, silent
from gpatch.reporting.report import Report
from gpatch.settings import TRAINABLE_DEFENSES, listed, require_fit, require_number, require_seed
from gpatch.training.loop import train

TARGETS = 3
FURTHER_SIZES = 4
FIRST_SIDE = 80 / 224  # as a share of the input's side
SHRINK = 0.75
# Shares of the time. What is left over pays for scoring.
TARGETS_SHARE, SIZES_SHARE, ADAPTIVE_SHARE, CERTIFYING_SHARE, ONE_SCORE_SHARE = 0.2, 0.32, 0.12, 0.2, 0.008
PASSES_TO_CERTIFY = 350  # for one photo, about; an estimate only decides how many photos are tried


def audit(
    model: ModelSource,
    images: ImageSource,
    out: str | os.PathLike[str] | None = None,
    *,
    labels: str | os.PathLike[str] | Sequence[str | int] | None = None,
    minutes: float = 10,
    size: int | None = None,
    targets: Sequence[str | int] | None = None,
    fail_above: float | None = None,
    seed: int = 0,
    device: str | None = None,
    progress: Progress = silent,
) -> Report:
    """Search over targets and patch sizes, then try the defences at `size`.

    With `fail_above`, the report's `failed` figure says whether a patch of at most `size` succeeded more often.
    """
    require_number("minutes", minutes, 0.01)
    require_seed(seed)
    if fail_above is not None:
        require_number("fail_above", fail_above, 0, 1)
    if size is not None:
        require_number("size", size, 1, whole=True)
    training, held_out = hold_out(load_images(images, labels), share=1 / 3)
    victim = load_model(model, device)
    size = size or max(1, round(FIRST_SIDE * min(victim.size)))
    require_fit((size, size), victim.size, None, f"the input of {victim}")
    chosen = list(dict.fromkeys(victim.classes.index(target) for target in listed(targets)))
    with reporting_to(out) as publish:
        search = _Audit(victim, training, held_out, minutes, seed, None if out is None else Path(out), progress)
        patch = search.try_targets(chosen or search.likely_targets(size), size)
        search.try_sizes(patch)
        search.try_defenses(patch)
        return publish(audit_report(search.found, victim, size, fail_above, minutes, search.spent))


class _Audit:
    def __init__(
        self,
        victim: Victim,
        training: Images,
        held_out: Images,
        minutes: float,
        seed: int,
        out: Path | None,
        progress: Progress,
    ) -> None:
        self.victim, self.training, self.seed, self.out, self.progress = victim, training, seed, out, progress
        self.began, self.allowed, self.found = time.monotonic(), 60 * minutes, Findings()
        trial = TestSet(held_out[:32], victim)
        trial.check()
        self.seconds_a_pass = trial.undefended_seconds / len(trial.seen)
        affordable = int(ONE_SCORE_SHARE * self.allowed / self.seconds_a_pass)
        self.photos = TestSet(held_out[: max(32, affordable)], victim)
        self.positions = min(4, max(1, affordable // len(self.photos.images)))

    @property
    def spent(self) -> float:
        return time.monotonic() - self.began

    def likely_targets(self, size: int) -> list[int]:
        """The classes that a square of noise already favours: a cheap guess at the weakest."""
        device = self.victim.device
        _, levels = next(TestSet(self.training[:16], self.victim).batches())
        rng = torch.Generator(device).manual_seed(self.seed)
        noise = torch.rand(len(levels), 4, size, size, generator=rng, device=device).round()
        noise[:, 3] = 1
        favour = self.victim(at_random(noise, levels.to(device) / 255, rng)).log_softmax(1).mean(0)
        self.photos.check()
        attackable = {clean.label for clean in self.photos.seen if clean.right}
        return [index for index in favour.argsort(descending=True).tolist() if attackable - {index}][:TARGETS]

    def try_targets(self, targets: list[int], size: int) -> Patch:
        """The patch for the weakest class, as judged in training: the scoring photos choose nothing."""
        for target in targets:
            self.photos.check(target)
        patches = [self._train(TARGETS_SHARE / len(targets), size, target) for target in targets]
        self.found.by_target = [(patch, self._score(patch)) for patch in patches]
        weakest = max(self.found.by_target, key=lambda pair: _training_result(pair[0]))
        self.found.by_size[size] = weakest
        return weakest[0]

    def try_sizes(self, first: Patch) -> None:
        """Close in on the size that succeeds half the time, starting each patch from the nearest one."""
        patches = {first.size[0]: first}
        for _ in range(FURTHER_SIZES):
            size = _next_size({s: _training_result(p)[0] for s, p in patches.items()}, min(self.victim.size))
            if size in patches:
                break
            nearest = min(patches, key=lambda known: (known < size, abs(known - size)))
            patch = self._train(SIZES_SHARE / FURTHER_SIZES, size, first.info["target"], start=patches[nearest])
            patches[size], self.found.by_size[size] = patch, (patch, self._score(patch))

    def try_defenses(self, patch: Patch) -> None:
        for defense in TRAINABLE_DEFENSES:
            share = ADAPTIVE_SHARE / len(TRAINABLE_DEFENSES)
            adaptive = self._train(share, patch.size[0], patch.info["target"], start=patch, defense=defense)
            self._try_defense(defense, [patch, adaptive], self.photos.images, self.positions)
        seconds = min(CERTIFYING_SHARE * self.allowed, 0.8 * (self.allowed - self.spent))
        count = int(seconds / self.seconds_a_pass / PASSES_TO_CERTIFY)
        if count < 4:
            self.found.skipped["patchcleanser"] = "It needs hundreds of passes a photo. Raise --minutes."
        else:
            self._try_defense("patchcleanser", [patch], self.photos.images[:count], 1)

    def _try_defense(self, defense: str, patches: list[Patch], images: Images, positions: int) -> None:
        attacks = {number: Attack(p, p.info["target"], positions=positions) for number, p in enumerate(patches)}
        self._show(f"Trying {defense}")
        try:
            scores = score(
                attacks, TestSet(images, defend(self.victim, defense, patches[0].size), once=True), seed=self.seed
            )
        except InputError as error:  # the defence itself leaves no photo classified correctly
            self.found.skipped[defense] = str(error)
        else:
            self.found.by_defense[defense] = list(scores.values())

    def _train(self, share: float, size: int, target: int, **options: Any) -> Patch:
        task = f"{size} px for {self.victim.classes[target]}" + f" through {options.get('defense')}" * (
            "defense" in options
        )
        patch = train(
            self.victim,
            self.training,
            target=target,
            size=size,
            minutes=max(1e-3, share * self.allowed / 60),
            seed=self.seed,
            progress=lambda now: self._show(task, now.success),
            **options,
        )
        self.found.images_seen += patch.training["images_seen"]
        self.found.damaged |= patch.training["damaged_training_photos"]
        if self.out:
            patch.save(self.out / "patches" / f"{size}px-class-{target}-{options.get('defense', 'plain')}.png")
        return patch

    def _score(self, patch: Patch) -> Score:
        return score({0: Attack(patch, patch.info["target"], positions=self.positions)}, self.photos, seed=self.seed)[0]

    def _show(self, task: str, success: float | None = None) -> None:
        self.progress(Status(task, min(1, self.spent / self.allowed), success, max(0, self.allowed - self.spent)))


def _training_result(patch: Patch) -> tuple[float, float]:
    """Success and margin, on the photos that picked the patch if there were any, or else late in training."""
    if checks := patch.training["checks"]:
        best = max(checks, key=lambda check: check["merit"])
        return best["success"], best["merit"]
    late = patch.training["curve"][-8:]
    return fmean(point["success"] for point in late), fmean(point["margin"] for point in late)


def _next_size(success: dict[int, float], largest: int) -> int:
    works = min((size for size, rate in success.items() if rate >= HALF), default=None)
    fails = max((size for size, rate in success.items() if rate < HALF and size < (works or largest + 1)), default=None)
    if works and fails:
        return (works + fails) // 2
    return max(1, int(works * SHRINK)) if works else min(largest, int(max(success) / SHRINK) + 1)
