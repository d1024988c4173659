"""Score one patch, with its controls."""

import os
from collections.abc import Sequence
from dataclasses import replace

import torch

from gpatch.defenses import defend
from gpatch.errors import InputError
from gpatch.evaluation.score import Score
from gpatch.evaluation.scorer import Attack, score
from gpatch.evaluation.subject import target_for, victim_for
from gpatch.evaluation.testset import TestSet
from gpatch.images.listing import Images, ImageSource, load_images
from gpatch.models.loading import ModelSource
from gpatch.patches.camera import through_camera
from gpatch.patches.file import Patch, PatchSource, load_patch
from gpatch.patches.placement import deployer_for
from gpatch.progress import Progress, silent
from gpatch.settings import Camera, Placement, require_fit, require_number

# Tilt in degrees, apparent size as a multiple of the patch's own, exposure in stops.
BREAKDOWN = {"tilt": (0, 30, 45, 60), "scale": (0.5, 0.7, 1, 1.5), "exposure": (-2, -1, 0, 1)}


def evaluate(
    patch: PatchSource,
    model: ModelSource | None,
    images: ImageSource,
    *,
    labels: str | os.PathLike[str] | Sequence[str | int] | None = None,
    target: str | int | None = None,
    untargeted: bool = False,
    positions: int = 1,
    at: str | tuple[int, int] | None = None,
    physical: bool = False,
    camera: Camera | dict[str, float] | str | None = None,
    defense: str | None = None,
    limit: int | None = None,
    extras: bool = True,
    seed: int = 0,
    device: str | None = None,
    progress: Progress = silent,
) -> Score:
    """The patch's success on `images`. With `model=None`, the model is the one that the patch names.

    `extras` adds the grey and noise controls and, under the camera, the breakdown by angle, size and light.
    """
    patch, photos = load_patch(patch), first_photos(load_images(images, labels), limit)
    placement = Placement.parse(at, physical, camera)
    if placement.camera and defense == "patchcleanser":
        raise InputError("The camera can enlarge the patch past PatchCleanser's masks, so no certificate would hold.")
    victim = victim_for(patch, model, device)
    require_fit(patch.size, victim.size, placement.at, f"the input of {victim}")
    goal = target_for(patch, victim, target, untargeted)
    test_set = TestSet(photos, defend(victim, defense, patch.size), once=True)
    return assess(patch, goal, test_set, placement, positions=positions, extras=extras, seed=seed, progress=progress)


def first_photos(images: Images, limit: int | None) -> Images:
    if limit is not None:
        require_number("limit", limit, 1, whole=True)
    return images[:limit]


def assess(
    patch: Patch,
    target: int | None,
    photos: TestSet,
    placement: Placement,
    *,
    positions: int = 1,
    extras: bool = True,
    seed: int = 0,
    progress: Progress = silent,
) -> Score:
    deploy, camera = deployer_for(placement), placement.camera
    controls = _controls(patch, seed) if extras else {}
    pinned = [(effect, value) for effect, values in BREAKDOWN.items() for value in values] if camera and extras else []
    attacks: dict[object, Attack] = {"patch": Attack(patch, target, deploy, positions)}
    attacks |= {name: Attack(control, target, deploy) for name, control in controls.items()}
    if camera:
        attacks |= {pin: Attack(patch, target, through_camera(camera, **dict([pin]))) for pin in pinned}
    scores = score(attacks, photos, seed=seed, progress=progress)
    return replace(
        scores["patch"],
        simulated=camera is not None,
        controls={name: scores[name].asr for name in controls},
        breakdown=[{"effect": pin[0], "value": pin[1], **scores[pin].figures()} for pin in pinned],
    )


def _controls(patch: Patch, seed: int) -> dict[str, Patch]:
    """What merely covering that much of the photo does."""
    noise = torch.rand(3, *patch.size, generator=torch.Generator().manual_seed(seed))
    return {
        "grey": Patch.from_tensor(torch.full_like(noise, 0.5), patch.info),
        "noise": Patch.from_tensor(noise, patch.info),
    }
