"""`zoo`: list the fine-tuned tags, and pack new ones."""

import hashlib
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import torch
from safetensors.torch import load_file, save

from timm_sattn import hardware
from timm_sattn.data.credits import credit_of
from timm_sattn.data.options import Data, DataOptions
from timm_sattn.errors import SattnError
from timm_sattn.inference.classifier import Classifier
from timm_sattn.inference.scoring import score_split
from timm_sattn.models import catalogue
from timm_sattn.models.delta import apply_delta, backbone_checksum, pack_delta
from timm_sattn.models.glimpse.registry import starts_from_scratch
from timm_sattn.models.low_rank import StateDict, join_state
from timm_sattn.models.registered import BACKBONES
from timm_sattn.resources import ZOO
from timm_sattn.storage.atomic import write_bytes, write_json
from timm_sattn.storage.lineage import own_record, seen_by
from timm_sattn.storage.model_config import ModelConfig
from timm_sattn.storage.model_folder import SEEN, file_of, load_model
from timm_sattn.storage.run_folder import FACTORS
from timm_sattn.workflows.load import scan_for

MAX_WHOLE_BYTES = 2_000_000
_OUR_LICENCE = {"license": "apache-2.0"}


@dataclass(frozen=True)
class ZooModel:
    name: str
    #: Percent on the test split, by the data set's own metric: `top1` or `mean_per_class`.
    accuracy: float
    metric: str
    #: Height and width.
    size: tuple[int, int]
    licence: str


def zoo_list() -> list[ZooModel]:
    """Every fine-tuned tag that `timm.create_model` knows."""
    return [_describe(entry) for entry in catalogue.ENTRIES.values()]


def _describe(entry: catalogue.Entry) -> ZooModel:
    record, cfg = entry.config["timm_sattn"], entry.config["pretrained_cfg"]
    metric = credit_of(record["data"]["name"]).metric if record["data"]["known"] else "top1"
    _, height, width = cfg["input_size"]
    accuracy = record["metrics"]["test"][metric]
    return ZooModel(entry.name, accuracy, metric, (height, width), cfg["license"])


def zoo_pack(
    run: str | Path,
    data: Data,
    *,
    tag: str | None = None,
    zoo: str | Path = ZOO,
    command: str | None = None,
    force: bool = False,
    device: str | None = None,
    **options: Unpack[DataOptions],
) -> ZooModel:
    """Turn a low-rank run, or what `convert` made of one, into a delta and a catalogue entry.

    A model that is small enough is packed whole. `command` is what made the run, for the record.
    The entry's figures are measured on the rounded weights, on the test split of `data`.
    """
    factors = Path(run).expanduser() / FACTORS
    module, config = load_model(Path(run))
    whole = {key: value.half() for key, value in module.state_dict().items()}
    is_small = starts_from_scratch(config.architecture) and len(save(whole)) < MAX_WHOLE_BYTES
    if not (is_small or factors.is_file()):
        raise SattnError(
            f"{run} is not a finished low-rank run. Train with --set model_kwargs.rank=32."
        )
    scan = scan_for(config, data, None, options)
    dataset = scan.dataset
    if not dataset.test:
        raise SattnError(f"{dataset.name} has no test split, and a zoo entry needs a test figure.")
    tag = tag or "ft_" * (not is_small) + dataset.name.replace("-", "_")
    if not re.fullmatch(r"\w+", tag, re.ASCII) or any(
        tag in tags for *_, tags in BACKBONES.values()
    ):
        raise SattnError(
            f"'{tag}' cannot be a tag. Give --tag, in letters, digits and underscores."
        )
    name = f"{config.architecture}.{tag}"
    base = catalogue.BASES.get(config.timm_sattn.base_model or "")
    entry = catalogue.Entry(name, Path(zoo), config.as_dict(), base, command=command)
    if entry.path.exists() and not force:
        raise SattnError(f"The zoo has {name} already. Give another --tag, or --force.")

    if is_small:
        delta, state, checksum = save(whole), whole, None
        config = config.model_copy(update={"pretrained_cfg": config.pretrained_cfg | _OUR_LICENCE})
    else:
        delta, state, checksum = _delta_of(module.state_dict(), config, factors, base)
    module.load_state_dict(state)
    classifier = Classifier.of(module, config, hardware.pick_device(device))
    seen = seen_by(config.timm_sattn, file_of(Path(run), SEEN), scan)
    scored = score_split(classifier, seen, scan, "test")
    if not scored or scored.scores.split != "test":
        raise SattnError(
            f"The test images of {dataset.name} trained the model or chose its checkpoint."
        )
    if not config.timm_sattn.first_hand:  # No record ships, so a teacher's must add nothing.
        config = config.noting(first_hand=own_record(config.timm_sattn, scan).same_as(seen))
    entry = replace(
        entry,
        config=config.with_scores(scored.scores).as_dict(),
        delta_sha256=hashlib.sha256(delta).hexdigest(),
        backbone_sha256=checksum,
    )
    write_bytes(entry.delta_path, delta)
    write_json(entry.path, {k: v for k, v in vars(entry).items() if k not in ("name", "zoo")})
    return _describe(entry)


def _delta_of(
    state: StateDict, config: ModelConfig, factors: Path, base: str | None
) -> tuple[bytes, StateDict, str]:
    """With the weights that it gives, and its backbone's checksum."""
    trained = load_file(factors)
    backbone = load_model(f"hf-hub:{base}")[0].state_dict() if base else {}
    if config.model_args or not _rebuilds(state, backbone, trained):
        raise SattnError(
            f"{factors.parent} is no delta over {' or '.join(catalogue.BASES)} with the default "
            "model arguments. Share it with 'timm-sattn publish' instead."
        )
    delta = pack_delta(trained)
    return delta, apply_delta(backbone, delta), backbone_checksum(backbone)


def _rebuilds(state: StateDict, backbone: StateDict, trained: StateDict) -> bool:
    try:
        rebuilt = join_state(backbone, trained)
        return all(torch.allclose(rebuilt[key], value, atol=1e-3) for key, value in state.items())
    except KeyError, RuntimeError:
        return False
