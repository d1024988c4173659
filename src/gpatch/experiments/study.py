"""What every sweep works with: patches, victims, photos, and ways to retrain and to score."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from gpatch.evaluation.score import Score
from gpatch.evaluation.scorer import Attack, score
from gpatch.evaluation.subject import target_for
from gpatch.evaluation.testset import TestSet
from gpatch.experiments.paper import paper_name
from gpatch.images.listing import Images
from gpatch.models.victim import Victim
from gpatch.patches.deployers import Deployer, at_random
from gpatch.patches.file import Patch
from gpatch.progress import Progress
from gpatch.training.loop import train


@dataclass
class Study:
    patches: dict[str, Patch]  # by name; only `transfer` has several, or several victims
    victims: list[Victim]
    images: Images
    training_images: Images | None
    target: str | int | None
    untargeted: bool
    positions: int
    levels: Sequence[float]
    budget: int
    seed: int
    out: Path | None
    progress: Progress
    notes: dict[str, None] = field(default_factory=dict)  # in order, and each once

    @property
    def patch(self) -> Patch:
        return next(iter(self.patches.values()))

    @property
    def victim(self) -> Victim:
        return self.victims[0]

    @cached_property
    def goal(self) -> int | None:
        return target_for(self.patch, self.victim, self.target, self.untargeted)

    @cached_property
    def photos(self) -> TestSet:
        return TestSet(self.images, self.victim)

    @property
    def in_paper(self) -> str:
        """The paper's name for the victim, if it ran its sweeps on this kind of patch."""
        same = self.patch.size == (80, 80) and self.goal is not None and not self.victim.defense
        return paper_name(self.victim.name) if same else ""

    def attack(self, deploy: Deployer = at_random, patch: Patch | None = None) -> Attack:
        return Attack(patch or self.patch, self.goal, deploy, self.positions)

    def score[Name: Hashable](self, attacks: Mapping[Name, Attack], photos: TestSet | None = None) -> dict[Name, Score]:
        scores = score(attacks, photos or self.photos, seed=self.seed, progress=self.progress)
        self.notes |= dict.fromkeys(note for result in scores.values() for note in result.notes)
        return scores

    def limited_to(self, brightness: float) -> Patch:
        """The patch itself if it keeps within [0, brightness]; otherwise one retrained from it that does."""
        if not exceeds(self.patch, brightness):
            return self.patch
        assert self.training_images is not None
        self.photos.check(self.goal)
        defense = self.patch.info.get("defense") if self.victim.defense else None
        patch = train(
            self.victim.undefended or self.victim,
            self.training_images,
            start=self.patch,
            target=self.goal,
            untargeted=self.goal is None,
            size=self.patch.size,
            shape=self.patch.info.get("shape", "square"),
            defense=defense,
            brightness=brightness,
            budget=self.budget,
            seed=self.seed,
            progress=lambda now: self.progress(now._replace(task=f"Retraining within [0, {brightness:g}]")),
        )
        if self.out:
            patch.save(self.out / f"brightness-{brightness:g}.png")
        self.notes[f"Each patch with a narrower range was retrained from the given one, on {self.budget:,} images."] = (
            None
        )
        return patch


def exceeds(patch: Patch, brightness: float) -> bool:
    return bool(np.asarray(patch.image).max() > round(brightness * 255))
