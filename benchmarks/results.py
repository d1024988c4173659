"""Write docs/results.md and its plot from the files in docs/data.

python benchmarks/results.py
"""

import json
from pathlib import Path
from statistics import fmean

import jinja2

from gpatch.experiments.paper import BY_SIZE
from gpatch.reporting.figures import png, success_axes

HERE = Path(__file__).resolve().parent
DOCS = HERE.parent / "docs"
GOALS = {"ViT-B/16": (0.7, 0.99, 0.998), "ViT-L/16": (0.5, 0.95, 0.99), "Swin-B": (0.95, 0.995, 0.998)}
data = {
    path.relative_to(DOCS / "data").as_posix().removesuffix(".json"): json.loads(path.read_text())
    for path in sorted((DOCS / "data").rglob("*.json"))
}


def under(folder: str) -> dict[str, dict]:
    return {name.removeprefix(f"{folder}/"): found for name, found in data.items() if name.startswith(f"{folder}/")}


def percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.{2 if 0.9995 <= share < 1 else 1}f}"


def rate(row: dict) -> str:
    low, high = row.get("interval") or (row["low"], row["high"])
    return f"{percent(row['asr'])} ({percent(low)} to {percent(high)})"


def device(found: dict) -> str:
    return "GPU" if found["machine"]["processor"].startswith("NVIDIA") else "CPU"


def means(rows: list[dict]) -> dict[tuple[str, float], dict]:
    """Over the targets, for each trainer and share of ART's time."""
    groups: dict[tuple[str, float], list[dict]] = {}
    for row in rows:
        groups.setdefault((row["trainer"], row["share"]), []).append(row)
    return {
        key: {name: fmean(row[name] for row in group) for name in ("seconds", "images_seen", "asr")} | {"each": group}
        for key, group in groups.items()
    }


def plot() -> bytes:
    axes = success_axes("Training time in seconds")
    colours = {"gpatch": "tab:blue", "ART at its best": "tab:orange", "ART as shipped": "grey"}
    for (model, found), style in zip(under("time-to-strength").items(), ("o-", "s--", "^:"), strict=False):
        for trainer, colour in colours.items():
            points = [(p["seconds"], p["asr"]) for (name, _), p in means(found["rows"]).items() if name == trainer]
            label = f"{trainer}, {model.removesuffix('_patch16_224')}"
            axes.plot(*zip(*points, strict=True), style, color=colour, label=label)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return png(axes)


if __name__ == "__main__":
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(HERE), trim_blocks=True, keep_trailing_newline=True)
    templates.filters |= {"percent": percent, "rate": rate, "means": means, "device": device}
    page = templates.get_template("results.md.jinja").render(data=data, under=under, paper=BY_SIZE, goals=GOALS)
    (DOCS / "results.md").write_text(page)
    (DOCS / "time-to-strength.png").write_bytes(plot())
