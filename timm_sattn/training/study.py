"""The runs that one command asks for: each model, with each seed."""

from collections.abc import Sequence
from pathlib import Path

import timm
from timm.models import safe_model_name

from timm_sattn.console import note
from timm_sattn.errors import SattnError, some
from timm_sattn.storage.model_folder import timm_name
from timm_sattn.training.recipe import Recipe, make_recipe

MAX_SEEDS = 1000


def plan_study(
    out: Path, base: Recipe, models: Sequence[str | Path], seeds: int
) -> dict[Path, Recipe]:
    """Each run's folder and recipe. Every model has its first seed before any has its second."""
    if not 1 <= seeds <= MAX_SEEDS:
        raise SattnError(
            f"--seeds is how often to train each model: 1 or more, up to {MAX_SEEDS:,}, and not "
            f"{seeds}."
        )
    names = list(dict.fromkeys(timm_name(model) for model in models or [base.model]))
    recipes = [
        make_recipe(base.given() | {"model": name, "seed": base.seed + offset}, "--seeds")
        for offset in range(seeds)
        for name in names
    ]
    if len(recipes) == 1:
        return {out: recipes[0]}
    folders = {out / f"{safe_model_name(r.model).strip('_')}-seed{r.seed}": r for r in recipes}
    if len(folders) < len(recipes):
        raise SattnError(f"The names of {some(names)} differ only in punctuation. Rename one.")
    return folders


def with_recipes_weights(request: Recipe, base: Recipe) -> Recipe:
    """If a recipe names its model's weights, a model with no tag of its own starts from those."""
    tag = (
        base.model.partition(".")[2] if ":" not in base.model and timm.is_model(base.model) else ""
    )
    if not tag or not request.pretrained or {".", ":"} & set(request.model):
        return request
    if not timm.list_pretrained(name := f"{request.model}.{tag}"):
        note(
            f"{request.model} has no weights '{tag}', as the recipe's has, so it takes its default."
        )
        return request
    return request.model_copy(update={"model": name})
