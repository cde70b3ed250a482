import runpy
from collections import defaultdict
from pathlib import Path

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "train_scripts/write_results.py"))


def test_the_results_page_is_what_the_records_give():
    assert SCRIPT["PAGE"].read_text(encoding="utf-8") == SCRIPT["render"]()


def test_the_models_of_a_comparison_had_the_same_recipe_and_images():
    setups = defaultdict(list)
    for (recipe, data, _), seeds in SCRIPT["read_records"]().items():
        for run in seeds:
            settings = run["recipe"] | {"model": None, "seed": None}
            setups[recipe, data].append((settings, run["data"]["fingerprints"]))
    compared = [group for (recipe, _), group in setups.items() if recipe in ("full", "quick")]
    assert max(map(len, compared)) > 1
    for first, *others in compared:
        assert others == [first] * len(others)
