import numpy as np
import pytest
import statsmodels.api as sm
from statsmodels.stats.sandwich_covariance import cov_cluster_2groups

from dagselect.errors import DataError, OptionError
from dagselect.numerics.chunks import Chunk
from dagselect.numerics.covariance import Covariance, InterceptCount, resolve_covariance_type

RNG = np.random.default_rng(0)
X = sm.add_constant(RNG.normal(size=(120, 2)))
CLUSTERS = RNG.integers(0, 12, 120), RNG.integers(0, 12, 120)
FIT = sm.OLS(X[:, 1] + RNG.normal(size=120) * X[:, 2] + CLUSTERS[0] - CLUSTERS[1], X).fit()
BREAD = np.linalg.inv(X.T @ X)


def sum_scores(cov_type, clusters=()):
    scores, leverage = X * FIT.resid[:, None], FIT.get_influence().hat_matrix_diag
    first, second = (
        Covariance.from_scores(
            Chunk(X[span], span, clusters=tuple(codes[span] for codes in clusters)),
            scores[span],
            cov_type,
            leverage[span],
        )
        for span in (slice(0, 7), slice(7, 120))
    )
    return first + second


@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC2", "HC3"])
def test_heteroskedasticity_robust_matrix_equals_statsmodels(cov_type):
    covariance = sum_scores(cov_type)
    actual = covariance.compute_matrix(BREAD) * covariance.compute_df_correction(2)
    assert actual == pytest.approx(getattr(FIT, f"cov_{cov_type}"))
    assert (covariance.cluster_count, covariance.get_df(117)) == (None, 117)


def test_clustered_matrix_equals_statsmodels_and_ignores_leverage():
    covariance = sum_scores("HC3", CLUSTERS[:1])
    actual = covariance.compute_matrix(BREAD) * covariance.compute_df_correction(2)
    assert actual == pytest.approx(cov_cluster_2groups(FIT, *CLUSTERS)[1])
    assert covariance.get_df(117) == 11


def test_two_way_matrix_uses_smallest_cluster_count_in_every_term():
    covariance = sum_scores("HC1", CLUSTERS)
    expected = cov_cluster_2groups(FIT, *CLUSTERS, use_correction=False)[0] * 12 / 11
    assert covariance.compute_matrix(BREAD) == pytest.approx(expected)


def test_negative_two_way_variance_falls_back_to_sum_of_one_way_terms():
    clusters = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])
    scores = np.array([[3.0, 1.0], [-2.0, 1.0], [-2.0, -1.0], [1.0, -1.0]])
    covariance = Covariance.from_scores(Chunk(scores, slice(0, 4), clusters=clusters), scores)
    assert covariance.compute_variances() == pytest.approx([2 * (2 + 2), 2 * (8 + 0 - 4)])
    assert covariance.compute_matrix().diagonal() == pytest.approx([2 * (2 + 2), 2 * (8 + 0)])


def test_corrections_omit_fixed_effects_nested_in_clusters():
    intercepts = InterceptCount(rank=12, rank_if_clustered=1)
    assert sum_scores("HC1").compute_df_correction(2, intercepts) == 120 / 106
    assert sum_scores("HC1", CLUSTERS).compute_df_correction(2, intercepts) == 119 / 117
    assert sum_scores("HC1").compute_absorption_correction(intercepts) == 119 / 108
    assert sum_scores("HC2").compute_absorption_correction(intercepts) == 1


def test_single_cluster_raises():
    with pytest.raises(DataError, match="one cluster"):
        sum_scores("HC1", (np.zeros(120, int),)).compute_matrix()


def test_covariance_type_defaults_depend_on_clusters():
    assert resolve_covariance_type(None, 0, "classical") == "classical"
    assert resolve_covariance_type(None, 2, "classical") == "HC1"
    with pytest.raises(OptionError, match="not classical"):
        resolve_covariance_type("classical", 1)
