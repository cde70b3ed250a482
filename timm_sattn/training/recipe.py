"""A recipe: the settings of a run, in a subset of the keys of timm's `train.py`."""

import reprlib
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from timm_sattn.errors import SattnError, suggest
from timm_sattn.layers import GATES
from timm_sattn.training.optimisers import optimiser_names
from timm_sattn.training.policies import policy_of

MAX_SIDE, MAX_FOLDS = 4096, 100
NO_GATE = "none"
#: What a probe stands on if no model is named, and what it may add to that.
PROBE_BACKBONE, SECOND_BACKBONE = "convnext_tiny.fb_in22k", "vit_small_patch14_dinov2.lvd142m"
Side = Annotated[int, Field(ge=8, le=MAX_SIDE)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]


class _Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=()
    )

    @field_validator("*", mode="before")
    @classmethod
    def _not_a_switch(cls, value: object, info: ValidationInfo) -> object:
        """YAML reads `yes` as true, which would pass for the number 1."""
        kind = cls.model_fields[str(info.field_name)].annotation
        is_switch = kind in (bool, bool | None, Literal[True])
        items = value if isinstance(value, list | tuple) else [value]
        if not is_switch and any(isinstance(item, bool) for item in items):
            share = info.field_name in ("hflip", "vflip", "reprob", "mixup_prob")
            wanted = "a probability, such as 0.5" if share else "a number or a name"
            raise ValueError(f"it takes {wanted}, and not yes or no")
        return value


class Extras(_Settings):
    """The `sattn:` block: what only our trainer does. `train.py` ignores it."""

    patience: Annotated[int, Field(ge=1)] | None = None
    keep: Literal["best", "last"] = "best"
    train_on_val: bool = False
    freeze: Annotated[int, Field(ge=0)] = 0
    gate: str | None = None
    gate_lr: Positive | None = None
    head: Literal["fitted", "random"] | None = None
    gentle: bool | None = None
    probe: Literal["only", "first"] | None = None
    second_backbone: bool | None = None
    minutes: Positive | None = None
    balance: Literal["logits", "weights", "sampling", "none"] | None = None
    calibrate: bool | None = None
    folds: Annotated[int, Field(ge=2, le=MAX_FOLDS)] | None = None

    @property
    def balanced(self) -> bool:
        return self.balance not in (None, "none")

    @field_validator("gate")
    @classmethod
    def _known_gate(cls, gate: str | None) -> str | None:
        if gate not in (None, NO_GATE, *GATES):
            raise ValueError(f"the gates are {', '.join(GATES)} and {NO_GATE}")
        return gate


