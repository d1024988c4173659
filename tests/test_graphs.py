"""When graphs are recorded, replayed and let go. Recording itself needs a GPU, so it is replaced here."""

import random
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from toys import small_vit

import gpatch
from gpatch.models import graphs


@pytest.fixture
def recordings(monkeypatch):
    made = []

    def record(work, inputs):
        made.append(inputs[0].shape)
        return None if work(*inputs) == "waits" else lambda _: "replayed"

    monkeypatch.setattr(graphs, "_record", record)
    monkeypatch.setattr(torch.cuda, "device", lambda _: nullcontext())
    return made


def calls(runner, count, name="step", shape=(8,), is_cuda=True, result="plain"):
    tensor = SimpleNamespace(shape=shape, is_cuda=is_cuda, device=None)
    return [runner.run(name, lambda _: result, tensor) for _ in range(count)]


def test_each_shape_that_repeats_is_recorded_once(recordings):
    runner = graphs.Graphs()
    assert calls(runner, 4) == calls(runner, 4, shape=(3,)) == ["plain", "plain", "replayed", "replayed"]
    assert calls(runner, 1) == ["replayed"]
    assert recordings == [(8,), (3,)]


def test_other_work_never_gets_an_earlier_graph_and_a_new_phase_frees_it(recordings):
    runner = graphs.Graphs()
    calls(runner, 3)
    assert calls(runner, 1, name="another") == ["plain"]
    runner.enter("later")
    assert not runner.replays
    assert calls(runner, 1) == ["plain"]


@pytest.mark.parametrize("draw", [random.random, np.random.rand, lambda: torch.rand(1)])
def test_a_randomised_model_is_not_frozen_on_one_draw(recordings, draw):
    runner, tensor = graphs.Graphs(), SimpleNamespace(shape=(8,), is_cuda=True, device=None)
    assert len({float(runner.run("step", lambda _: draw(), tensor)) for _ in range(6)}) == 6


def test_training_gives_the_same_patch_when_each_first_call_stands_for_the_rest(photos, monkeypatch):
    """As in a graph, whatever the first call of its kind closed over is kept, and only the inputs change."""
    victims, first = [gpatch.load_model(small_vit(depth=depth), "cpu") for depth in (2, 3)], {}

    def run(self, name, work, *inputs):
        first["runner"] = self
        return first.setdefault((self.phase, name, *(tensor.shape for tensor in inputs)), work)(*inputs)

    options = {"target": 1, "size": 20, "budget": 120}
    monkeypatch.setattr("gpatch.training.methods.DAMPED_IMAGES", 40)
    expected = gpatch.train(victims, photos, **options)
    monkeypatch.setattr(graphs.Graphs, "run", run)
    assert torch.equal(gpatch.train(victims, photos, **options).tensor(), expected.tensor())
    assert len(first) < 40  # of 60 calls
    assert first["runner"].phase is None


def test_work_that_cannot_be_recorded_is_tried_once_and_runs_as_it_is(recordings):
    assert calls(graphs.Graphs(), 5, result="waits") == ["waits"] * 5
    assert len(recordings) == 1


def test_nothing_is_recorded_off_a_gpu(recordings):
    assert calls(graphs.Graphs(), 5, is_cuda=False) == ["plain"] * 5
    assert not recordings
