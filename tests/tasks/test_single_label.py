import math
from dataclasses import astuple

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from timm_sattn.tasks import SingleLabel
from timm_sattn.tasks.scores import interval_of
from timm_sattn.tasks.sheet import Sheet


def score(logits, targets, labels, split):
    task = SingleLabel()
    return task.score(Sheet(logits.split(7)), targets, [*map(str, labels)], split)[0]


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.integers(1, 200), st.integers(6, 12), st.integers(0, 99))
def test_scores_agree_with_scikit_learn(n, classes, seed):
    torch.manual_seed(seed)
    logits, targets = torch.randn(n, classes), torch.randint(classes, (n,))
    labels, guesses = list(range(classes)), logits.argmax(1)
    ours = score(logits, targets, labels, "test")
    assert ours.top1 == pytest.approx(100 * metrics.accuracy_score(targets, guesses))
    assert ours.top5 == pytest.approx(
        100 * metrics.top_k_accuracy_score(targets, logits, k=5, labels=labels)
    )
    assert ours.mean_per_class == pytest.approx(
        100 * metrics.balanced_accuracy_score(targets, guesses)
    )
    matrix = metrics.confusion_matrix(targets, guesses, labels=labels) * (
        1 - torch.eye(classes).numpy()
    )
    assert [count for *_, count in ours.confused] == sorted(matrix[matrix > 0], reverse=True)[:5]
    assert all(matrix[int(truth), int(guess)] == count for truth, guess, count in ours.confused)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.integers(2, 120), st.integers(2, 6), st.integers(0, 99))
def test_each_classs_figures_agree_with_scikit_learn(n, classes, seed):
    torch.manual_seed(seed)
    targets = torch.randint(classes, (n,))
    logits = (torch.randn(n // 2, classes) * 3)[torch.randint(n // 2, (n,))]  # With ties.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("timm_sattn.tasks.sheet.CELLS", 40)
        patch.setattr("timm_sattn.tasks.sheet._IN_MEMORY", 100)
        ours = score(logits, targets, range(classes), "test")
    report = metrics.classification_report(targets, logits.argmax(1), output_dict=True)
    assert ours.macro_f1 == pytest.approx(100 * report["macro avg"]["f1-score"])
    assert ours.macro_precision == pytest.approx(100 * report["macro avg"]["precision"])
    for name, one in ours.per_class.items():
        expected = [report[name][key] for key in ("precision", "recall", "f1-score")]
        truth, probs = targets == int(name), logits.double().softmax(1)[:, int(name)]
        if 0 < one.n < n:
            expected += [metrics.roc_auc_score(truth, probs)]
            expected += [metrics.average_precision_score(truth, probs)]
        assert astuple(one)[1:][: len(expected)] == pytest.approx([100 * x for x in expected])
        assert (one.n, one.roc_auc is None) == (int(truth.sum()), one.n in (0, n))


def test_the_calibration_error_is_under_the_assumed_frequencies():
    """Every answer is 'a' at 90%, and nine images in ten are."""
    logits, targets = Sheet([torch.tensor([[0.9, 0.1]] * 10).log()]), torch.tensor([0] * 9 + [1])
    errors = [
        task.score(logits, targets, "ab", "test")[0].ece
        for task in (SingleLabel(), SingleLabel().trained_on(targets, 2, balanced=False))
    ]
    assert errors == pytest.approx([40, 0], abs=1e-4)


def test_overflowed_logits_count_as_wrong():
    logits = torch.tensor([[math.nan, 0], [math.inf, 0], [0, 0.0]])
    ours = score(logits, torch.tensor([0, 0, 0]), ["a", "b"], "test")
    assert (ours.top1, ours.top5, ours.non_finite) == (100 / 3, 100 / 3, 2)
    assert ours.loss == pytest.approx(math.log(2))


@given(st.integers(1, 50), st.integers(0, 50), st.integers(1, 6))
def test_the_interval_is_wilsons_over_groups(hits, misses, size):
    n, z = hits + misses, 1.959964
    centre = (hits + z**2 / 2) / (n + z**2)
    half = z * math.sqrt(hits * misses / n + z**2 / 4) / (n + z**2)
    right = np.repeat([True, False], [hits * size, misses * size])
    assert interval_of(right, np.arange(n).repeat(size)) == pytest.approx(
        (100 * (centre - half), 100 * (centre + half)), abs=1e-4
    )
