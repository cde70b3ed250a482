"""Whether a run probes, fine-tunes or does both, where its settings leave that open."""

from timm_sattn.data.dataset import Dataset
from timm_sattn.tasks import Task
from timm_sattn.training.closed_form import LANDMARKS
from timm_sattn.training.head_start import takes_fitted_head
from timm_sattn.training.recipe import PROBE_BACKBONE, Recipe
from timm_sattn.training.start import Start

#: Fewer training images cannot show that fine-tuning beats a probe, or bear a high learning rate.
MANY = 2000
BALANCE = "logits"
# Settings that mean as much to a probe as to fine-tuning.
_NEUTRAL = {"model", "seed", "img_size", "input_size", "crop_pct", "crop_mode", "interpolation"}
_NEUTRAL |= {"amp", "amp_dtype", "sattn"}


def with_default_model(recipe: Recipe, task: Task) -> Recipe:
    """A single run with no model probes first, unless its settings are about a given network."""
    given, extras = recipe.given(), recipe.sattn
    if not task.FLAT:
        return Recipe(**{"model": "dram", **given})
    about_a_network = recipe.model_kwargs or extras.gate or extras.freeze or extras.head == "random"
    if "model" in given or about_a_network or not recipe.pretrained:
        return recipe
    extra = {"probe": "first", "second_backbone": True} | given.get("sattn", {})
    return Recipe(**given | {"model": PROBE_BACKBONE, "sattn": extra})


def settled(recipe: Recipe, start: Start, dataset: Dataset) -> Recipe:
    if hasattr(start.model, "settings_for"):
        own = start.model.settings_for(len(dataset.train))
        recipe = recipe.model_copy(update={k: v for k, v in own.items() if k not in recipe.given()})
    extras = recipe.sattn
    fitted = recipe.pretrained and start.new_head and takes_fitted_head(start.model)
    update: dict[str, object] = {
        "head": "fitted" if extras.probe or (fitted and extras.head != "random") else "random"
    }
    # A rate that the user gives may be one that only BatchNorm's own statistics can bear.
    knowing = update["head"] == "fitted" or not (start.new_head or extras.head == "random")
    if extras.gentle is None and knowing and "rank" not in recipe.model_kwargs:
        update["gentle"] = (
            recipe.lr is None
            and recipe.opt == "adamw"
            and (len(dataset.train) < MANY or bool(extras.probe))
        )
    asked_to_train = recipe.given().keys() - _NEUTRAL or extras.patience
    if extras.probe == "first" and not asked_to_train and len(dataset.train) < MANY:
        update["probe"] = "only"
    # A probe chooses by leave-one-out, so with a test split it needs no hold-out.
    only = update.get("probe", extras.probe) == "only"
    scored = dataset.test or extras.folds
    if only and scored and not dataset.val and len(dataset.train) <= LANDMARKS:
        update["train_on_val"] = True
    update["calibrate"] = extras.calibrate is not False
    recipe = recipe.model_copy(update={"sattn": extras.model_copy(update=update)})
    if start.input_size and not (recipe.input_size or recipe.img_size):
        recipe = recipe.model_copy(update={"input_size": start.input_size})
    return recipe if only else _balanced(recipe, dataset)


def _balanced(recipe: Recipe, dataset: Dataset) -> Recipe:
    """On uneven classes, all count alike: in the loss, and in choosing the epoch."""
    task, extras = dataset.task, recipe.sattn
    uneven = task.is_uneven(task.targets([s.label for s in dataset.train], dataset.classes))
    if not uneven or extras.balance == "none":
        return recipe.model_copy(update={"sattn": extras.model_copy(update={"balance": "none"})})
    update = {
        "sattn": extras.model_copy(update={"balance": extras.balance or BALANCE}),
        "eval_metric": recipe.eval_metric or "mean_per_class",
        # Smoothing would blur common and rare classes by unlike amounts.
        "smoothing": recipe.given().get("smoothing", 0.0),
    }
    return recipe.model_copy(update=update)
