"""The paper's section 4.3: a narrower brightness range, colour shifts and noise."""

import math

import torch
from torchvision.transforms.functional import to_pil_image

from gpatch.evaluation.scorer import Attack
from gpatch.experiments import paper
from gpatch.experiments.study import Study
from gpatch.images.decoding import to_levels
from gpatch.patches.deployers import at_random, colour_shifted, noisy
from gpatch.reporting.figures import histograms, success_against
from gpatch.reporting.page import Card, Cards, Plot
from gpatch.reporting.report import Report

BRIGHTNESS_LEVELS = (1, 0.8, 0.6, 0.5, 0.4, 0.2)
# The ranges leave room for the largest shift and the strongest noise.
COLOUR_RANGE, NOISE_RANGE = 0.8, 0.6
SHIFTS = {"none": (0, 0, 0), "red": (0.2, 0, 0), "green": (0, 0.2, 0), "blue": (0, 0, 0.2)}
AMPLITUDES = (0.0, 0.1, 0.2, 0.3, 0.4)


def brightness(study: Study) -> Report:
    attacks = {level: study.attack(patch=study.limited_to(level)) for level in sorted(set(study.levels), reverse=True)}
    scores = study.score(attacks)
    rows = [{"brightness": level, **result.figures()} for level, result in scores.items()]
    findings = [f"Within [0, {level:g}]. {result.headline}." for level, result in scores.items()]
    if study.in_paper == "ViT-B/16":
        findings.append("The paper keeps over 80% of its success at half the range.")
    names = {level: f"[0, {level:g}]" for level in attacks}
    blocks = (
        Plot("Success by range", success_against(rows, "brightness", "Top of the patch's range")),
        Cards("The patches", [_card(attack, names[level], scores[level].asr) for level, attack in attacks.items()]),
        Plot("Histograms", histograms({names[level]: attack.patch.image for level, attack in attacks.items()})),
    )
    return Report("Success by brightness range", findings, rows, blocks=blocks)


def color(study: Study) -> Report:
    patch = study.limited_to(COLOUR_RANGE)
    attacks = {name: study.attack(colour_shifted(shift), patch) for name, shift in SHIFTS.items()}
    scores = study.score(attacks)
    published = dict(zip(SHIFTS, paper.BY_COLOUR.get(study.in_paper, ()), strict=False))
    rows = [{"shift": name, **result.figures(), "paper": published.get(name)} for name, result in scores.items()]
    findings = [f"Shift: {name}. {result.headline}." for name, result in scores.items()]
    if published:
        findings.append("The paper does not name its two shifts. Its figures stand beside our first two.")
    blocks = (
        Plot("Success by colour", success_against(rows, "shift", "Channel raised by 0.2")),
        Cards("The patch", [_card(attack, f"Shift: {name}", scores[name].asr) for name, attack in attacks.items()]),
    )
    return Report("Success under colour shifts", findings, rows, blocks=blocks)


def noise(study: Study) -> Report:
    patch = study.limited_to(NOISE_RANGE)
    attacks = {level: study.attack(noisy(level) if level else at_random, patch) for level in AMPLITUDES}
    scores = study.score(attacks)
    published = paper.BY_NOISE.get(study.in_paper, {})
    # The paper's decibels fit 10 log10 of the ratio of amplitudes.
    decibels = {level: round(-10 * math.log10(level), 1) for level in AMPLITUDES if level}
    rows = [
        {"amplitude": level, "snr_db": decibels.get(level), **result.figures(), "paper": published.get(level)}
        for level, result in scores.items()
    ]
    names = {level: f"Noise up to {level:.0%} ({decibels[level]:g} dB)" if level else "No noise" for level in attacks}
    findings = [f"{names[level]}. {result.headline}." for level, result in scores.items()]
    findings.append(
        f"This patch trained with noise of up to {patch.info['noise']:.0%}, which the paper's did not."
        if patch.info.get("noise")
        else "This patch never trained with noise. `train --brightness 0.6 --noise 0.4` makes one that has."
    )
    blocks = (
        Plot("Success by noise", success_against(rows, "amplitude", "Noise amplitude, as a share of the full range")),
        Cards("The patch", [_card(attack, names[level], scores[level].asr) for level, attack in attacks.items()]),
    )
    return Report("Success under noise", findings, rows, blocks=blocks)


def _card(attack: Attack, name: str, success: float) -> Card:
    """The patch as its deployer leaves it."""
    shown = attack.deploy(attack.patch.tensor(), torch.ones(1, 3, *attack.patch.size), torch.Generator().manual_seed(0))
    return Card(to_pil_image(to_levels(shown[0])), [name, f"{success:.1%} success"])
