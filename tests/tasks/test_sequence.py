from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from timm_sattn.tasks import Strings
from timm_sattn.tasks.sheet import Sheet

WORDS = st.text("07 ", min_size=1, max_size=4)


@cache
def distance(a, b):
    if not (a and b):
        return len(a + b)
    return min(
        distance(a[1:], b[1:]) + (a[0] != b[0]), distance(a[1:], b) + 1, distance(a, b[1:]) + 1
    )


@given(st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=9))
def test_strings_are_scored_whole_and_by_their_edits(pairs):
    task, classes, (truths, guesses) = Strings(max_length=4), [*"07 "], zip(*pairs, strict=True)
    logits = 3 * task.shares(task.targets(guesses, classes), 3)
    scores, _ = task.score(Sheet([logits]), task.targets(truths, classes), classes, "test")
    assert scores.top1 == pytest.approx(100 * sum(a == b for a, b in pairs) / len(pairs))
    assert scores.cer == pytest.approx(
        100 * sum(distance(*p) for p in pairs) / len("".join(truths))
    )
    each = torch.tensor([3.0, 0, 0, 0]).softmax(0)[0].item()
    assert task.named_answers(logits, classes, 5) == [
        ([guess], [pytest.approx(each ** min(4, len(guess) + 1))]) for guess in guesses
    ]