class Recipe(_Settings):
    """What was asked for. A setting of None is chosen from the data and the machine."""

    model: str = "streamlined_resnet50"
    pretrained: bool = True
    model_kwargs: dict[str, Any] = {}
    drop: Share = 0.0
    drop_path: Share | None = None

    img_size: Side | None = None
    input_size: tuple[Literal[1, 3], Side, Side] | None = None
    crop_pct: Annotated[float, Field(gt=0, le=1)] | None = None
    crop_mode: Literal["squash", "center", "border"] | None = None
    interpolation: Literal["bilinear", "bicubic"] = "bicubic"

    epochs: Annotated[int, Field(ge=1)] | None = None
    batch_size: Annotated[int, Field(ge=2)] | None = None
    grad_accum_steps: Annotated[int, Field(ge=1)] | None = None
    opt: str = "adamw"
    lr: Positive | None = None
    momentum: Annotated[float, Field(gt=0, lt=1)] = 0.9
    weight_decay: NotNegative = 0.05
    layer_decay: Annotated[float, Field(gt=0, le=1)] | None = None
    clip_grad: Positive | None = None
    sched: Literal["cosine", "none"] = "cosine"
    warmup_epochs: NotNegative | None = None
    warmup_lr: NotNegative = 1e-5
    min_lr: NotNegative = 0.0
    smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.1
    model_ema: bool | None = None
    model_ema_decay: Annotated[float, Field(gt=0, lt=1)] | None = None
    eval_metric: str | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 42

    kd_model_name: str | None = None
    kd_distill_type: Literal["logit"] | None = None
    kd_loss_type: Literal["kl"] | None = None
    kd_temperature: Positive | None = None
    distill_loss_weight: NotNegative | None = None
    task_loss_weight: NotNegative | None = None

    no_aug: bool = False
    aa: str | None = None
    scale: tuple[Positive, Annotated[float, Field(gt=0, le=1)]] = (0.6, 1.0)
    ratio: tuple[Positive, Positive] | None = None
    train_interpolation: Literal["bilinear", "bicubic"] | None = None
    hflip: Share = 0.0
    vflip: Share = 0.0
    color_jitter: Share = 0.0
    reprob: Share = 0.0
    recount: Annotated[int, Field(ge=1)] = 1
    mixup: NotNegative = 0.0
    cutmix: NotNegative = 0.0
    mixup_prob: Share = 1.0

    amp: bool | None = None
    amp_dtype: Literal["bfloat16", "float16"] | None = None
    channels_last: bool = True
    torchcompile: Literal["inductor", ""] | None = None
    grad_checkpointing: bool = False

    # `train.py` must be told what our trainer always does.
    device_modules: tuple[Literal["timm_sattn"]] = ("timm_sattn",)
    val_split: Literal["val"] = "val"
    sched_on_updates: Literal[True] = True

    sattn: Extras = Extras()

    @field_validator("opt")
    @classmethod
    def _usable(cls, name: str) -> str:
        if name not in (usable := optimiser_names()):
            raise ValueError(
                "it must be one of timm's first-order optimisers that need no other package, such "
                f"as {', '.join(get_close_matches(name, usable, cutoff=0))}"
            )
        return name

    @field_validator("aa")
    @classmethod
    def _a_policy(cls, name: str | None) -> str | None:
        if name:
            policy_of(name, (32, 32), (0.5,) * 3, "bilinear")
        return name

    @field_validator("scale", "ratio")
    @classmethod
    def _ascending(cls, pair: tuple[float, float] | None) -> tuple[float, float] | None:
        if pair and pair[0] > pair[1]:
            raise ValueError("the smaller number comes first")
        return pair

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.img_size and self.input_size:
            raise ValueError("give img_size or input_size, not both")
        if self.sattn.patience and self.sattn.train_on_val:
            raise ValueError("sattn.patience needs the split that sattn.train_on_val trains on")
        if self.sattn.probe and ("rank" in self.model_kwargs or self.sattn.head == "random"):
            raise ValueError("a probe has a fitted head and no rank")
        if self.distill_loss_weight is None and (self.task_loss_weight or 0) > 1:
            raise ValueError("a task_loss_weight over 1 needs a distill_loss_weight")
        if "num_classes" in self.model_kwargs:
            raise ValueError("leave out model_kwargs.num_classes, which comes from the data")
        return self

    def as_dict(self) -> dict[str, Any]:
        """Every setting, as a recipe file would hold it."""
        return self.model_dump(mode="json", exclude_none=True)

    def given(self) -> dict[str, Any]:
        """Only the settings that were given."""
        return self.model_dump(mode="json", exclude_unset=True)


class FullRecipe(Recipe):
    """What a run uses: a recipe with nothing left open."""

    input_size: tuple[Literal[1, 3], Side, Side]
    crop_pct: float
    crop_mode: Literal["squash", "center", "border"]
    epochs: int
    batch_size: int
    lr: float
    warmup_epochs: float
    eval_metric: str
    ratio: tuple[float, float]
    train_interpolation: Literal["bilinear", "bicubic"]
    torchcompile: Literal["inductor", ""]


def make_recipe(settings: Mapping[str, Any], source: object = "The recipe") -> Recipe:
    try:
        return Recipe.model_validate(settings)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(str(part) for part in fault["loc"] if not isinstance(part, int))
        if fault["type"] == "extra_forbidden":
            known = [*Recipe.model_fields, *(f"sattn.{name}" for name in Extras.model_fields)]
            hint = suggest(key, known) or " The keys are listed in docs/recipes.md."
            raise SattnError(f"{source}: '{key}' is not a supported key.{hint}") from None
        reason = fault["msg"].removeprefix("Value error, ")
        where = f"{key} is {reprlib.repr(fault['input'])}: " if key else ""
        raise SattnError(f"{source}: {where}{reason[0].lower()}{reason[1:]}.") from None
