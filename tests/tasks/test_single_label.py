import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from timm_sattn.tasks import SingleLabel
from timm_sattn.tasks.scores import interval_of


def score(logits, targets, labels, split):
    task = SingleLabel()
    return task.score(task.facts(logits, targets), targets, [*map(str, labels)], split)[0]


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
