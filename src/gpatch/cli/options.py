"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

MODEL_HELP = "A timm name, a Hugging Face id, a local folder, or file.py:function."

PatchFile = Annotated[Path, Argument(metavar="PATCH", help="The patch, as a PNG.")]
Pictures = Annotated[list[Path], Argument(metavar="IMAGE...")]
Out = Annotated[Path, Option(metavar="DIR", help="The folder to write into.")]
Model = Annotated[str, Option(metavar="M", help=MODEL_HELP)]
PatchModel = Annotated[str | None, Option(metavar="M", help=f"{MODEL_HELP} Default: the patch's own.")]
PatchTarget = Annotated[str | None, Option(metavar="T", help="A class name, index or synset. Default: the patch's.")]
Images = Annotated[Path, Option(metavar="DIR", help="Photos, flat or in class folders.")]
TestImages = Annotated[Path | None, Option(metavar="DIR", help="Score on these. Default: a fifth of --images.")]
Labels = Annotated[
    Path | None, Option(metavar="FILE", help="A CSV of file names and classes for the scored photos, or none.")
]
Untargeted = Annotated[bool, Option("--untargeted", help="Any wrong answer counts.")]
Positions = Annotated[int, Option(metavar="N", help="Trials on each scored photo.")]
Extras = Annotated[bool, Option(help="Also score the controls and, with --physical, the breakdown.")]
Limit = Annotated[int | None, Option(metavar="N", help="Score a random sample of this many photos.")]
At = Annotated[str | None, Option(metavar="X,Y", help="Fix the patch's top left corner. Default: a random position.")]
Physical = Annotated[bool, Option("--physical", help="Through a simulated printer and camera.")]
Camera = Annotated[str | None, Option(metavar="RANGES", help="The camera's ranges, such as rotation=45,blur=2.")]
Defense = Annotated[str | None, Option(metavar="NAME", help="jpeg, lgs or patchcleanser.")]
Seed = Annotated[int, Option(metavar="N")]
Device = Annotated[str | None, Option(metavar="D", help="cuda, mps or cpu. Default: the best one here.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value on stdout.")]
