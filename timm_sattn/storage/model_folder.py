"""Model folders, in timm's Hub layout: the one way to write them and to load a model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import timm
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from safetensors import SafetensorError
from torch import Tensor, nn

from timm_sattn.errors import SattnError, first_line, suggest
from timm_sattn.models.portable import stored_config
from timm_sattn.models.traits import papers_of
from timm_sattn.storage.atomic import write_bytes, write_json, write_tensors, written_aside
from timm_sattn.storage.card import NOTES_MARK, render_card
from timm_sattn.storage.model_config import ModelConfig, registered_fields, without_paths
from timm_sattn.storage.seen import Seen
from timm_sattn.versions import check_format

WEIGHTS, CONFIG, CARD = "model.safetensors", "config.json", "README.md"
#: Not named .safetensors, which timm would take for weights if those were missing.
SEEN = "images.seen"


def _model_folder(path: Path) -> Path | None:
    return next((f for f in (path, path / "model") if (f / CONFIG).is_file()), None)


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


def file_of(model: str | Path, name: str) -> Path | None:
    """A file in the model's folder, if it has a local one."""
    source, _, place = timm_name(model).partition(":")
    return Path(place, name) if source == "local-dir" else None


def load_model(
    model: str | Path, pretrained: bool = True, to_train: bool = False, **model_args: Any
) -> tuple[nn.Module, ModelConfig]:
    """Create a model with its weights. It never falls back on random ones."""
    name = timm_name(model)
    if not to_train and ":" not in name and _model_folder(Path(name)):
        raise SattnError(
            f"'{name}' is both a timm model and a folder here. Write ./{name} for the folder, "
            "or run the command from elsewhere."
        )
    with _explained(model):
        stored = stored_config(name)
        check_format(stored.get("timm_sattn", {}), model)
        module = timm.create_model(name, pretrained=pretrained, **model_args)
        config = without_paths(ModelConfig.read(registered_fields(module) | stored, model))
    if not to_train and getattr(module, "untrained_heads", False):
        raise SattnError(f"'{model}' has no trained classifier. Fine-tune it with 'train' first.")
    return module.eval(), config.noting(papers=papers_of(module))


def read_config(model: str | Path) -> ModelConfig | None:
    """The config of a model that we wrote, without loading its weights."""
    with _explained(model):
        stored = stored_config(timm_name(model))
    return ModelConfig.read(stored, model) if "timm_sattn" in stored else None


@contextmanager
def _explained(model: str | Path) -> Iterator[None]:
    try:
        yield
    except SattnError:
        raise
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        raise SattnError(
            f"The weights of '{model}' are not in the cache, and the Hugging Face Hub did not "
            f"give them ({first_line(error)}). Check the name, the connection, HF_HUB_OFFLINE "
            "and 'hf auth login', or give a local model folder."
        ) from error
    except (
        *(RuntimeError, SafetensorError, UnpicklingError, EOFError, FileNotFoundError),
        *(TypeError, ValueError, LookupError, AssertionError, AttributeError),
    ) as error:
        raise SattnError(
            f"Cannot load '{model}' ({first_line(error)}). Check its name, files and arguments."
        ) from error


def read_notes(model: str | Path) -> str:
    """What the user wrote at the end of a local folder's card."""
    card = file_of(model, CARD)
    if not card or not card.is_file():
        return ""
    return card.read_text(encoding="utf-8", errors="replace").partition(NOTES_MARK)[2].lstrip("\n")


def save_model(
    folder: Path,
    state: Mapping[str, Tensor],
    config: ModelConfig,
    seen: Seen | None = None,
    card: str | None = None,
) -> None:
    with written_aside(folder) as aside:
        write_tensors(aside / WEIGHTS, state)
        if seen:
            seen.save(aside / SEEN)
        save_config(aside, config, card)


def save_config(folder: Path, config: ModelConfig, card: str | None = None) -> None:
    write_json(folder / CONFIG, config.as_dict())
    write_bytes(folder / CARD, (card or render_card(config)).encode())
