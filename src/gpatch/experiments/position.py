"""The position sweep: where in the image, and at which offset within a token, the patch works."""

from itertools import product
from statistics import fmean

import numpy as np

from gpatch.experiments.study import Study
from gpatch.patches.deployers import at
from gpatch.reporting.figures import heat_map
from gpatch.reporting.page import Plot
from gpatch.reporting.report import Report
from gpatch.settings import parse_position, require_fit

PLACES_PER_SIDE = 7
USUAL_TOKEN = 16


def position(study: Study) -> Report:
    patch, victim = study.patch, study.victim
    trained_at = parse_position(patch.info["at"]) if patch.info.get("at") else None
    require_fit(patch.size, victim.size, trained_at, f"the input of {victim}")
    token = victim.sparse.token_size[0] if victim.sparse else USUAL_TOKEN
    room = [image - side for image, side in zip(reversed(victim.size), reversed(patch.size), strict=True)]
    places = _pairs([np.unique(np.linspace(0, end, PLACES_PER_SIDE).round().astype(int)).tolist() for end in room])
    # One token's worth of offsets: from where the patch was trained, or else from a token corner near the middle.
    corner = trained_at or [end // 2 // token * token for end in room]
    starts = [max(0, min(start, end + 1 - token)) for start, end in zip(corner, room, strict=True)]
    offsets = _pairs([range(start, min(start + token, end + 1)) for start, end in zip(starts, room, strict=True)])
    scores = study.score({xy: study.attack(at(*xy)) for xy in places + offsets})

    over_image = [{"map": "image", "x": x, "y": y, **scores[x, y].figures()} for x, y in places]
    over_token = [
        {"map": "token", "x": x, "y": y, "x_offset": x % token, "y_offset": y % token, **scores[x, y].figures()}
        for x, y in offsets
    ]
    worst, worst_offset = (min(group, key=lambda xy: scores[xy].asr) for group in (scores, offsets))
    mean, mean_offset = (fmean(scores[xy].asr for xy in group) for group in (places, offsets))
    findings = [
        f"Success averages {mean:.1%} over {len(places)} positions in the image, on {scores[worst].correct} photos.",
        f"The worst position is {worst[0]},{worst[1]}. {scores[worst].headline}.",
        f"Over the offsets within a token it averages {mean_offset:.1%}, and the worst, "
        f"{worst_offset[0] % token},{worst_offset[1] % token}, gives {scores[worst_offset].asr:.1%}.",
        "The lowest of many noisy rates tends to lie below the true lowest. More photos (--limit) narrow the gap.",
    ]
    figures = {
        "mean": mean,
        "worst": {"x": worst[0], "y": worst[1], **scores[worst].figures()},
        "worst_offset_loss": mean_offset - scores[worst_offset].asr,
    }
    if trained_at:
        beside = [result.asr for xy, result in scores.items() if np.abs(np.subtract(xy, trained_at)).sum() == 1]
        shifted = f", and {fmean(beside):.1%} shifted by one pixel" if beside else ""
        findings.insert(0, f"It scores {scores[trained_at].asr:.1%} at {patch.info['at']}, where it trained{shifted}.")
    plots = [
        Plot("Over the image", heat_map(over_image, "x", "y")),
        Plot("Within a token", heat_map(over_token, "x_offset", "y_offset")),
    ]
    return Report("Success by position", findings, over_image + over_token, figures, plots)


def _pairs(axes: list[list[int]] | list[range]) -> list[tuple[int, int]]:
    return list(product(axes[0], axes[1]))
