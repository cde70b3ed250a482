import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from timm_sattn.reporting.significance import Difference, holm, paired_difference


@given(st.integers(0, 40), st.integers(1, 40), st.integers(1, 40))
def test_one_seed_is_mcnemars_exact_test(wins, losses, ties):
    model = np.repeat([True, False, True], [wins, losses, ties])[None]
    baseline = np.repeat([False, True, True], [wins, losses, ties])[None]
    ours = paired_difference(model, baseline)
    assert ours.p == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)
    assert ours.points == pytest.approx(100 * (wins - losses) / (wins + losses + ties))


def test_seeds_that_agree_leave_the_paired_t_test():
    model, baseline = np.random.default_rng(0).random((2, 1, 300)) < [[[0.8]], [[0.7]]]
    expected = stats.ttest_rel(model[0].astype(float), baseline[0].astype(float))
    ours = paired_difference(model.repeat(3, 0), baseline.repeat(3, 0))
    assert ours.p == pytest.approx(expected.pvalue)
    assert ours.points + ours.margin == pytest.approx(100 * expected.confidence_interval().high)


@pytest.mark.parametrize(("gain", "low", "high"), [(0, 0, 0.06), (0.8, 0.9, 1)])
def test_lucky_seeds_rarely_pass_and_a_real_gain_does(gain, low, high):
    chance = np.random.default_rng(0)

    def runs(ease):
        return chance.logistic(size=(3, 2000)) < ease + chance.normal(0, 0.12, (3, 1))

    eases = chance.normal(1, 1.5, (300, 2000))
    assert (
        low <= np.mean([paired_difference(runs(e + gain), runs(e)).p < 0.05 for e in eases]) <= high
    )


def test_equal_models_do_not_differ():
    right = np.array([[True, False, True]] * 2)
    assert paired_difference(right, right) == Difference(0, 0, 1)


def test_holm():
    adjusted = holm([Difference(0, 0, p) for p in (0.04, 0.01, 0.03)])
    assert [one.p for one in adjusted] == pytest.approx([0.06, 0.03, 0.06])


@pytest.mark.parametrize("seeds", [1, 3])
def test_more_photos_of_the_same_groups_are_no_more_evidence(seeds):
    model, baseline = np.random.default_rng(0).random((2, seeds, 30)) < [[[0.8]], [[0.6]]]
    grouped = paired_difference(model.repeat(9, 1), baseline.repeat(9, 1), np.arange(30).repeat(9))
    assert vars(grouped) == pytest.approx(vars(paired_difference(model, baseline)))


def test_uneven_groups_get_the_exact_permutation_test():
    chance = np.random.default_rng(1)
    (model, baseline), groups = (
        chance.random((2, 1, 60)) < [[[0.8]], [[0.5]]],
        chance.integers(0, 10, 60),
    )
    sums = np.bincount(groups, model[0].astype(int) - baseline[0])
    expected = stats.permutation_test([sums], np.sum, permutation_type="samples").pvalue
    assert paired_difference(model, baseline, groups).p == pytest.approx(expected)
