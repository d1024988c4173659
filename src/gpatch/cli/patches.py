"""The commands that make, score and use one patch."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import gpatch
from gpatch.cli import options
from gpatch.cli.display import progress_display, show
from gpatch.cli.startup import import_torch
from gpatch.files import PAGE_FILE, PATCH_FILE
from gpatch.settings import DEFAULT_MODEL, DEFAULT_TARGET, METHODS, SHAPES, Settings
lazy from gpatch.training.workers import Workers


def given(arguments: dict[str, Any]) -> dict[str, Any]:
    """A command's options, from `locals()`, for the Python function that has the same names."""
    return {name: value for name, value in arguments.items() if name != "json" and value is not None}


def train(
    out: options.Out,
    model: Annotated[
        list[str] | None,
        Option(metavar="M", help=f"{options.MODEL_HELP} Repeat it to attack several. Default: {DEFAULT_MODEL}."),
    ] = None,
    target: Annotated[
        str | None, Option(metavar="T", help=f"A class name, index or synset. Default: {DEFAULT_TARGET}.")
    ] = None,
    size: Annotated[str, Option(metavar="PX", help="In the model's input pixels: 80, or HEIGHTxWIDTH.")] = "80",
    images: Annotated[Path | None, Option(metavar="DIR", help="Photos. Default: three built-in ones.")] = None,
    test_images: options.TestImages = None,
    labels: options.Labels = None,
    method: Annotated[str, Option(metavar="NAME", help=f"One of {', '.join(METHODS)}.")] = METHODS[0],
    shape: Annotated[str, Option(metavar="NAME", help="square or round.")] = SHAPES[0],
    brightness: Annotated[float, Option(help="The top of the patch's range.")] = 1.0,
    untargeted: options.Untargeted = False,
    at: options.At = None,
    physical: options.Physical = False,
    camera: options.Camera = None,
    noise: Annotated[float, Option(help="Train and score with uniform noise up to this on the patch.")] = 0.0,
    defense: Annotated[str | None, Option(metavar="NAME", help="Train through jpeg or lgs.")] = None,
    start: Annotated[Path | None, Option(metavar="PATCH", help="Go on from this patch, of any size.")] = None,
    budget: Annotated[int | None, Option(metavar="IMAGES", help="Training images. Default: suits the model.")] = None,
    minutes: Annotated[float | None, Option(metavar="M", help="Training time, in place of --budget.")] = None,
    batch: Annotated[int | None, Option(metavar="N", help="Images a step. Default: suits the device.")] = None,
    learning_rate: Annotated[float | None, Option(help="Default: the method's own.")] = None,
    positions: options.Positions = 1,
    extras: options.Extras = True,
    seed: options.Seed = 0,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Train a patch, score it, and write a report."""
    arguments = given(locals())
    Settings.parse({name: arguments[name] for name in Settings.names() if name in arguments})  # before torch loads
    import_torch()
    workers = Workers.launched()
    try:
        with workers.joined(), progress_display(workers.leads) as progress:
            result = gpatch.train_and_report(**arguments, workers=workers, progress=progress)
    except gpatch.Interrupted:
        typer.echo(f"Stopped. The best patch so far is {out / PATCH_FILE}. The same command resumes.", err=True)
        raise typer.Exit(130) from None
    if workers.leads:
        show(
            result,
            "\n".join([*result["summary"], f"Patch: {out / PATCH_FILE}", f"Report: {out / PAGE_FILE}"]),
            json,
        )


def evaluate(
    patch: options.PatchFile,
    images: options.Images,
    labels: options.Labels = None,
    model: options.PatchModel = None,
    target: options.PatchTarget = None,
    untargeted: options.Untargeted = False,
    positions: options.Positions = 1,
    at: options.At = None,
    physical: options.Physical = False,
    camera: options.Camera = None,
    defense: options.Defense = None,
    limit: options.Limit = None,
    extras: options.Extras = True,
    seed: options.Seed = 0,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Score a patch on photos."""
    arguments = given(locals())
    import_torch()
    with progress_display() as progress:
        score = gpatch.evaluate(model=arguments.pop("model", None), **arguments, progress=progress)
    show(score.record(), score, json)


def apply(
    patch: options.PatchFile,
    images: options.Pictures,
    out: options.Out,
    at: options.At = None,
    scale: Annotated[
        bool, Option("--scale", help="Enlarge it to the share of the picture it had in training.")
    ] = False,
    seed: options.Seed = 0,
) -> None:
    """Paste a patch on pictures. Loads no model."""
    for path in gpatch.apply(patch, images, out, at=at, scale=scale, seed=seed):
        typer.echo(path)


def predict(
    images: options.Pictures,
    model: options.Model = DEFAULT_MODEL,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Show a model's top five classes for each picture."""
    import_torch()
    results = gpatch.predict(images, model, device)
    lines = []
    for result in results:
        lines += [result["file"], *(f"  {a['probability']:6.1%}  {a['name']} ({a['index']})" for a in result["top"])]
    show(results, "\n".join(lines), json)


def classes(
    word: Annotated[str, Argument(metavar="[WORD]", show_default=False)] = "",
    model: options.Model = DEFAULT_MODEL,
    json: options.Json = False,
) -> None:
    """List a model's classes, to find a target."""
    import_torch()
    found = gpatch.classes(word, model)
    lines = [f"{row['index']:>5}  {row['synset']}  {row['name']}" for row in found]
    show(found, "\n".join(lines) or f"No class matches {word!r}.", json)


def print_sheet(
    patch: options.PatchFile,
    width: Annotated[str, Option(metavar="W", help="On paper, such as 8cm, 80 mm or 3.5in.")],
    out: Annotated[Path, Option(metavar="FILE", help="The PDF to write.")],
    paper: Annotated[str, Option(metavar="NAME", help="a4 or letter.")] = "a4",
) -> None:
    """Lay a patch out on a sheet at its true size."""
    typer.echo(gpatch.print_sheet(patch, width, out, paper))
