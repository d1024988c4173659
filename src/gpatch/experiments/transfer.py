"""The transfer sweep: every patch against every model."""

from pathlib import Path
from typing import Any

from gpatch.evaluation.scorer import Attack
from gpatch.evaluation.subject import target_for
from gpatch.evaluation.testset import TestSet
from gpatch.experiments.study import Study
from gpatch.reporting.figures import heat_map
from gpatch.reporting.page import Card, Cards, Plot
from gpatch.reporting.report import Report


def transfer(study: Study) -> Report:
    def attack(name: str, victim_number: int) -> Attack:
        patch = study.patches[name]
        goal = target_for(patch, study.victims[victim_number], study.target, study.untargeted)
        return Attack(patch, goal, positions=study.positions)

    # All are made first, so that a target which some model lacks is met before any scoring.
    attacks = [{name: attack(name, number) for name in study.patches} for number in range(len(study.victims))]
    rows: list[dict[str, Any]] = []
    for victim, against in zip(study.victims, attacks, strict=True):
        for name, result in study.score(against, TestSet(study.images, victim, once=True)).items():
            info = study.patches[name].info
            trained = victim.weights in info.get("weights", ()) or bool(
                victim.name and victim.name == info.get("model")
            )
            goal = result.target_name or "any wrong answer"
            rows.append(
                {"patch": name, "model": str(victim), "target": goal, "trained_on": trained, **result.figures()}
            )

    findings = []
    for trained, models in ((True, "models that a patch trained on"), (False, "models that it did not train on")):
        if rates := [row["asr"] for row in rows if row["trained_on"] is trained]:
            findings.append(f"Success on {models} runs from {min(rates):.1%} to {max(rates):.1%}.")
    findings.append("The paper finds almost no transfer between models. For more, train on several.")
    short = {row["model"]: Path(row["model"]).name.partition(".")[0] for row in rows}
    shown = [row | {"model": short[row["model"]]} for row in rows] if len({*short.values()}) == len(short) else rows
    blocks = (
        Plot("Transfer", heat_map(shown, "model", "patch")),
        Cards("The patches", [Card(patch.rgba(), [name]) for name, patch in study.patches.items()]),
    )
    return Report("Transfer between models", findings, rows, blocks=blocks)
