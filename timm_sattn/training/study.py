"""The runs that one command asks for: each model, with each gate and each seed."""

from collections.abc import Sequence
from pathlib import Path

import timm
from timm.models import safe_model_name

from timm_sattn.console import note
from timm_sattn.errors import SattnError, some
from timm_sattn.models.registered import plain_twin
from timm_sattn.storage.model_folder import timm_name
from timm_sattn.training.recipe import Recipe, make_recipe

MAX_SEEDS = 1000


def plan_study(
    out: Path, base: Recipe, models: Sequence[str | Path], gates: Sequence[str], seeds: int
) -> dict[Path, Recipe]:
    """Each run's folder and recipe. Every model has its first seed before any has its second."""
    if not 1 <= seeds <= MAX_SEEDS:
        raise SattnError(
            f"--seeds is how often to train each model: 1 or more, up to {MAX_SEEDS:,}, and not "
            f"{seeds}."
        )
    names = list(dict.fromkeys(timm_name(model) for model in models or [base.model]))
    given = base.given()
    if base.kd_model_name:
        given["kd_model_name"] = timm_name(base.kd_model_name)
    extras = [{"sattn": given.get("sattn", {}) | {"gate": gate}} for gate in dict.fromkeys(gates)]
    recipes = [
        make_recipe(given | extra | {"model": name, "seed": base.seed + offset}, "The flags")
        for offset in range(seeds)
        for name in names
        for extra in extras or [{}]
    ]
    if len(recipes) == 1:
        return {out: recipes[0]}
    folders = {out / _folder_name(recipe): recipe for recipe in recipes}
    if len(folders) < len(recipes):
        raise SattnError(f"The names of {some(names)} differ only in punctuation. Rename one.")
    return folders


def _folder_name(recipe: Recipe) -> str:
    parts = safe_model_name(recipe.model).strip("_"), recipe.sattn.gate, f"seed{recipe.seed}"
    return "-".join(filter(None, parts))


def as_meant(request: Recipe, base: Recipe) -> Recipe:
    """A gate takes the place of a registered model's own."""
    meant = _with_recipes_weights(request, base)
    return (
        meant.model_copy(update={"model": plain_twin(meant.model)}) if meant.sattn.gate else meant
    )


def _with_recipes_weights(request: Recipe, base: Recipe) -> Recipe:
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
