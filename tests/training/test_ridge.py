import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from timm_sattn.training.ridge import LandmarkRidge, ridge_path


def problem(seed, images, width):
    chance = np.random.default_rng(seed)
    x, y = chance.normal(size=(images, width)), np.eye(3)[chance.integers(3, size=images)]
    return x - x.mean(0), y, chance.uniform(0.3, 3, images)


@given(st.integers(0, 99), st.integers(6, 20), st.sampled_from([3, 60]), st.integers(1, 3))
def test_left_out_answers_are_those_of_really_refitting(seed, images, width, size):
    """Also with more features than images, where centring on all of them could leak."""
    x, y, weights = problem(seed, images, width)
    groups = np.random.default_rng(seed).permutation(images) // size
    path = ridge_path(*map(torch.tensor, (x @ x.T, y, weights, groups)), [0.01, 5])
    for strength, (duals, intercept, answers) in zip([0.01, 5], path, strict=True):
        whole = Ridge(strength).fit(x, y, weights)
        assert np.allclose(x.T @ duals.numpy(), whole.coef_.T, atol=1e-6)
        assert np.allclose(intercept, whole.intercept_, atol=1e-6)
        for group in set(groups):
            rest = groups != group
            refitted = Ridge(strength).fit(x[rest], y[rest], weights[rest])
            assert np.allclose(answers[~rest], refitted.predict(x[~rest]), atol=1e-5)


def test_streaming_is_the_whole_regression_when_the_landmarks_span_the_features():
    x, y, weights = problem(0, 200, 10)
    ridge = LandmarkRidge(torch.tensor(x[:30] @ x[:30].T), 3)
    for rows in np.array_split(np.arange(200), 7):
        ridge.add(*map(torch.tensor, (x[rows] @ x[:30].T, y[rows], weights[rows])))
    duals, intercept = ridge.solve(2)
    ours = x @ x[:30].T @ duals.numpy() + intercept.numpy()
    assert np.allclose(ours, Ridge(2).fit(x, y, weights).predict(x), atol=1e-4)
