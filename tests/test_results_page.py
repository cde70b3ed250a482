import runpy
from pathlib import Path


def test_the_results_page_is_what_the_records_give():
    script = runpy.run_path(str(Path(__file__).parents[1] / "train_scripts/write_results.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["render"]()
