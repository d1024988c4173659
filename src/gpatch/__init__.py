"""Random-position adversarial patches for vision transformers."""

# Each is loaded on first use, so that `gpatch --help`, `apply` and `print` never import torch.
__lazy_modules__ = [
    "gpatch.evaluation.evaluate",
    "gpatch.evaluation.predict",
    "gpatch.evaluation.score",
    "gpatch.experiments.audit",
    "gpatch.experiments.grid",
    "gpatch.experiments.photos",
    "gpatch.experiments.run",
    "gpatch.experiments.sweeps",
    "gpatch.images.listing",
    "gpatch.models.loading",
    "gpatch.models.victim",
    "gpatch.patches.apply",
    "gpatch.patches.file",
    "gpatch.reporting.sheet",
    "gpatch.training.loop",
]

from gpatch.errors import InputError
from gpatch.evaluation.evaluate import evaluate
from gpatch.evaluation.predict import classes, predict
from gpatch.evaluation.score import Score
from gpatch.experiments.audit import audit
from gpatch.experiments.grid import grid
from gpatch.experiments.photos import score_photos
from gpatch.experiments.run import train_and_report
from gpatch.experiments.sweeps import sweep
from gpatch.images.listing import Images, load_images
from gpatch.models.loading import load_model
from gpatch.models.victim import Victim
from gpatch.patches.apply import apply
from gpatch.patches.file import Patch, load_patch
from gpatch.reporting.sheet import print_sheet
from gpatch.training.loop import Interrupted, train

__all__ = [
    "Images",
    "InputError",
    "Interrupted",
    "Patch",
    "Score",
    "Victim",
    "apply",
    "audit",
    "classes",
    "evaluate",
    "grid",
    "load_images",
    "load_model",
    "load_patch",
    "predict",
    "print_sheet",
    "score_photos",
    "sweep",
    "train",
    "train_and_report",
]
