"""Model folders, in timm's Hub layout: the one way to write them and to load a model."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from safetensors import SafetensorError
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import Tensor, nn

from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.errors import SattnError, first_line, suggest
from timm_sattn.models import catalogue
from timm_sattn.storage.atomic import write_bytes, write_json, write_tensors, written_aside
from timm_sattn.storage.card import NOTES_MARK
from timm_sattn.storage.model_config import Config, check_format, registered_config


@dataclass(frozen=True)
class LoadedModel:
    module: nn.Module
    config: Config

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing.of(self.config["pretrained_cfg"])


def labels_of(config: Config) -> list[str]:
    """The stored labels; for a timm model without any, ImageNet's, or else the class numbers."""
    if labels := config.get("label_names") or config["pretrained_cfg"].get("label_names"):
        return list(labels)
    count = config["num_classes"]
    if subset := infer_imagenet_subset({"num_classes": count}):
        info = ImageNetInfo(subset)
        return [info.index_to_description(index) for index in range(count)]
    return [str(index) for index in range(count)]


def _model_folder(path: Path) -> Path | None:
    return next((f for f in (path, path / "model") if (f / "config.json").is_file()), None)


def timm_name(model: str | Path) -> str:
    """What `timm.create_model` calls a timm name, a Hub id, a model folder or a run folder."""
    name = str(model)
    registered = isinstance(model, str) and timm.is_model(name) and Path(name).name == name
    if registered or name.startswith(("hf-hub:", "hf_hub:")):
        return name
    path = Path(name.removeprefix("local-dir:")).expanduser()
    if folder := _model_folder(path):
        return f"local-dir:{folder}"
    if path.exists():
        raise SattnError(
            f"{path} is not a model folder: it has no config.json. Finish the run, or give one "
            "run's folder, or turn a train.py checkpoint into one with 'timm-sattn convert'."
        )
    raise SattnError(
        f"'{name}' is not a timm model, a model folder or an hf-hub:OWNER/NAME id."
        + suggest(name, timm.list_models())
    )


def load_model(
    model: str | Path, pretrained: bool = True, to_train: bool = False, **model_args: Any
) -> LoadedModel:
    """Create a model with its weights. It never falls back on random ones."""
    name = timm_name(model)
    if not to_train and ":" not in name and _model_folder(Path(name)):
        raise SattnError(
            f"'{name}' is both a timm model and a folder here. Write ./{name} for the folder, "
            "or run the command from elsewhere."
        )
    try:
        config = _stored_config(name)
        check_format(config.get("timm_sattn", {}), model)
        module = timm.create_model(name, pretrained=pretrained, **model_args)
    except SattnError:
        raise
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        raise SattnError(
            f"The weights of '{model}' are not in the cache, and the Hugging Face Hub did not "
            f"give them ({first_line(error)}). Check the name, the connection, HF_HUB_OFFLINE "
            "and 'hf auth login', or give a local model folder."
        ) from error
    except (RuntimeError, SafetensorError, TypeError, ValueError, KeyError) as error:
        raise SattnError(
            f"Cannot load '{model}' ({first_line(error)}). Check its name, files and arguments."
        ) from error
    if not to_train and (getattr(module, "untrained_heads", False) or not module.num_classes):
        raise SattnError(f"'{model}' has no trained classifier. Fine-tune it with 'train' first.")
    return LoadedModel(module.eval(), registered_config(module) | config)


def _stored_config(name: str) -> Config:
    source, _, place = name.partition(":")
    if source == "local-dir":
        return json.loads((Path(place) / "config.json").read_bytes())
    if place:
        repo, _, revision = place.partition("@")
        file = hf_hub_download(repo, "config.json", revision=revision or None)
        return json.loads(Path(file).read_bytes())
    return catalogue.ENTRIES[name].config if name in catalogue.ENTRIES else {}


def read_notes(model: str | Path) -> str:
    """What the user wrote at the end of a local folder's card."""
    source, _, place = timm_name(model).partition(":")
    card = Path(place, "README.md")
    if source != "local-dir" or not card.is_file():
        return ""
    return card.read_text(encoding="utf-8", errors="replace").partition(NOTES_MARK)[2].lstrip("\n")


def save_model(folder: Path, state: Mapping[str, Tensor], config: Config, card: str) -> None:
    with written_aside(folder) as aside:
        write_tensors(aside / "model.safetensors", state)
        write_json(aside / "config.json", config)
        write_bytes(aside / "README.md", card.encode())
