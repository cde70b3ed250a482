from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import timm_sattn
from tests.making import class_folders, split_of, train_tiny
from timm_sattn import SattnError
from timm_sattn.data.folds import deal
from timm_sattn.storage.run_folder import read_run
from timm_sattn.tasks import SingleLabel


@pytest.fixture(scope="module")
def samples(data):
    return split_of(data).samples


@given(st.lists(st.integers(0, 25), min_size=60, max_size=60), st.integers(2, 4))
def test_no_group_is_divided_and_every_class_trains(samples, groups, count):
    grouped = [replace(s, group=str(g) if g else "") for s, g in zip(samples, groups, strict=True)]
    assume(len(set(groups)) > 10)
    folds = deal(grouped, count, SingleLabel().classes_in)
    assert max(Counter(s for fold in folds for s in fold).values()) == 1
    for fold in folds:
        rest = set(grouped) - set(fold)
        assert not {s.group for s in fold if s.group} & {s.group for s in rest}
        assert len({s.label for s in rest}) == 3


def test_classes_are_spread_evenly(samples):
    for fold in deal(samples, 4, SingleLabel().classes_in):
        assert Counter(s.label for s in fold) == {"red": 5, "green": 5, "blue": 5}


def test_each_image_is_scored_once_by_a_model_that_has_not_seen_its_group(tmp_path):
    data, options = class_folders(tmp_path / "data", count=6), {"group": r"(\d)\.png"}
    run = train_tiny(data, tmp_path / "run", {"eval_metric": "roc_auc"}, folds=3, **options)
    assert (run.scores.split, run.scores.n, run.scores.groups) == ("folds", 18, 6)
    assert run.scores.top1 == pytest.approx(sum(fold.top1 for fold in run.folds) / 3)
    for number, fold in enumerate(run.folds, 1):
        again = timm_sattn.evaluate(tmp_path / f"run/folds/{number}", data)
        assert (fold.n, fold.left_out, again.n - again.chose_checkpoint) == (6, {}, 6)
    assert read_run(run.folder) == run
    assert "that had not seen it" in (run.model / "README.md").read_text()
    assert timm_sattn.compare(run.folder, tmp_path / "report.html").groups[0].scores[0].n == 18
    assert train_tiny(data, tmp_path / "run", {"eval_metric": "roc_auc"}, folds=3, **options) == run
    with pytest.raises(SattnError, match="fill only 6 of 7 folds"):
        train_tiny(data, tmp_path / "more", folds=7, **options)
