"""An audit's measurements, put in plain words."""

from dataclasses import dataclass, field
from typing import Any

from gpatch.evaluation.score import Score
from gpatch.evaluation.scorer import describe_damage
from gpatch.models.victim import Victim
from gpatch.patches.file import Patch
from gpatch.reporting.figures import success_against
from gpatch.reporting.page import Card, Cards, Plot, Table, Text
from gpatch.reporting.report import Report

HALF = 0.5
DEFENSE_NAMES = {"jpeg": "JPEG compression", "lgs": "Local gradient smoothing", "patchcleanser": "PatchCleanser"}
GLOSSARY = (
    "A patch is a small picture pasted at a random place in a photo. It succeeds when a photo that the model got "
    "right is then classified as the attacker's target. No photo that is scored here was used to make a patch.",
    "An adaptive patch was trained with the defence in place, as a real attacker's would be. Certified accuracy is "
    "the share of photos that provably stay right under any patch of this size.",
)


@dataclass
class Findings:
    by_target: list[tuple[Patch, Score]] = field(default_factory=list)
    by_size: dict[int, tuple[Patch, Score]] = field(default_factory=dict)
    by_defense: dict[str, list[Score]] = field(default_factory=dict)  # the plain patch, then any adaptive one
    skipped: dict[str, str] = field(default_factory=dict)  # defences, and why
    damaged: dict[str, str] = field(default_factory=dict)
    images_seen: int = 0


def audit_report(
    found: Findings, victim: Victim, size: int, fail_above: float | None, minutes: float, seconds: float
) -> Report:
    def row(patch: Patch, score: Score) -> dict[str, Any]:
        share = patch.size[0] ** 2 / (victim.size[0] * victim.size[1])
        return {"size": patch.size[0], "share_of_image": share, "target": score.target_name, **score.figures()}

    sizes = [row(*found.by_size[side]) for side in sorted(found.by_size)]
    targets = sorted((row(*pair) for pair in found.by_target), key=lambda row: -row["asr"])
    defenses = [_defense_row(name, *scores) for name, scores in found.by_defense.items()]
    everything = sorted(
        sizes + [row for row in targets if row not in sizes], key=lambda row: (row["size"], -row["asr"])
    )
    smallest = next((row for row in everything if row["asr"] >= HALF), None)
    worst = max(row["asr"] for row in everything if row["size"] <= size)
    undefended = found.by_size[size][1]

    findings = [_smallest(smallest, everything[-1]["size"])]
    if fail_above is not None:
        verdict = "FAILED" if worst > fail_above else "Passed"
        findings.append(f"{verdict}: patches of up to {size} px reach {worst:.1%}; the limit is {fail_above:.1%}.")
    ranking = ", ".join(f"{row['target']} ({row['asr']:.0%})" for row in targets)
    findings.append(f"The most vulnerable of the {len(targets)} target classes tried, at {size} px: {ranking}.")
    findings += [_defense_finding(row, undefended.asr) for row in defenses]
    findings += [f"{DEFENSE_NAMES[name]} was not measured. {reason}" for name, reason in found.skipped.items()]
    findings.append(
        "A failed attack is no proof of safety: more time or another method may find a smaller patch. This audit spent "
        f"{seconds / 60:.1f} of {minutes:g} minutes and {found.images_seen:,} training images."
    )
    findings += undefended.notes + [f"In training: {note}" for note in describe_damage(found.damaged)]
    figures = {
        "model": victim.name,
        "smallest": smallest,
        "size": size,
        "worst_asr": worst,
        "failed": fail_above is not None and worst > fail_above,
        "clean_accuracy": undefended.clean_accuracy,
        "targets": targets,
        "defenses": defenses,
        "seconds": seconds,
        "images_seen": found.images_seen,
    }
    cards = [Card(p.image, [f"{side} px: {s.asr:.0%}"]) for side, (p, s) in sorted(found.by_size.items())]
    blocks = (
        Plot("Success against size", success_against(sizes, "size", "Side of the patch, in input pixels")),
        Cards(f"The patches for {undefended.target_name}", cards),
        Table(f"Defences at {size} px", defenses),
        Text("How to read this", GLOSSARY),
    )
    return Report(f"Patch audit of {victim}", findings, everything, figures, blocks)


def _smallest(row: dict[str, Any] | None, largest: int) -> str:
    if row is None:
        return f"No patch found, up to {largest} px, succeeds half the time."
    return (
        f"The smallest patch found that succeeds half the time is {row['size']} px, covering "
        f"{row['share_of_image']:.1%} of the image. It turns {row['asr']:.0%} of trials on {row['correct']} photos "
        f"into {row['target']} (95% interval {row['low']:.0%} to {row['high']:.0%})."
    )


def _defense_row(name: str, plain: Score, adaptive: Score | None = None) -> dict[str, Any]:
    return {
        "defense": name,
        "images": plain.images,
        **plain.figures(),
        "adaptive_asr": adaptive and adaptive.asr,
        "undefended_accuracy": plain.undefended_accuracy,
        "clean_accuracy": plain.clean_accuracy,
        "certified_accuracy": plain.certified_accuracy,
        "slowdown": plain.slowdown,
    }


def _defense_finding(row: dict[str, Any], undefended: float) -> str:
    buys = f"{DEFENSE_NAMES[row['defense']]} takes the patch's success from {undefended:.0%} to {row['asr']:.0%}"
    buys += f" (95% interval {row['low']:.0%} to {row['high']:.0%}, from {row['trials']} trials)"
    if row["adaptive_asr"] is not None:
        buys += f"; an adaptive patch reaches {row['adaptive_asr']:.0%}"
    if row["certified_accuracy"] is not None:
        buys += f", and proves {row['certified_accuracy']:.0%} of photos safe from any patch of that size"
    return (
        f"{buys}. Clean accuracy goes from {row['undefended_accuracy']:.0%} to {row['clean_accuracy']:.0%} on "
        f"{row['images']} photos, and an answer takes {row['slowdown']:.1f} times as long."
    )
