"""Reads recipes by name or path, and lays single settings over them."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from timm_sattn.errors import SattnError, first_line, suggest
from timm_sattn.resources import RECIPES
from timm_sattn.training.recipe import Recipe, make_recipe

#: The values in a recipe, with every alias written out.
MAX_VALUES = 100_000


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        """A few lines of aliases can stand for billions of values, or for themselves."""
        waiting = [node]
        for _ in range(MAX_VALUES):
            if not waiting:
                return super().construct_document(node)
            last = waiting.pop()
            if isinstance(last, yaml.CollectionNode):
                pairs = isinstance(last, yaml.MappingNode)
                waiting += chain.from_iterable(last.value) if pairs else last.value
        raise yaml.MarkedYAMLError(problem=f"its aliases stand for over {MAX_VALUES:,} values")

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        """PyYAML would let the second of two equal keys win without a word."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"'{key.value}' is set twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def parse_yaml(content: str | bytes, source: object) -> Any:
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SattnError(f"{source}{line} is not valid YAML: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise SattnError(f"{source} is not UTF-8 text. Save it as UTF-8.") from error
    except (RecursionError, ValueError) as error:
        raise SattnError(f"{source} is not valid YAML: {first_line(error)}.") from error


def find_recipe(recipe: str | Path, family: str | None = None) -> Path:
    """A file, a shipped recipe such as `cifar10-quick`, or `quick` for a recognised data set."""
    shipped = {path.stem: path for path in sorted(RECIPES.glob("*.yaml"))}
    if Path(recipe).expanduser().is_file():
        return Path(recipe).expanduser()
    if found := shipped.get(str(recipe)) or shipped.get(f"{family}-{recipe}"):
        return found
    raise SattnError(
        f"The recipe '{recipe}' is not a file or one of {', '.join(shipped)}."
        + suggest(str(recipe), shipped)
    )


def read_recipe(file: Path | None, changes: Mapping[str, Any]) -> Recipe:
    """The file's settings, with changes such as `{"lr": 0.1, "sattn.patience": 3}`."""
    settings = parse_yaml(file.read_bytes(), file) if file else {}
    if not isinstance(settings, dict):
        raise SattnError(f"{file} holds no settings. A recipe has one 'key: value' a line.")
    make_recipe(settings, file)
    if changes.keys() & {"img_size", "input_size"}:
        settings = {k: v for k, v in settings.items() if k not in ("img_size", "input_size")}
    for key, value in changes.items():
        block, dot, inner = key.partition(".")
        if dot and not isinstance(settings.get(block, {}), dict):
            raise SattnError(f"'{key}' is not a supported key: '{block}' has no parts.")
        settings[block] = {**settings.get(block, {}), inner: value} if dot else deepcopy(value)
    return make_recipe(settings, "The settings")


def parse_settings(assignments: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` words, each value as a recipe file would spell it."""
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise SattnError(f"--set takes KEY=VALUE, such as lr=0.001, not '{assignment}'.")
        if key.strip() in settings:
            raise SattnError(f"--set gives '{key.strip()}' twice. Give it once.")
        settings[key.strip()] = parse_yaml(value, f"--set {assignment}")
    return settings
