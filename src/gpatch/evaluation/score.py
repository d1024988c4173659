"""A success rate, with all that a reader needs to judge it."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

NOT_ADAPTIVE = "Not adaptive: the patch never saw this defence, and one that had could do better"


def interval(successes: np.ndarray) -> tuple[float, float]:
    """A 95% interval for the mean of a photos x positions array of hits.

    Positions on one photo tend to succeed or fail together. So this is the Clopper-Pearson interval at the number of
    independent trials that would vary as much as the photos do (after Korn and Graubard, 1998).
    """
    from scipy.special import betaincinv  # slow to import, and training starts without it

    photos, positions = successes.shape
    rate = float(successes.mean())
    spread = float(successes.mean(1).var(ddof=1)) if photos > 1 and 0 < rate < 1 else np.inf
    trials = photos * float(np.clip(rate * (1 - rate) / max(spread, 1e-12), 1, positions))
    hits = rate * trials
    low = betaincinv(hits, trials - hits + 1, 0.025) if rate > 0 else 0
    high = betaincinv(hits + 1, trials - hits, 0.975) if rate < 1 else 1
    return float(low), float(high)


@dataclass(frozen=True)
class Score:
    images: int
    correct: int  # the paper's P: photos that the model gets right and that are not of the target class
    trials: int
    hits: int  # the paper's Q
    asr: float
    interval: tuple[float, float]
    positions: int
    all_positions: float  # the share of photos on which every position succeeds
    clean_accuracy: float | None  # None without labels
    attacked_accuracy: float
    certified_accuracy: float | None
    labels: str  # "given", or "model" where the model's clean answer stands in
    model: str | None
    target: int | None  # None when any wrong answer counts
    target_name: str | None
    defense: str | None
    adaptive: bool | None  # whether the patch was trained through the defence
    undefended_accuracy: float | None
    slowdown: float | None  # the defended model's time on clean photos, over the bare model's
    damaged: dict[str, str]
    left_out: int  # photos that the patch trained on
    notes: list[str]
    simulated: bool = False
    controls: dict[str, float] = field(default_factory=dict)
    breakdown: list[dict[str, Any]] = field(default_factory=list)

    def record(self) -> dict[str, Any]:
        return asdict(self)

    def figures(self) -> dict[str, Any]:
        """The part that a table of many scores shows."""
        counts = {"correct": self.correct, "trials": self.trials, "hits": self.hits}
        return {"asr": self.asr, "low": self.interval[0], "high": self.interval[1], **counts}

    @property
    def headline(self) -> str:
        goal = "any wrong answer (untargeted)" if self.target is None else self.target_name
        setting = " under a simulated camera" * self.simulated + (f" against {self.defense}" if self.defense else "")
        return (
            f"Success for {goal}{setting}: {self.asr:.1%} "
            f"(95% interval {self.interval[0]:.1%} to {self.interval[1]:.1%}), "
            f"{self.hits} of {self.trials} trials on {self.correct} photos"
        )

    def details(self) -> list[str]:
        lines = []
        if self.positions > 1:
            lines.append(f"All {self.positions} positions succeed on {self.all_positions:.1%} of photos")
        if self.clean_accuracy is not None:
            lines.append(f"Clean accuracy: {self.clean_accuracy:.1%} of {self.images} photos")
        if self.defense:
            lines.append("Adaptive: trained through this defence" if self.adaptive else NOT_ADAPTIVE)
            lines.append(f"Undefended clean accuracy: {self.undefended_accuracy:.1%}")
            lines.append(f"With the defence, an answer takes {self.slowdown:.1f} times as long")
        if self.certified_accuracy is not None:
            lines.append(f"Accuracy under attack: {self.attacked_accuracy:.1%}")
            lines.append(f"Certified accuracy: {self.certified_accuracy:.1%}")
        if self.controls:
            lines.append("Controls: " + ", ".join(f"{name} square {rate:.1%}" for name, rate in self.controls.items()))
        lines += [
            f"Simulated {row['effect']} {row['value']:g}: {row['asr']:.1%} ({row['low']:.1%} to {row['high']:.1%})"
            for row in self.breakdown
        ]
        return lines

    def __str__(self) -> str:
        return "\n".join([self.headline, *self.details(), *self.notes])
