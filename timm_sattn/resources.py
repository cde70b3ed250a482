"""Where the zoo and the recipes are: inside an installed package, or beside a checkout's."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_INSTALLED = (_PACKAGE / "_zoo").is_dir()

ZOO = _PACKAGE / "_zoo" if _INSTALLED else _PACKAGE.parent / "zoo"
RECIPES = _PACKAGE / "_recipes" if _INSTALLED else _PACKAGE.parent / "train_scripts" / "recipes"
