import pickle

import numpy as np
import pytest

from dagselect.numerics.chunks import ChunkedArray
from dagselect.numerics.least_squares import CollinearityError, solve_minimum_norm_batch
from dagselect.numerics.moments import Moments
from dagselect.numerics.regression import fit_ols


def make_values():
    """Columns 1 to 3 are a full set of dummies, and column 5 is constant."""
    rng = np.random.default_rng(0)
    dummies = np.eye(3)[rng.integers(0, 3, 60)]
    return np.column_stack([rng.normal(size=60), dummies, 1e3 * rng.normal(size=60), np.ones(60)])


def test_minimum_norm_solution_equals_pseudoinverse_on_standardized_columns():
    values = make_values()
    models = [[], [5], [1, 4], [1, 2, 3, 4, 5]]
    coefs = solve_minimum_norm_batch(Moments.from_array(values), 0, models)
    centered = values - values.mean(axis=0)
    for actual, columns in zip(coefs, models, strict=True):
        varying = [j for j in columns if j != 5]
        scale = centered[:, varying].std(axis=0)
        expected = np.zeros(6)
        expected[varying] = np.linalg.pinv(centered[:, varying] / scale) @ centered[:, 0] / scale
        assert actual == pytest.approx(expected)


def test_collinear_treatment_raises_picklable_error_with_source_columns():
    values = make_values()
    rows, moments = ChunkedArray.from_array(values), Moments.from_array(values)
    with pytest.raises(CollinearityError) as raised:
        fit_ols(rows, moments, outcome=0, treatments=[1], controls=[2, 3, 4])
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.target, error.sources) == (1, [2, 3])


def test_jackknife_covariance_equals_leave_one_cluster_out_refits():
    values, codes = make_values(), np.arange(60) % 8
    regressors = values[:, [4, 1, 2, 5]]

    def fit_slope(mask):
        return np.linalg.lstsq(regressors[mask], values[mask, 0])[0][0]

    shifts = np.array([fit_slope(codes != code) - fit_slope(codes >= 0) for code in range(8)])
    rows, moments = ChunkedArray.from_array(values, clusters=(codes,)), Moments.from_array(values)
    fit = fit_ols(rows, moments, outcome=0, treatments=[4], controls=[1, 2, 3], jackknife=True)
    assert fit.covariance[0, 0] == pytest.approx(shifts @ shifts * 7 / 8, rel=1e-7, abs=0)
