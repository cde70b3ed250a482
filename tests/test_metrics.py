import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics

from timm_sattn.metrics import score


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
    wilson = binomtest(int((guesses == targets).sum()), n).proportion_ci(method="wilson")
    assert ours.interval == pytest.approx((100 * wilson.low, 100 * wilson.high), abs=1e-4)
    matrix = metrics.confusion_matrix(targets, guesses, labels=labels) * (
        1 - torch.eye(classes).numpy()
    )
    assert [count for *_, count in ours.confused] == sorted(matrix[matrix > 0], reverse=True)[:5]
    assert all(matrix[truth, guess] == count for truth, guess, count in ours.confused)


def test_overflowed_logits_count_as_wrong():
    logits = torch.tensor([[math.nan, 0], [math.inf, 0], [0, 0.0]])
    ours = score(logits, torch.tensor([0, 0, 0]), ["a", "b"], "test")
    assert (ours.top1, ours.top5, ours.non_finite) == (100 / 3, 100 / 3, 2)
    assert ours.loss == pytest.approx(math.log(2))
