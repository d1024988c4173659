"""A pretrained network with its preprocessing, from timm, transformers or the user's own code."""

import json
import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from torchvision.transforms.functional import normalize, pil_to_tensor

from gpatch.errors import InputError, first_line, suggest
from gpatch.images.decoding import to_levels
from gpatch.models.pretrained import build_pretrained


class Network(NamedTuple):
    name: str | None
    module: nn.Module  # normalised pixels to logits
    size: tuple[int, int]
    prepare: Callable[[Image.Image], Tensor]
    class_names: Sequence[str] | None = None
    mean: Sequence[float] = (0, 0, 0)
    std: Sequence[float] = (1, 1, 1)
    crop: float = 1
    code: bytes = b""  # of a file.py:function model


def names_code(name: str) -> bool:
    return name.rpartition(":")[0].endswith(".py")


def from_name(name: str) -> Network:
    if names_code(name):
        file, _, function = name.rpartition(":")
        return _from_code(Path(file).expanduser(), function)
    if name.endswith(".py"):
        raise InputError(f"Name the function that builds the model too, as in {name}:build.")
    folder = Path(name).expanduser()
    # A folder of results that happens to be named after a timm model must not hide that model.
    if (folder / "config.json").is_file() or (folder.is_dir() and not timm.is_model(name)):
        return _from_folder(folder.resolve())
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{name} is a file. Give the model's folder, or file.py:function to build it.")
    if name.startswith((".", "~")) or folder.is_absolute() or name.count("/") > 1:
        raise InputError(f"There is no model folder at {name}.")
    if "/" in name and not name.startswith(("timm/", "hf-hub:")):
        return _load_transformers(name)
    return _load_timm(name if name.startswith("hf-hub:") else _resolve_timm_name(name.removeprefix("timm/").lower()))


def from_module(module: nn.Module) -> Network:
    if hasattr(module, "pretrained_cfg"):
        return _from_timm(None, module)
    if "transformers" in sys.modules and isinstance(module, sys.modules["transformers"].PreTrainedModel):
        return _from_transformers(None, module, module.name_or_path)
    return from_pixel_module(None, module)


def from_pixel_module(name: str | None, module: nn.Module, size: int | Sequence[int] | None = None) -> Network:
    """A module that takes pixels in [0, 1]. It may say more through `input_size` and `class_names`."""
    embedding_sizes = (getattr(part, "img_size", None) for part in module.modules())
    size = size or getattr(module, "input_size", None) or next(filter(None, embedding_sizes), None) or 224
    height, width = (size, size) if isinstance(size, int) else size[-2:]

    def prepare(picture: Image.Image) -> Tensor:
        pixels: Tensor = pil_to_tensor(ImageOps.fit(picture, (width, height)))
        return pixels

    return Network(name, module, (height, width), prepare, getattr(module, "class_names", None))


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the hubs' clients and users' own code raise errors of every kind
        fix = "" if Path(name.partition(":")[0]).exists() else " Check the name, and the network on first use."
        raise InputError(f"Cannot load the model {name}: {first_line(error)}.{fix}") from error


def _from_code(file: Path, function: str) -> Network:
    if not file.is_file():
        raise InputError(f"There is no file {file} to load a model from.")
    name = f"{file.resolve()}:{function}"
    sys.path.append(str(file.resolve().parent))  # so that it can import its neighbours
    with _loading(name):
        defined = runpy.run_path(str(file))
        if function not in defined:
            raise InputError(f"{file} has no function {function!r}.{suggest(function, defined)}")
        module = defined[function]()
    if not isinstance(module, nn.Module):
        raise InputError(f"{function} in {file} returned {type(module).__name__}, not an nn.Module.")
    return from_pixel_module(name, module)._replace(code=file.read_bytes())


def _from_folder(folder: Path) -> Network:
    if not (folder / "config.json").is_file() or not any(folder.glob("*.safetensors")):
        raise InputError(f"{folder} is not a model folder: it needs config.json and weights saved as safetensors.")
    with _loading(str(folder)):
        if "architecture" not in json.loads((folder / "config.json").read_bytes()):
            return _load_transformers(str(folder))
    return _load_timm(f"local-dir:{folder}")._replace(name=str(folder))


def _resolve_timm_name(name: str) -> str:
    """With its weights' tag, because the default tag can change between releases."""
    tagged = timm.list_pretrained()
    if "." not in name and timm.is_model(name) and (config := timm.get_pretrained_cfg(name)) and config.tag:
        name = f"{name}.{config.tag}"
    if name not in tagged:
        choices = tagged if "." in name else {choice.partition(".")[0] for choice in tagged}
        raise InputError(f"timm has no pretrained model {name!r}.{suggest(name, choices)}")
    return name


def _load_timm(name: str) -> Network:
    with _loading(name.removeprefix("local-dir:")):
        return _from_timm(name, build_pretrained(lambda: timm.create_model(name, pretrained=True)))


def _from_timm(name: str | None, module: Any) -> Network:
    if not module.num_classes:
        raise InputError(f"{name or 'The model'} has no classifier head. Choose weights fine-tuned to classify.")
    config = timm.data.resolve_model_data_config(module)
    if built_for := getattr(getattr(module, "patch_embed", None), "img_size", None):
        config["input_size"] = (3, *built_for)
    transform = timm.data.create_transform(**config, normalize=False)
    names = module.pretrained_cfg.get("label_names")
    size = config["input_size"][1:]
    return Network(name, module, tuple(size), transform, names, config["mean"], config["std"], config["crop_pct"])


class _Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> Any:
        return self.model(pixel_values=pixels).logits


def _load_transformers(name: str) -> Network:
    import transformers

    transformers.logging.set_verbosity_error()  # its report of a missing head would bury ours
    transformers.logging.disable_progress_bar()
    with _loading(name):
        model, report = transformers.AutoModelForImageClassification.from_pretrained(
            name, dtype=torch.float32, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{name} is not a trained classifier: it has no weights for {missing[0]}.")
    return _from_transformers(name, model, name)


def _from_transformers(name: str | None, model: Any, home: str) -> Network:
    import transformers

    if not home:
        raise InputError("This transformers model has no image processor. Save both to a folder and load that.")
    with _loading(home):
        processor = transformers.AutoImageProcessor.from_pretrained(home, trust_remote_code=False)

    def prepare(picture: Image.Image) -> Tensor:
        pixels: Tensor = processor(picture, do_normalize=False, return_tensors="pt").pixel_values[0]
        return to_levels(pixels)

    normalises = getattr(processor, "do_normalize", False)
    mean, std = (processor.image_mean, processor.image_std) if normalises else ((0, 0, 0), (1, 1, 1))
    orange = Image.new("RGB", (300, 300), (200, 120, 40))
    pixels, theirs = prepare(orange), processor(orange, return_tensors="pt").pixel_values[0]
    if pixels[:, 0, 0].tolist() != [200, 120, 40] or not normalize(pixels / 255, mean, std).allclose(theirs, atol=0.01):
        raise InputError(f"{home} does more to pixels than resize and normalise. Wrap it in file.py:function.")
    ramp = prepare(Image.linear_gradient("L").convert("RGB"))[0, :, 0]
    crop = (int(ramp[-1]) - int(ramp[0])) / 255
    names = [model.config.id2label[index] for index in range(model.config.num_labels)]
    unnamed = names[0] == "LABEL_0"
    size = pixels.shape[1], pixels.shape[2]
    return Network(name, _Logits(model), size, prepare, None if unnamed else names, mean, std, crop)
