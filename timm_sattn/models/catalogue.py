"""The zoo's catalogue: one JSON file for each fine-tuned tag."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from timm.models import PretrainedCfg

from timm_sattn.models.delta import apply_delta, backbone_checksum, check_checksum
from timm_sattn.models.low_rank import StateDict
from timm_sattn.resources import ZOO
from timm_sattn.versions import check_format

#: What deltas build on, each at a pinned revision.
BASES = {
    f"timm/{name}": f"timm/{name}@{revision}"
    for name, revision in {
        "resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
        "convnext_tiny.fb_in22k": "342f2588bb2ea79d793d0712c9be16ec6ae0149a",
    }.items()
}


@dataclass(frozen=True)
class Entry:
    """A tag such as `eca_resnet50.ft_cifar10`: a Hub repository, a delta over it, or a file."""

    name: str
    zoo: Path
    #: What a model folder's `config.json` would hold: labels, preprocessing, recipe, metrics.
    config: dict[str, Any]
    #: The backbone if there is a delta, and else the full weights. None if those are our file.
    hub_id: str | None
    #: Of our file: the delta, or a small model's whole weights.
    delta_sha256: str | None = None
    backbone_sha256: str | None = None
    #: The command that trains it, less `--out`.
    command: str | None = None

    @property
    def path(self) -> Path:
        return self.zoo / "catalogue" / f"{self.name}.json"

    @property
    def delta_path(self) -> Path:
        return self.zoo / ("deltas" if self.hub_id else "weights") / f"{self.name}.safetensors"

    def pretrained_cfg(self) -> PretrainedCfg:
        fields = self.config["pretrained_cfg"] | {"label_names": self.config["label_names"]}
        fields = {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
        if not self.hub_id:
            return PretrainedCfg(**fields, file=str(self.delta_path))
        pool_size = tuple(-(-side // 32) for side in fields["input_size"][1:])
        return PretrainedCfg(**{"pool_size": pool_size, **fields}, hf_hub_id=self.hub_id)

    def checked_bytes(self) -> bytes:
        check_format(self.config["timm_sattn"], self.path)
        delta = self.delta_path.read_bytes()
        check_checksum(
            str(self.delta_path),
            hashlib.sha256(delta).hexdigest(),
            str(self.delta_sha256),
            "Reinstall timm-sattn.",
        )
        return delta

    def weights(self, backbone: StateDict) -> StateDict:
        """The backbone plus the delta, after both have passed their checksums."""
        delta = self.checked_bytes()
        check_checksum(
            f"The backbone of {self.name}",
            backbone_checksum(backbone),
            str(self.backbone_sha256),
            f"Delete it from the Hugging Face cache, so that {self.hub_id} is downloaded again.",
        )
        return apply_delta(backbone, delta)


def read_catalogue(zoo: Path) -> dict[str, Entry]:
    paths = sorted((zoo / "catalogue").glob("*.json"))
    return {path.stem: Entry(path.stem, zoo, **json.loads(path.read_bytes())) for path in paths}


ENTRIES = read_catalogue(ZOO)


def cfgs_of(architectures: Collection[str]) -> dict[str, PretrainedCfg]:
    tags = (name for name in ENTRIES if name.partition(".")[0] in architectures)
    return {name: ENTRIES[name].pretrained_cfg() for name in tags}
