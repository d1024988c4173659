import json
import os
import subprocess
import sys

import hypothesis
import pytest
import torch
from toys import COLOURS, ChannelMeans, save_photos, small_vit_folder

import gpatch
from gpatch.cli import main

hypothesis.settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def toy():
    return gpatch.load_model(ChannelMeans(), "cpu")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Sixty faintly tinted photos in the class folders red, green and blue."""
    return save_photos(tmp_path_factory.mktemp("photos"), dict.fromkeys(COLOURS, 20))


@pytest.fixture(scope="session")
def vit_folder(tmp_path_factory):
    return small_vit_folder(tmp_path_factory.mktemp("vit"))


@pytest.fixture
def blue_patch():
    """The best patch for blue against the toy."""
    pixels = torch.zeros(3, 16, 16)
    pixels[2] = 1
    return gpatch.Patch.from_tensor(pixels, {"target": 2, "target_name": "blue"})


@pytest.fixture
def command(monkeypatch, capsys):
    """Run `gpatch ...` in this process. With --json, `.json` holds what it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gpatch", *map(str, arguments)])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        result = subprocess.CompletedProcess(arguments, stop.value.code or 0, out, err)
        result.json = json.loads(out) if "--json" in arguments and out else None
        return result

    return run


@pytest.fixture
def loopback():
    """The environment for torchrun's workers."""
    return os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
