"""Keeping the best patch, as judged on photos that neither train nor give the reported score."""

from __future__ import annotations

import torch

from gpatch.images.decoded import decode_ahead
from gpatch.images.listing import Images
from gpatch.images.samples import ORIGIN
from gpatch.patches.file import Patch
from gpatch.training.losses import attack_margin
from gpatch.training.plan import Plan

PHOTOS = 32
MAX_CHECKS = 10
FIRST_CHECK, IMAGES_BETWEEN_CHECKS = 500, 1500  # a check costs as much as 100 training images on a ViT


class Picker:
    @classmethod
    def set_apart(cls, plan: Plan, images: Images) -> tuple[Picker, Images]:
        """A picker with a tenth of the photos, and the rest."""
        count = min(PHOTOS, len(images) // 10)
        return cls(plan, images[:count]), images[count:]

    def __init__(self, plan: Plan, images: Images) -> None:
        self.plan, first = plan, plan.victims[0]
        self.damaged: dict[str, str] = {}
        self.photos = list(decode_ahead(images.photos, first.prepare, first.size, self.damaged))
        self.fingerprints = {photo.fingerprint for photo in self.photos}
        # Crops of the sample photos overlap the training crops, so they show progress but choose nothing.
        self.chooses = images.origin != ORIGIN
        self.best: Patch | None = None
        self.best_merit = -torch.inf

    def __len__(self) -> int:
        return len(self.photos)

    def is_due(self, checks: list[dict[str, float]], images: int, done: float) -> bool:
        if done >= 1:
            return bool(checks)  # with no earlier patch there is nothing to choose between
        if not checks:
            return images >= FIRST_CHECK
        last = checks[-1]
        return images - last["images"] >= IMAGES_BETWEEN_CHECKS and done - last["done"] >= 1 / MAX_CHECKS - 1e-9

    def check(self, patch: Patch) -> dict[str, float]:
        """Try the patch, at the same positions every time, and keep it if it is the best so far."""
        settings, device = self.plan.settings, self.plan.victims[0].device
        clean = torch.stack([photo.pixels for photo in self.photos]).to(device) / 255
        rng = torch.Generator(device).manual_seed(settings.seed)
        attacked = self.plan.deploy(patch.tensor().to(device), clean, rng)
        margins = clean.new_full([len(clean)], torch.inf)
        for victim, target in zip(self.plan.victims, self.plan.targets, strict=True):
            classes = victim(clean).argmax(1) if target is None else torch.full_like(margins, target, dtype=torch.long)
            margins = margins.minimum(attack_margin(victim(attacked), classes, target is not None))
        # Success soon reaches 100% on so few photos. The margins on the harder half go on telling patches apart.
        merit = margins.sort().values[: len(margins) // 2 + 1].mean().nan_to_num().item()
        if self.chooses and merit >= self.best_merit:
            self.best, self.best_merit = patch, merit
        return {"success": (margins > 0).float().mean().item(), "merit": merit}
