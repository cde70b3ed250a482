import pytest
import yaml

from timm_sattn import SattnError
from timm_sattn.resources import RECIPES
from timm_sattn.training.recipe_files import find_recipe, parse_settings, read_recipe

CLEAN = "lr: 0.001\nscale: [0.5, 1.0]\nsattn:\n  patience: 3\n"


def read(folder, content, **changes):
    (folder / "r.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_recipe(folder / "r.yaml", changes)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("0.001", "'0.001'  # café"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
    ],
)
def test_as_people_save_it(tmp_path, content):
    assert read(tmp_path, content).given() == yaml.safe_load(CLEAN)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("epoch: 3", "Did you mean 'epochs'"),
        ("batch-size: 3", "Did you mean 'batch_size'"),
        ("patience: 3", "Did you mean 'sattn.patience'"),
        ("sattn: {patiense: 3}", "Did you mean 'sattn.patience'"),
        ("jsd_loss: true", "'jsd_loss' is not a supported key"),
        ("lr: 1\nlr: 2", "line 2 .* 'lr' is set twice"),
        ("lr: 0,001", "lr is '0,001'"),
        ("lr: .nan", "finite"),
        ("epochs: 0", "epochs is 0"),
        ("opt: adahessian", "first-order"),
        ("opt: fusedadam", "no other package"),
        ("aa: best", "no policy"),
        ("sattn: {gate: se}", "the gates are streamlined"),
        ("hflip: yes", "it takes a probability"),
        ("sattn: {freeze: on}", "sattn.freeze is True"),
        ("scale: [0.5, yes]", "not yes or no"),
        ("a: &a [*a]", "aliases stand for"),
        (
            "k0: &k0 1\n" + "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n},' * 9}]\n" for n in range(12)),
            "aliases",
        ),
        ("lr: " + "[" * 2000, "not valid YAML"),
        ("epochs: yes", "epochs is True"),
        ("scale: [1, 0.5]", "smaller number comes first"),
        ("sattn:\n\tpatience: 3", "line 2 is not valid YAML"),
        ("lr=0.1", "holds no settings"),
        ("# café\nlr: 1".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_fault_is_named(tmp_path, content, cause):
    with pytest.raises(SattnError, match=cause):
        read(tmp_path, content)


def test_changes_lie_over_the_file(tmp_path):
    changes = parse_settings(["sattn.keep=last", "lr=1e-2", "model_kwargs.rank=8", "img_size=64"])
    recipe = read(tmp_path, CLEAN + "input_size: [3, 32, 48]", **changes)
    assert (recipe.lr, recipe.model_kwargs, recipe.img_size, recipe.input_size) == (
        0.01,
        {"rank": 8},
        64,
        None,
    )
    assert (recipe.sattn.patience, recipe.sattn.keep) == (3, "last")


@pytest.mark.parametrize("name", ["paper", "quick", "full"])
@pytest.mark.parametrize("data", ["cifar10", "cifar100", "aircraft"])
def test_the_shipped_recipes(data, name):
    assert (
        find_recipe(name, data) == find_recipe(f"{data}-{name}") == RECIPES / f"{data}-{name}.yaml"
    )
    recipe = read_recipe(find_recipe(name, data), {})
    assert (
        (recipe.model_kwargs == {"gate": "paper"})
        == (recipe.sattn.patience == 12)
        == recipe.model.endswith(".tv_in1k")
        == (name == "paper")
    )
