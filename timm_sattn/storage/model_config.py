"""A model folder's `config.json`: timm's fields, and our note of how the weights came about."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, SerializeAsAny, ValidationError, field_validator
from timm.data import CustomDatasetInfo, DatasetInfo, ImageNetInfo, infer_imagenet_subset
from timm.data.dataset_info import DatasetInfoLabelMapper
from torch import nn

from timm_sattn.data.credits import credit_of
from timm_sattn.data.depth import Reading
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.data.summary import DataSummary
from timm_sattn.errors import SattnError, first_line
from timm_sattn.models.portable import BACKBONE_ARGS, portable_args
from timm_sattn.models.traits import papers_of
from timm_sattn.storage import format_1
from timm_sattn.tasks import TASKS, Scores, SingleLabel, Task
from timm_sattn.versions import FORMAT, check_format

NON_COMMERCIAL = "non-commercial-research"
#: What a model learnt from that is on no record: nothing, public training splits, or anything.
Gaps = Literal["none", "public", "unknown"]
# How a model is trained, as opposed to what it is.
_TRAINING_ARGS = {"rank", "num_classes", "drop_rate", "drop_path_rate", "drop_block_rate"}
_SOURCES = {"url", "file", "hf_hub_id", "hf_hub_filename", "source", "architecture", "tag"}


class Provenance(BaseModel):
    """The block `timm_sattn`. The defaults are what holds for a model from elsewhere."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    base_model: str | None = None
    papers: list[str] = []
    trainer: str | None = None
    hardware: str | None = None
    data: DataSummary | None = None
    recipe: dict[str, Any] = {}
    task: SerializeAsAny[Task] = SingleLabel()
    reading: Reading = Reading()
    #: The digest of the record of images that belongs to these weights, and what that lacks.
    record: str | None = None
    gaps: Gaps = "unknown"
    #: Whether the model learnt from `data` alone, split by our rules.
    first_hand: bool = False
    metrics: dict[str, dict[str, Any]] = {}

    @field_validator("task", mode="before")
    @classmethod
    def _of_its_kind(cls, task: Any) -> Task:
        return task if isinstance(task, Task) else TASKS[task["kind"]](**task)

    @property
    def scores(self) -> list[Scores]:
        return [self.task.read_scores(stored) for stored in self.metrics.values()]


class ModelConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", protected_namespaces=())

    architecture: str
    num_classes: int
    num_features: int | None = None
    label_names: list[str] | dict[str | int, str] | None = None
    label_descriptions: dict[str, str] | None = None
    model_args: dict[str, Any] = {}
    pretrained_cfg: dict[str, Any]
    timm_sattn: Provenance = Provenance()

    @classmethod
    def read(cls, stored: Mapping[str, Any], where: object) -> Self:
        """From any format version up to ours."""
        block = stored.get("timm_sattn") or {}
        try:
            if check_format(block, where) == format_1.RULES:
                block = format_1.upgrade_provenance(block)
            return cls.model_validate({**stored, "timm_sattn": block})
        except (ValidationError, KeyError, TypeError) as error:
            fault = error.errors()[0]["loc"][0] if isinstance(error, ValidationError) else error
            raise SattnError(f"The config of {where} has no valid {fault}. Mend it.") from error

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)

    def noting(self, **facts: Any) -> Self:
        return self.model_copy(update={"timm_sattn": self.timm_sattn.model_copy(update=facts)})

    def with_scores(self, scores: Scores) -> Self:
        return self.noting(metrics={scores.split: asdict(scores)})

    @property
    def preprocessing(self) -> Preprocessing:
        return replace(Preprocessing.of(self.pretrained_cfg), reading=self.timm_sattn.reading)

    @property
    def labels(self) -> list[str]:
        """What each class is called in answers: its description, if it has one."""
        return self._named("description")

    @property
    def class_names(self) -> list[str]:
        """What data sets may call the classes instead, such as ImageNet's WordNet ids."""
        return self._named("name")

    def _named(self, form: str) -> list[str]:
        return [*map(DatasetInfoLabelMapper(self._classes, form), range(self.num_classes))]

    @cached_property
    def _classes(self) -> DatasetInfo:
        cfg, count = self.pretrained_cfg, self.num_classes
        if not count:
            raise SattnError(
                f"{self.architecture} has no trained classifier. Fine-tune it with 'train' first."
            )
        names = self.label_names or cfg.get("label_names")
        if not names and (subset := infer_imagenet_subset({"num_classes": count})):
            return ImageNetInfo(subset)
        try:
            descriptions = self.label_descriptions or cfg.get("label_descriptions")
            classes = CustomDatasetInfo(names or [*map(str, range(count))], descriptions)
            named = max(classes.label_indices()) + 1
            if named > count or (named < count and not isinstance(names, dict)):
                raise ValueError(f"they name {named:,} classes, and it has {count:,}")
        except (ValueError, TypeError) as error:
            raise SattnError(
                f"The model's label_names do not fit it ({first_line(error)[:200]}). Mend its "
                "config.json."
            ) from error
        return classes


