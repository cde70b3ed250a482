from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from timm_sattn.data.holdout import hold_out
from timm_sattn.data.marks import MARK
from timm_sattn.data.samples import Sample
from timm_sattn.tasks import SingleLabel

SIZES = st.lists(st.integers(1, 120), min_size=2, max_size=5)


def made_up(sizes, seed=0, groups=0):
    """Images whose marks are all far apart."""
    chance = np.random.default_rng(seed)
    labels = [str(label) for label, size in enumerate(sizes) for _ in range(size)]
    marks = np.frombuffer(chance.bytes(len(labels) * MARK.itemsize), MARK).copy()
    marks["side"], marks["gain"] = 128, 80
    return [
        Sample(
            b"",
            f"{row}",
            label,
            group=f"{chance.integers(groups)}" if groups else "",
            mark=mark.tobytes(),
        )
        for row, (label, mark) in enumerate(zip(labels, marks, strict=True))
    ]


def held(samples, **ancestors):
    return hold_out(samples, SingleLabel().classes_in, **ancestors)


@given(SIZES, st.integers(0, 99), st.randoms())
def test_a_tenth_of_each_class_whatever_the_names_and_the_order(sizes, seed, chance):
    samples = made_up(sizes, seed)
    counts = Counter(sample.label for sample in held(samples))
    for label, size in enumerate(sizes):
        assert (
            max(min(1, size - 1), 0.08 * size - 0.5)
            <= counts[str(label)]
            <= max(1, 0.12 * size + 0.5)
        )
        assert counts[str(label)] < size
    renamed = [replace(s, name=str(chance.random())) for s in chance.sample(samples, len(samples))]
    assert {s.id for s in held(renamed)} == {s.id for s in held(samples)}


@given(SIZES, st.integers(0, 99))
def test_a_new_image_moves_one_other_at_most(sizes, seed):
    samples, [new] = made_up(sizes, seed), made_up([1], seed + 100)
    assert len(held(samples) ^ held([*samples, new]) - {new}) <= 1


def test_large_classes_keep_every_side_as_they_double():
    samples = made_up([1000] * 3)
    assert held(samples) == held(samples + made_up([1000] * 3, seed=1)) & set(samples)


@pytest.mark.parametrize("sizes", [[15_000] * 2, [4] * 4000])
def test_about_2000_at_most(sizes):
    assert 1800 < len(held(made_up(sizes))) <= 2100


@given(SIZES, st.integers(2, 40), st.integers(0, 99))
def test_no_group_is_divided_every_class_trains_and_nothing_learnt_is_held(sizes, groups, seed):
    samples = made_up(sizes, seed, groups)
    learnt = set(samples[: seed % 3])
    val = held(samples, learnt=learnt)
    train = set(samples) - val
    assert learnt <= train
    assert not {s.group for s in val} & {s.group for s in train}
    assert len({s.label for s in train}) == len(sizes)


def test_patients_keep_their_side_as_they_get_more_photos():
    def patients(photos):
        samples = made_up([40 * photos] * 2, seed=photos)
        return {
            s.group
            for s in held([replace(s, group=f"{n // photos}") for n, s in enumerate(samples)])
        }

    assert patients(3) == patients(5)
    assert 6 <= len(patients(3)) <= 10


def test_what_an_ancestor_watched_is_held_out_again():
    samples = made_up([30, 30])
    watched = set(samples[:3] + samples[-3:])
    assert watched <= held(samples, watched=watched)
