"""Steps until the budget is spent: the schedule, picking the best patch, rescue and checkpoints."""

from __future__ import annotations

import hashlib
import math
import os
import time
from collections import deque
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from gpatch.images.listing import Images, ImageSource, load_images
from gpatch.images.samples import training_samples
from gpatch.patches.file import Patch, PatchSource
from gpatch.progress import Progress, Status, silent
from gpatch.settings import Settings
from gpatch.training.picking import Picker
from gpatch.training.plan import Models, Plan
from gpatch.training.pool import Pool
from gpatch.training.state import State, load_checkpoint, save_checkpoint
from gpatch.training.step import Learner
from gpatch.training.workers import ALONE, Workers

CHECKPOINT_SECONDS = 10
CURVE_POINTS = 50
RESCUE_AT = 0.4  # of the run


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during training, with the best patch so far."""

    def __init__(self, patch: Patch) -> None:
        super().__init__()
        self.patch = patch


@torch.inference_mode(False)  # which also turns gradients on, for a caller inside no_grad
def train(
    model: Models,
    images: ImageSource | None = None,
    *,
    start: PatchSource | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    device: str | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Patch:
    """Train a patch against a model, or a list of them. The options are those of `gpatch train`; see `Settings`.

    With no `images`, it trains on the built-in sample photos. With a `checkpoint` file, the same call resumes.
    """
    settings, photos = Settings.parse(options), training_samples() if images is None else load_images(images)
    plan = Plan.make(model, settings, start, device)
    return Training(plan, photos, None if checkpoint is None else Path(checkpoint)).run(progress)


class Training:
    def __init__(
        self,
        plan: Plan,
        images: Images,
        checkpoint: Path | None = None,
        workers: Workers = ALONE,
        job: dict[str, Any] | None = None,
    ) -> None:
        self.plan, self.checkpoint, self.workers = plan, checkpoint, workers
        self.job = job or plan.record() | {"photos": checkpoint and images.digest()}  # what a checkpoint must match
        self.picker, rest = Picker.set_apart(plan, images)
        self.pool = Pool(rest, plan, self.picker.fingerprints)
        self.learner = Learner(plan, self.pool, workers)
        self.state = State(equal_votes=plan.method.equal_votes)
        self._unread: list[Tensor] = []
        if checkpoint and checkpoint.exists():
            self._resume(*load_checkpoint(checkpoint, self.job))

    @property
    def done(self) -> float:
        settings = self.plan.settings
        if settings.minutes:
            return min(1, self.state.seconds / (60 * settings.minutes))
        return self.state.images / (settings.budget or 1)

    def run(self, progress: Progress = silent) -> Patch:
        state, saved = self.state, -math.inf
        began = time.monotonic() - state.seconds
        marks: deque[tuple[float, float]] = deque(maxlen=500)
        try:
            while self.done < 1:
                if time.monotonic() - saved > CHECKPOINT_SECONDS:
                    saved = time.monotonic()
                    self._save()
                self._step()
                state.seconds = self.workers.agree(time.monotonic() - began)
                self._review()
                latest = state.checks[-1:] or state.curve[-3:]
                success = fmean(point["success"] for point in latest) if latest else None
                marks.append((state.seconds, self.done))
                progress(Status("Training", self.done, success, _seconds_left(marks)))
            state.seconds = self.workers.agree(time.monotonic() - began)  # the last review waited for the device
            self._save()
        except KeyboardInterrupt:
            # The step may be half done, so the last checkpoint stays as it is.
            raise Interrupted(self._result()) from None
        finally:
            self.learner.graphs.enter(None)  # frees their memory for scoring
        return self._result()

    def _step(self) -> None:
        state, settings, method = self.state, self.plan.settings, self.plan.method
        count = self.plan.batch
        if state.images < method.half_batches and count > 2:  # a photo is ranked by its batch
            count = math.ceil(count / 2)
        self.pool.admit(count + state.images // method.showings)
        count = min(count, (settings.budget or 2**62) - state.images)
        stage = method.stage((self.done - state.restarted_at) / (1 - state.restarted_at), state.images)
        if state.restarted_at:
            stage = stage._replace(learning_rate=stage.learning_rate / 3)
        # Each step's chance depends on the seed and its number alone, so a resumed run repeats an unbroken one.
        seed = int.from_bytes(hashlib.sha256(f"{settings.seed} {state.steps}".encode()).digest()[:7])
        rng = torch.Generator(self.learner.device).manual_seed(seed)
        self._unread.append(self.learner.step(count, stage, rng))
        state.steps, state.images = state.steps + 1, state.images + count

    def _read_margins(self) -> None:
        """Fetch them from the device. This waits for it, so it is not done at every step."""
        if self._unread:
            self.state.pending += torch.cat(self._unread).tolist()
            self._unread.clear()

    def _review(self) -> None:
        state, done = self.state, self.done
        before = state.curve[-1]["done"] if state.curve else 0
        if int(done * CURVE_POINTS) == int(before * CURVE_POINTS):
            return
        self._read_margins()
        point = {"images": state.images, "seconds": state.seconds, "done": done}
        state.curve.append(point | {"success": fmean(m > 0 for m in state.pending), "margin": fmean(state.pending)})
        state.pending = []
        stuck = before < RESCUE_AT <= done < 1 and is_stuck(state.curve)
        if (stuck or self.picker.is_due(state.checks, state.images, done)) and self.picker:
            state.checks.append(point | self.picker.check(self.learner.patch()))
        if stuck and not shows_promise(state.checks):
            state.restarted_at = done
            self.learner = Learner(self.plan, self.pool, self.workers, attempt=1)

    def _result(self) -> Patch:
        state, first, start = self.state, self.plan.victims[0], self.plan.start
        latest = self.learner.patch()
        if self.done < 1 and self.picker.best:
            self.picker.check(latest)
        seen = {
            *self.pool.fingerprints,
            *self.picker.fingerprints,
            *(start.info.get("trained_on", ()) if start else ()),
        }
        info = self.plan.record() | {"view": round(min(first.size) / first.crop, 1), "trained_on": sorted(seen)}
        info["total_images"] = state.images + (start.info.get("total_images", 0) if start else 0)
        training = {
            "images_seen": state.images,
            "train_seconds": state.seconds,
            "training_photos": len(self.pool.fingerprints),
            "picking_photos": len(self.picker),
            "damaged_training_photos": dict(sorted((self.picker.damaged | self.pool.damaged).items())),
            "restarted": state.restarted_at > 0,
            "curve": state.curve,
            "checks": state.checks,
        }
        return Patch((self.picker.best or latest).image, info, training)

    def _save(self) -> None:
        if not (self.checkpoint and self.workers.leads):
            return
        self._read_margins()
        self.state.decoded, self.state.admitted = len(self.pool.fingerprints), self.pool.admitted
        tensors = self.learner.tensors()
        if self.picker.best:
            tensors["best"] = self.picker.best.tensor()[:3]
        save_checkpoint(self.checkpoint, self.job, self.state, tensors)

    def _resume(self, state: State, tensors: dict[str, Tensor]) -> None:
        self.state = state
        if "best" in tensors:
            self.picker.best = Patch.from_tensor(tensors.pop("best"))
            self.picker.best_merit = max(check["merit"] for check in state.checks)
        if state.equal_votes != self.plan.method.equal_votes:  # moments of another scale would stall the run
            tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("adam.")}
            state.equal_votes = self.plan.method.equal_votes
        stored = tensors["pool.members"], tensors["pool.ease"]
        tensors["pool.members"], tensors["pool.ease"] = self.pool.refit(*stored, state.admitted)
        self.learner.restore(tensors)
        self.pool.restore(state.decoded, state.admitted)


def _seconds_left(marks: deque[tuple[float, float]]) -> float | None:
    """From the pace of recent steps. The first few are slow, as the weights are cast and packed."""
    if len(marks) < 9:
        return None
    (then, done_then), (now, done) = marks[2], marks[-1]
    return (now - then) * (1 - done) / max(done - done_then, 1e-9)


def is_stuck(curve: list[dict[str, float]]) -> bool:
    """Near zero, and with margins no better in the last third of the run so far than in the third before."""
    third = len(curve) // 3
    if third < 3 or curve[-1]["images"] < 600:  # too few images to tell a slow start from none
        return False
    earlier, later = curve[-2 * third : -third], curve[-third:]
    failing = fmean(point["success"] for point in later) < 0.02
    return failing and fmean(point["margin"] for point in later) <= fmean(point["margin"] for point in earlier)


def shows_promise(checks: list[dict[str, float]]) -> bool:
    """On the picking photos. Training margins can fall while a patch improves, because the pool grows harder."""
    if not checks:
        return False
    *earlier, last = checks
    return last["success"] > 0 or last["merit"] > max((check["merit"] for check in earlier), default=math.inf)