def new_config(
    model: nn.Module,
    model_args: Mapping[str, Any],
    labels: Sequence[str],
    preprocessing: Preprocessing,
    provenance: Provenance,
) -> ModelConfig:
    """The config of a model that was fine-tuned from `model`'s own pretrained weights."""
    base: dict[str, Any] = model.pretrained_cfg  # type: ignore[assignment]
    data, pretrained = provenance.data, provenance.recipe.get("pretrained", True)
    licence = base.get("license") if pretrained else None
    if data and data.known and credit_of(data.name).non_commercial:
        licence = NON_COMMERCIAL
    found = getattr(model, "found_args", {})
    inherited = {key: base.get(key) for key in ("first_conv", "classifier", "fixed_input_size")}
    config = ModelConfig(
        architecture=base["architecture"],
        num_classes=len(labels),
        num_features=model.num_features,
        label_names=list(labels),
        model_args=_rebuilding(model_args) | found,
        pretrained_cfg=preprocessing.data_config()
        | inherited
        | {"num_classes": len(labels), "license": licence},
        timm_sattn=provenance,
    )
    base_model = _base_model(base) if pretrained else None
    facts = {"base_model": base_model, "reading": preprocessing.reading, "papers": papers_of(model)}
    return without_paths(config.noting(**facts))


def _rebuilding(args: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in args.items() if key not in _TRAINING_ARGS}
    return kept | {
        key: _rebuilding(kept[key]) for key in BACKBONE_ARGS if isinstance(kept.get(key), dict)
    }


def without_paths(config: ModelConfig) -> ModelConfig:
    """A config gets moved and published, so it depends on no other folder, and names none."""
    recipe = {
        k: v for k, v in config.timm_sattn.recipe.items() if k not in ("model", "kd_model_name")
    }
    if "model_kwargs" in recipe:
        recipe["model_kwargs"] = portable_args(recipe["model_kwargs"])
    cfg = {key: value for key, value in config.pretrained_cfg.items() if key not in _SOURCES}
    update = {"model_args": portable_args(config.model_args), "pretrained_cfg": cfg}
    return config.model_copy(update=update).noting(recipe=recipe)


def _base_model(cfg: Mapping[str, Any]) -> str | None:
    """The Hub repository that the weights started from. A local folder is not named."""
    return (cfg.get("hf_hub_id") or "").partition("@")[0] or None


def registered_fields(model: nn.Module) -> dict[str, Any]:
    """What timm knows of a model that it has created."""
    cfg: dict[str, Any] = model.pretrained_cfg  # type: ignore[assignment]
    return {
        "architecture": cfg["architecture"],
        "num_classes": model.num_classes,
        "num_features": model.num_features,
        "pretrained_cfg": {key: value for key, value in cfg.items() if key != "state_dict"},
        "timm_sattn": {"base_model": _base_model(cfg)},
    }
