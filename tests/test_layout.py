"""Imports point one way."""

import re
from pathlib import Path

import timm_sattn

LEVELS = [
    {"errors", "resources", "console", "hardware", "outputs", "versions", "heatmaps", "extras"},
    {"layers"},
    {"models"},
    {"data", "storage", "tasks"},
    {"training", "inference", "reporting", "publishing"},
    {"workflows"},
    {"cli"},
]
STEPS = LEVELS[4]


def test_no_module_imports_from_above_and_no_step_from_another():
    root = Path(timm_sattn.__file__).parent
    level = {name: number for number, names in enumerate(LEVELS) for name in names}
    edges = {
        (file.relative_to(root).parts[0].removesuffix(".py"), imported)
        for file in root.rglob("*.py")
        for imported in re.findall(r"from timm_sattn\.(\w+)", file.read_text(encoding="utf-8"))
        if not (file.parent == root and file.name.startswith("__"))
    }
    assert ("workflows", "training") in edges
    assert {
        (a, b) for a, b in edges if level[b] > level[a] or (a != b and {a, b} <= STEPS)
    } == set()


def test_no_module_calls_a_workflow_through_the_package():
    root = Path(timm_sattn.__file__).parent
    texts = {f: f.read_text(encoding="utf-8") for f in root.rglob("*.py") if f.parent.name != "cli"}
    assert [f for f, text in texts.items() if re.search(r"^ *import timm_sattn", text, re.M)] == []
    taken = {
        name.strip()
        for text in texts.values()
        for names in re.findall(r"from timm_sattn import (.*)", text)
        for name in names.split(",")
    }
    assert taken <= {"__version__", "models", *LEVELS[0]}
