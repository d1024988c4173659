"""When graphs are recorded, replayed and let go. Recording itself needs a GPU, so it is replaced here."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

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


def test_other_work_never_gets_an_earlier_graph_and_frees_it(recordings):
    runner = graphs.Graphs()
    calls(runner, 3)
    assert calls(runner, 1, name="another") == ["plain"]
    assert not runner.replays


def test_work_that_cannot_be_recorded_is_tried_once_and_runs_as_it_is(recordings):
    assert calls(graphs.Graphs(), 5, result="waits") == ["waits"] * 5
    assert len(recordings) == 1


def test_nothing_is_recorded_off_a_gpu(recordings):
    assert calls(graphs.Graphs(), 5, is_cuda=False) == ["plain"] * 5
    assert not recordings
