import numpy as np

from dagselect.effects.double_ml.learners.stepwise import select_forward


def test_forward_selection_returns_least_squares_on_the_true_support():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 8)) + rng.normal(size=(300, 1))
    values = np.column_stack([x, x[:, 0], x[:, :3] @ [2, -1, 0.7] + rng.normal(size=300)])
    correlations = np.corrcoef(values.T)
    gram, target = correlations[:-1, :-1].copy(), correlations[-1, :-1].copy()
    sparse, full = select_forward(gram, target, 300, np.array([16.0, 0.0]))
    for coefs, size in ((sparse, 3), (full, 8)):
        expected = np.linalg.solve(gram[:size, :size], target[:size])
        np.testing.assert_allclose(coefs, np.pad(expected, (0, 9 - size)), atol=1e-10)
