"""A run's settings, checked against its victims and with every default filled in."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gpatch.defenses import defend
from gpatch.errors import InputError
from gpatch.models.loading import ModelSource, load_model
from gpatch.models.victim import Victim
from gpatch.patches.deployers import Deployer
from gpatch.patches.file import MAX_SIDE, Patch, PatchSource, load_patch, outline
from gpatch.patches.placement import deployer_for
from gpatch.settings import DEFAULT_TARGET, Settings, listed, require_fit
from gpatch.training.methods import METHODS, Method

type Models = ModelSource | Sequence[ModelSource]


@dataclass(frozen=True)
class Plan:
    victims: list[Victim]  # behind the defence, if there is one
    targets: list[int | None]  # one for each victim, as they may number the class differently
    settings: Settings
    method: Method
    batch: int
    start: Patch | None

    @classmethod
    def make(
        cls, models: Models, settings: Settings, start: PatchSource | None = None, device: str | None = None
    ) -> Plan:
        start = None if start is None else load_patch(start)
        if start and settings.method == "gpatch":
            raise InputError("The gpatch generator cannot start from a patch. Use another --method.")
        require_fit(settings.sides, (MAX_SIDE, MAX_SIDE), None, "the limit on a patch's size")
        victims = [load_model(model, device) for model in listed(models)]
        if not victims or len({(victim.size, victim.device) for victim in victims}) > 1:
            raise InputError("Give one model, or several that have the same input size and device.")
        first = victims[0]
        if start and settings.defense:  # it is scored beside the adaptive patch
            require_fit(start.size, first.size, settings.placement.at, f"the input of {first}")
        require_fit(settings.sides, first.size, settings.placement.at, f"the input of {first}")

        targets: list[int | None] = [None] * len(victims)
        if not settings.untargeted:
            target = first.classes.index(DEFAULT_TARGET if settings.target is None else settings.target)
            name = first.classes[target]
            targets = [victim.classes.counterpart(target, name) for victim in victims]

        method = METHODS[settings.method]
        method = replace(method, learning_rate=settings.learning_rate or method.learning_rate)
        if all(victim.is_swin for victim in victims):
            method = method.for_swin()
        if start:  # both are for a patch that has everything to learn
            method = replace(method, half_batches=0, mlp_gradient=1)
        on_cpu = first.device.type == "cpu"
        batch = settings.batch or (8 if on_cpu else 32)
        settings = replace(
            settings,
            target=targets[0],
            budget=None if settings.minutes else settings.budget or _default_budget(victims, on_cpu),
            batch=batch,
            learning_rate=method.learning_rate,
        )
        defended = [defend(victim, settings.defense, settings.sides) for victim in victims]
        return cls(defended, targets, settings, method, batch, start)

    @cached_property
    def deploy(self) -> Deployer:
        return deployer_for(self.settings.placement)

    @cached_property
    def opacity(self) -> Tensor:
        """Of the patch: 1 x H x W."""
        shape = outline(*self.settings.sides, self.settings.shape)
        return torch.from_numpy(shape)[None].to(self.victims[0].device, torch.float32)

    def record(self) -> dict[str, Any]:
        """All that decides the patch, but for the photos."""
        first, target = self.victims[0], self.targets[0]
        return self.settings.record() | {
            "model": first.name,
            "models": [victim.name for victim in self.victims],
            "weights": [victim.weights for victim in self.victims],
            "target_name": None if target is None else first.classes[target],
            "start": self.start and hashlib.sha256(self.start.image.tobytes()).hexdigest()[:12],
        }


def _default_budget(victims: Sequence[Victim], on_cpu: bool) -> int:
    """A few minutes' work: 5,000 images for ViT-B on a CPU, more for a smaller model or on a GPU."""
    relative_size = max(1, sum(victim.parameters for victim in victims)) / 86e6
    images = min(10_000, max(3000, 5000 / relative_size**0.5))
    return int(round(images, -3)) * (1 if on_cpu else 10)
