"""Imports point one way."""

import re
from pathlib import Path

import timm_sattn

LEVELS = [
    {"errors", "resources", "console", "hardware", "outputs", "versions"},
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
