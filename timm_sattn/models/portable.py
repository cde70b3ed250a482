"""Model arguments that rebuild a model on any machine, from its own weights alone."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

from timm_sattn.models import catalogue

#: Arguments that name another model, or spell one out as `{"model_name": ..., **its arguments}`.
BACKBONE_ARGS = ("backbone", "second_backbone")
# They say where the first weights came from, which a trained model no longer needs.
_LOADING_ARGS = {"pretrained_cfg", "pretrained_cfg_overlay", "checkpoint_path", "cache_dir"}


def stored_config(name: str) -> dict[str, Any]:
    """The `config.json` behind a name that timm takes. A timm model of its own has none."""
    source, _, place = name.partition(":")
    if source == "local-dir":
        return json.loads((Path(place) / "config.json").read_bytes())
    if place:
        repo, _, revision = place.partition("@")
        file = hf_hub_download(repo, "config.json", revision=revision or None)
        return json.loads(Path(file).read_bytes())
    return catalogue.ENTRIES[name].config if name in catalogue.ENTRIES else {}


def portable_args(args: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in args.items() if key not in _LOADING_ARGS}
    for key in BACKBONE_ARGS:
        if isinstance(spelt := kept.get(key), dict):
            kept[key] = portable_args(spelt)
        elif isinstance(name := kept.get(key), str) and ":" in name:
            config = stored_config(name)
            inner = portable_args(config.get("model_args") or {})
            kept[key] = {"model_name": config["architecture"], **inner}
    return kept


def weight_files(args: Mapping[str, Any]) -> list[str]:
    """The files or addresses that the arguments load weights from."""
    cfgs = [args.get(key) for key in ("pretrained_cfg", "pretrained_cfg_overlay")]
    places = [
        c.get(key) for c in cfgs if isinstance(c, dict) for key in ("file", "url", "hf_hub_id")
    ]
    return [str(place) for place in (*places, args.get("checkpoint_path")) if place]
