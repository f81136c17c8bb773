"""A formula gives the same results on Dask as on pandas, one partition at a time."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dagselect as ds
from dagselect.formula.values import ExpressionValues

pytestmark = pytest.mark.slow

GRAPH = "{z region} -> {x y}; x -> m -> y"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    # Sorted, so that no partition sees every level, and z**2 is monotone in all but one.
    region, z = np.sort(rng.choice(list("ensw"), 300)), np.sort(rng.normal(size=300))
    x, m, y = rng.normal(size=(3, 300))
    frame = pd.DataFrame(dict(region=region, z=z, x=x + z, m=m + x, y=y + m + x * z + 2))
    frame.loc[::40, "m"] = np.nan
    return frame.assign(firm=rng.integers(0, 9, 300), d=1 * (x > 0), w=rng.uniform(1, 2, 300))


@pytest.fixture(autouse=True)
def synchronous_scheduler():
    with dask.config.set(scheduler="sync"):
        yield


def create_studies(data, graph=GRAPH, treatment="x", **options):
    frames = data, dd.from_pandas(data, npartitions=3)
    return [ds.Study(graph, frame, treatment=treatment, outcome="y", **options) for frame in frames]


@pytest.mark.parametrize(
    "model",
    [
        "y ~ x*z + x:region + I(x**2) + m",
        "y ~ x + scale(z) + I(center(z)**2) + I(region == 'w') | region^firm",
        "y ~ x + I(z**2) + region",
        "log(y) ~ x + z + region",
        "y ~ x + z + I(region == 'e') + I(region == 'n') + I(region == 's')",
        'reg y x z m if region == "w" [aw=w], cluster(firm)',
    ],
)
def test_audit_matches_pandas(model, data, monkeypatch):
    local, distributed = create_studies(data)
    local, sizes, initialize = local.audit(model), [], ExpressionValues.__init__

    def record_size(values, *arguments, **keywords):
        initialize(values, *arguments, **keywords)
        sizes.append(len(values))

    monkeypatch.setattr(ExpressionValues, "__init__", record_size)
    distributed = distributed.audit(model)
    assert repr(distributed) == repr(local) and max(sizes) == 100
    assert (distributed.before.coef, distributed.before.se) == pytest.approx(
        (local.before.coef, local.before.se), rel=1e-8
    )


@pytest.mark.parametrize("treatment", ["d", "region"])
def test_average_effect_of_level_matches_pandas(treatment, data):
    studies = create_studies(data, f"z -> {{{treatment} y}}; {treatment} -> y", treatment)
    local, distributed = (
        study.audit(f"y ~ C({treatment})*z").before.to_frame() for study in studies
    )
    pd.testing.assert_frame_equal(distributed, local, rtol=1e-8, atol=0)


def test_comparison_with_missing_values_matches_pandas(data):
    specs = ["y ~ x*z + region", "y ~ x + m + log(z + 1) | firm", ["z", "region"]]
    local, distributed = (study.compare(specs, folds=2) for study in create_studies(data))
    pd.testing.assert_frame_equal(distributed.to_frame(), local.to_frame(), rtol=1e-8, atol=0)
    assert distributed.rows == local.rows


def test_categorical_term_absorbs_same_nodes_as_pandas(data):
    data = data.assign(m=data.region.map(ord))
    assert [study.audit("y ~ x + z + region").valid for study in create_studies(data)] == [
        False,
        False,
    ]


def test_spline_matches_pandas(data):
    studies = create_studies(data)
    local, distributed = (study.audit("y ~ x + bs(z, df=4) + region").before for study in studies)
    assert (distributed.coef, distributed.se) == pytest.approx((local.coef, local.se), rel=1e-8)


def test_comparison_with_absent_level_raises(data):
    with pytest.raises(ds.DataError, match="never"):
        create_studies(data)[1].compare(["y ~ x + I(region == 'q')"])
