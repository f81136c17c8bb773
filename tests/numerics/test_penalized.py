import numpy as np
import pytest

from dagselect.numerics import penalized
from dagselect.numerics.moments import Moments


def test_screened_lasso_satisfies_kkt_conditions_on_all_columns(monkeypatch):
    monkeypatch.setattr(penalized, "MAX_UNSCREENED_COLUMNS", 0)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 120)) + rng.normal(size=(30, 1))
    x[:, 0] += x[:, 1:4].sum(axis=1)
    problem = penalized.StandardizedGram.from_moments(Moments.from_array(x), 0, range(1, 120))
    l1 = np.outer(np.geomspace(0.9, 0.02, 15), rng.uniform(0.5, 2, 119))
    slopes = problem.solve_lasso(l1, tolerance=1e-12)
    gradients = problem.target - slopes @ problem.gram
    assert np.count_nonzero(slopes[-1]) > 5
    assert (np.abs(gradients) <= l1 + 1e-9).all()
    assert gradients[slopes != 0] == pytest.approx((l1 * np.sign(slopes))[slopes != 0], abs=1e-9)
