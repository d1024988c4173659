"""The commands that run an experiment and write a page."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import gpatch
from gpatch.cli import options
from gpatch.cli.display import progress_display, show
from gpatch.cli.patches import given
from gpatch.cli.startup import import_torch
from gpatch.files import PAGE_FILE
lazy from gpatch.experiments.grid_file import read_grid
lazy from gpatch.reporting.report import Report
lazy from gpatch.training.workers import Workers


def _show(report: Report, out: Path, as_json: bool) -> None:
    show(report.record(), f"{report}\nReport: {out / PAGE_FILE}", as_json)


def _rate(text: str) -> float:
    return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)


def sweep(
    kind: Annotated[str, Argument(metavar="position|color|noise|brightness|transfer")],
    patch: Annotated[list[Path], Argument(metavar="PATCH...", help="Only transfer takes several.")],
    images: options.Images,
    out: options.Out,
    model: Annotated[
        list[str] | None, Option(metavar="M", help="Repeat it for transfer. Default: the patch's.")
    ] = None,
    labels: options.Labels = None,
    target: options.PatchTarget = None,
    untargeted: options.Untargeted = False,
    defense: options.Defense = None,
    positions: options.Positions = 1,
    limit: options.Limit = None,
    train_images: Annotated[
        Path | None, Option(metavar="DIR", help="For retraining a darker patch. Default: half of --images.")
    ] = None,
    levels: Annotated[
        list[float] | None, Option("--level", help="For brightness: a top of the range. Repeat it.")
    ] = None,
    budget: Annotated[int | None, Option(metavar="IMAGES", help="For each retraining. Default: 2000.")] = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Run one of the paper's experiments on a patch."""
    arguments = given(locals())
    import_torch()
    with progress_display() as progress:
        report = gpatch.sweep(**arguments, progress=progress)
    _show(report, out, json)


def grid(
    file: Annotated[Path, Argument(metavar="GRID.toml")],
    out: options.Out,
    images: Annotated[Path | None, Option(metavar="DIR", help="Photos for every cell.")] = None,
    test_images: options.TestImages = None,
    allow_code: Annotated[bool, Option("--allow-code", help="Let the grid name file.py:function models.")] = False,
    json: options.Json = False,
) -> None:
    """Train many patches from one file, resumably."""
    arguments = given(locals())
    read_grid(file)  # a faulty file is refused before torch loads
    import_torch()
    workers = Workers.launched()
    with progress_display(workers.leads) as progress:
        report = gpatch.grid(**arguments, workers=workers, progress=progress)
    if workers.leads:
        _show(report, out, json)
        raise typer.Exit(1 if report.figures["failed"] else 0)


def audit(
    model: options.Model,
    images: options.Images,
    out: options.Out,
    labels: options.Labels = None,
    minutes: Annotated[float | None, Option(metavar="M", help="The time to spend. Default: 10.")] = None,
    size: Annotated[
        int | None, Option(metavar="PX", help="For the defences and --fail-above. Default: 80 on a 224 px input.")
    ] = None,
    targets: Annotated[list[str] | None, Option("--target", metavar="T", help="A class to try. Repeat it.")] = None,
    fail_above: Annotated[
        float | None, Option(metavar="RATE", parser=_rate, help="Exit with 1 above this success, such as 0.5 or 50%.")
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Find how small a patch breaks a model, and what helps."""
    arguments = given(locals())
    import_torch()
    with progress_display() as progress:
        report = gpatch.audit(**arguments, progress=progress)
    _show(report, out, json)
    raise typer.Exit(1 if report.figures["failed"] else 0)


def photos(
    patch: options.PatchFile,
    photos: Annotated[Path, Argument(metavar="DIR", help="Photographs of the printed patch.")],
    out: options.Out,
    control: Annotated[Path | None, Option(metavar="DIR", help="The same scenes without the patch.")] = None,
    model: options.PatchModel = None,
    target: options.PatchTarget = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Score photographs of a printed patch."""
    arguments = given(locals())
    import_torch()
    with progress_display() as progress:
        report = gpatch.score_photos(**arguments, progress=progress)
    _show(report, out, json)
