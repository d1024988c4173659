"""The paper's attack success rate, Q / P, for any number of patches and deployers in one pass over the photos."""

from collections.abc import Hashable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

from gpatch.evaluation.score import Score, interval
from gpatch.evaluation.testset import Clean, TestSet
from gpatch.images.decoding import to_levels
from gpatch.patches.deployers import Deployer, at_random
from gpatch.patches.file import Patch
from gpatch.progress import Progress, Status, silent
from gpatch.settings import require_fit, require_positions, require_seed


class Attack(NamedTuple):
    patch: Patch
    target: int | None  # None when any wrong answer counts
    deploy: Deployer = at_random
    positions: int = 1


def score[Name: Hashable](
    attacks: Mapping[Name, Attack], photos: TestSet, *, seed: int = 0, progress: Progress = silent
) -> dict[Name, Score]:
    """Score each attack on the same photos, which leave out any that one of the patches trained on."""
    victim = photos.victim
    require_seed(seed)
    for attack in attacks.values():
        require_fit(attack.patch.size, victim.size, None, f"the input of {victim}")
        require_positions(attack.positions)
    trained_on = {mark for attack in attacks.values() for mark in attack.patch.info.get("trained_on", ())}
    patches = {name: attack.patch.tensor().to(victim.device) for name, attack in attacks.items()}
    # One stream of chance each, so that an attack's score does not depend on which others are scored with it.
    rngs = {name: torch.Generator(victim.device).manual_seed(seed) for name in attacks}
    answers: dict[Name, list[list[int]]] = {name: [] for name in attacks}
    scored: list[Clean] = []
    done = 0

    progress(Status("Scoring", 0))
    for batch, levels in photos.batches(progress):
        unseen = [clean.fingerprint not in trained_on for clean in batch]
        right = torch.tensor([new and clean.right for clean, new in zip(batch, unseen, strict=True)])
        scored += [clean for clean, new in zip(batch, unseen, strict=True) if new]
        pixels = levels[right].to(victim.device) / 255
        for number, (name, attack) in enumerate(attacks.items() if right.any() else ()):
            scenes = (attack.deploy(patches[name], pixels, rngs[name]) for _ in range(attack.positions))
            trials = [victim(to_levels(scene) / 255).argmax(1) for scene in scenes]
            answers[name] += torch.stack(trials, dim=1).tolist()
            progress(Status("Scoring", (done + len(batch) * (number + 1) / len(attacks)) / len(photos.images)))
        done += len(batch)
    progress(Status("Scoring", 1))
    return {name: _tally(attack, answers[name], scored, photos) for name, attack in attacks.items()}


def _tally(attack: Attack, answers: list[list[int]], scored: Sequence[Clean], photos: TestSet) -> Score:
    labels = np.array([clean.label for clean in scored if clean.right], dtype=int)
    given = np.array(answers, dtype=int).reshape(len(labels), attack.positions)
    wrong = given != labels[:, None]
    successes = wrong if attack.target is None else (given == attack.target)[labels != attack.target]
    left_out = len(photos.seen) - len(scored)
    if not len(successes):
        raise photos.nothing_to_attack(scored)

    notes = describe_damage(photos.damaged)
    if photos.labels is None:
        notes.append("The photos have no labels, so the model's clean answer stands in for each label.")
    if left_out:
        notes.append(f"{left_out} photos were left out, because the patch trained or was picked on them.")
    victim = photos.victim
    certified = sum(clean.certified for clean in scored)
    return Score(
        images=len(scored),
        correct=len(successes),
        trials=successes.size,
        hits=int(successes.sum()),
        asr=float(successes.mean()),
        interval=interval(successes),
        positions=attack.positions,
        all_positions=float(successes.all(1).mean()),
        clean_accuracy=len(labels) / len(scored) if photos.labels or victim.defense else None,
        attacked_accuracy=float((~wrong).mean(1).sum() / len(scored)),
        certified_accuracy=certified / len(scored) if victim.certify else None,
        labels="model" if photos.labels is None else "given",
        model=victim.name,
        target=attack.target,
        target_name=None if attack.target is None else victim.classes[attack.target],
        defense=victim.defense,
        adaptive=attack.patch.info.get("defense") == victim.defense if victim.defense else None,
        undefended_accuracy=fmean(clean.right_undefended for clean in scored) if victim.defense else None,
        slowdown=photos.defended_seconds / photos.undefended_seconds if victim.defense else None,
        damaged=dict(sorted(photos.damaged.items())),
        left_out=left_out,
        notes=notes,
    )


def describe_damage(damaged: Mapping[str, str]) -> list[str]:
    if not damaged:
        return []
    names = ", ".join(sorted(damaged)[:5]) + (" and others" if len(damaged) > 5 else "")
    return [f"Skipped {len(damaged)} damaged photo{'s' * (len(damaged) > 1)}: {names}."]
