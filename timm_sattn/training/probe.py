"""The probe: chooses features, input size and backbones by leave-one-out, and fits their head."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from timm_sattn.console import note
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.errors import SattnError
from timm_sattn.models.fine_grained.probe import BilinearProbe
from timm_sattn.models.folding import folded
from timm_sattn.storage.model_folder import load_model
from timm_sattn.tasks.sheet import Sheet
from timm_sattn.training.calibrating import Answers
from timm_sattn.training.closed_form import LANDMARKS, Block, Fit, HeadFitter, Mix
from timm_sattn.training.defaults import shaped
from timm_sattn.training.recipe import SECOND_BACKBONE, Recipe

Size = tuple[int, int]
#: The weights of the mean's kernel and of the two stages'. A stage that is left out is not pooled.
_MIXES = ((4, 1), (1, 1), (1, 2, 1))
#: The features are chosen on this many images at most.
_CHOOSERS = 1000
#: Costs are in passes over one image of 224 px, which takes 17 ms on two cores.
_SPARE, _PER_MINUTE, _SECOND_COST = 3000, 800, 1.75
#: A larger input makes every later answer slower, so it must lower the loss by this share.
_WORTH = 0.02


@dataclass(frozen=True)
class Search:
    """What a probe tries."""

    sizes: list[Size]
    #: The second backbone's own input.
    second: Size | None = None


def plan_search(recipe: Recipe, model: BilinearProbe, sizes: np.ndarray, count: int) -> Search:
    """It goes by counts and not by a clock, so that a run repeats on any machine."""
    cfg, stride = (
        model.pretrained_cfg,
        max((info["reduction"] for info in model.feature_info), default=32),
    )
    source = math.sqrt(np.median(sizes.prod(axis=1)))
    side = float(np.clip(4 * source, 64, 224))
    given = (
        recipe.input_size[1:] if recipe.input_size else recipe.img_size and (recipe.img_size,) * 2
    )
    fixed = given or (cfg.get("fixed_input_size") and tuple(cfg["input_size"][1:]))
    base, larger = (
        fixed or shaped(factor * side, sizes, 32 if 32 % stride == 0 else stride)
        for factor in (1, 1.43)
    )

    def cost(size: Size) -> float:
        return count * math.prod(size) / 224**2

    # A probe of one backbone costs little more than one pass at 224 px.
    spare = _SPARE if recipe.sattn.second_backbone else min(_SPARE, 1.5 * count - cost(base))
    spare = 0 if count > LANDMARKS else min(spare, _PER_MINUTE * (recipe.sattn.minutes or math.inf))
    second = shaped(float(np.clip(7 * source, 56, 224)), sizes, multiple=14)
    with_second = recipe.sattn.second_backbone and _SECOND_COST * cost(second) <= spare
    spare -= _SECOND_COST * cost(second) if with_second else 0
    grows = not fixed and cost(larger) <= spare and (side < 224 or source > side)
    return Search([base, larger] if grows else [base], second if with_second else None)


@dataclass(frozen=True)
class Probed:
    preprocessing: Preprocessing
    #: The model's arguments that the search has added.
    args: dict[str, Any]
    #: The landmarks' logits, each with its group left out.
    left_out: Answers


def fit_probe(
    model: BilinearProbe,
    fitter: HeadFitter,
    form: Preprocessing,
    search: Search,
    dtype: torch.dtype,
) -> Probed:
    """Leaves `model` with the pools and the head that were chosen."""
    forms = [replace(form, input_size=(form.input_size[0], *size)) for size in search.sizes]
    fast = fast_copy(model, fitter, forms[0], 0, dtype)
    best, form = best_mix(fitter, fitter.features(partial(fast.blocks, 0), forms[0])), forms[0]
    for larger in forms[1:]:
        fit = best_mix(fitter, fitter.features(partial(fast.blocks, 0), larger))
        best, form = (fit, larger) if fit.loss < (1 - _WORTH) * best.loss else (best, form)
    counts, args = [len(best.mix) - 1], {}
    if search.second and (second := _second_backbone(form, search.second)):
        model.add_backbone(second[0], search.second)
        extract = partial(fast_copy(model, fitter, form, 1, dtype).blocks, 1)
        own = best_mix(fitter, fitter.features(extract, form))
        both = fitter.fit([(block, share / 2) for block, share in (*best.mix, *own.mix)], _CHOOSERS)
        if both.loss < best.loss:
            best, counts, args = both, [*counts, len(own.mix) - 1], {"second_backbone": second[1]}
    best = fitter.fit(best.mix) if len(fitter.rows) > _CHOOSERS else best
    model.keep(counts)
    fast.keep(counts[:1])
    fitter.write(best, model.heads[0], (partial(fast.blocks, 0), form))
    answers = Answers(
        Sheet([best.left_out]), fitter.targets, fitter.classes, fitter.groups.numpy(), "left_out"
    )
    return Probed(form, args, answers)


def fast_copy(
    model: BilinearProbe, fitter: HeadFitter, form: Preprocessing, number: int, dtype: torch.dtype
) -> Any:
    """A folded copy in low precision, once that backbone's pools have adapted to the images."""
    device = fitter.images.targets.device
    fast: Any = folded(deepcopy(model), device, inplace=True)
    fast.backbones.to(dtype if dtype == torch.bfloat16 else torch.float32)
    count = int(np.clip(16 * 224**2 // math.prod(form.size), 16, 256))
    with torch.no_grad():
        fast.blocks(number, next(fitter.inputs(form, [fitter.rows[:count]])), adapt=True)
    model.pools[number].load_state_dict(fast.pools[number].state_dict())
    return fast


def best_mix(fitter: HeadFitter, blocks: Sequence[Block]) -> Fit:
    shares = dict.fromkeys(mix[: len(blocks)] for mix in _MIXES)
    mixes: list[Mix] = [
        [(b, s / sum(mix)) for b, s in zip(blocks, mix, strict=False)] for mix in shares
    ]
    return min((fitter.fit(mix, _CHOOSERS) for mix in mixes), key=lambda fit: fit.loss)


def _second_backbone(form: Preprocessing, size: Size) -> tuple[torch.nn.Module, dict] | None:
    """The network and the arguments that rebuild it. Offline, the first backbone has to do."""
    args: dict[str, Any] = {"img_size": list(size), "in_chans": form.input_size[0]}
    try:
        network, config = load_model(SECOND_BACKBONE, to_train=True, **args)
    except SattnError as error:
        note(f"Going on without a second backbone. {error}")
        return None
    network.reset_classifier(0)  # type: ignore[operator]
    return network, {"model_name": config.architecture, **config.model_args, **args}
