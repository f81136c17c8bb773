"""Properties of every result: data-free pickles, complete warnings, and package errors."""

import io
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import dagselect as ds
from dagselect.effects.registry import METHOD_NAMES
from dagselect.rendering.blocks import Paragraph

UNIT_COUNT, PERIOD_COUNT = 23, 11
ROW_COUNT = UNIT_COUNT * PERIOD_COUNT
GRAPH = "a -> {x y}; b -> y; z -> x -> m -> y -> c"
PREDICTION = {"outcome": "y", "predictors": ["a", "b", "x"]}


def simulate_data():
    rng = np.random.default_rng(0)
    a, b, z, *noise = rng.normal(size=(8, ROW_COUNT))
    x = a + z + noise[0]
    m = x + noise[1]
    y = m + a + b + noise[2]
    unit, period = np.divmod(np.arange(ROW_COUNT), PERIOD_COUNT)
    columns = dict(a=a, b=b, z=z, x=x, m=m, y=y, c=y + noise[3], unit=unit, period=period)
    return pd.DataFrame(columns).assign(
        arm=(a + 2 * noise[4] > 0).astype(int),
        post=(period > unit + 2).astype(int),
        count=rng.poisson(3, ROW_COUNT),
        secret_id=[f"secret{index}" for index in range(ROW_COUNT)],
    )


DATA = simulate_data()
STUDY = ds.Study(GRAPH, DATA, treatment="x", outcome="y")
BINARY = ds.Study("a -> {arm y}; arm -> y", DATA, treatment="arm", outcome="y")
PANEL = ds.Study(
    "a -> {post count}; post -> count",
    DATA,
    treatment="post",
    outcome="count",
    unit="unit",
    time="period",
)
UNIDENTIFIED = STUDY.with_graph(STUDY.dag.set_role("a", "latent"))
STUDIES_BY_METHOD = {"aipw": BINARY, "ipw": BINARY, "did": PANEL, "poisson": PANEL}
PREDICTION_FUNCTIONS = (
    *("adaptive_lasso", "best_subset", "break_posterior", "breakpoints", "compare_forms"),
    *("complexity_curve", "elastic_net", "lasso", "reset_test", "ridge", "scad", "score_model"),
    *("stepwise", "sup_wald_test"),
)


def estimate_by_method(method):
    if method == "mediation":
        return STUDY.estimate_mediation("m")
    return STUDIES_BY_METHOD.get(method, STUDY).estimate(method)


def estimate_with_imputation():
    incomplete = STUDY.with_data(DATA.assign(a=DATA.a.mask(DATA.period == 0)))
    return incomplete.estimate("dml", missing="impute", imputations=2, learner="linear")


RESULTS = {
    **{method: lambda method=method: estimate_by_method(method) for method in METHOD_NAMES},
    **{
        name: lambda name=name: getattr(ds, name)(DATA, **PREDICTION)
        for name in PREDICTION_FUNCTIONS
    },
    "imputed": estimate_with_imputation,
    "few clusters": lambda: STUDY.estimate("ols", cluster="period"),
    "weak instrument": lambda: ds.estimate_effect(DATA, outcome="y", treatment="x", instrument="b"),
    "sensitivity": lambda: UNIDENTIFIED.estimate("ols", best_available=True).sensitivity("b"),
    "best available": lambda: UNIDENTIFIED.estimate("ols", best_available=True),
    "dose response": lambda: STUDY.estimate("ols").estimate_dose_response(),
    "audit": lambda: STUDY.audit("y ~ x + c | unit"),
    "panel audit": lambda: PANEL.audit("count ~ post | unit + period"),
    "fitted audit": lambda: STUDY.audit(smf.ols("y ~ x + a", DATA).fit()),
    "audit collection": lambda: STUDY.audit({"first": "y ~ x + c", "second": ["a"]}),
    "panel verdicts": PANEL.controls,
    "comparison": STUDY.compare,
    "unidentified comparison": UNIDENTIFIED.compare,
    "curve": STUDY.curve,
    "selection": lambda: STUDY.select(explore=0.5),
    "graph tests": STUDY.test_dag,
    "sparsity": lambda: STUDY.sparsity(repeats=3, max_sweeps=200),
    "spike_slab": lambda: ds.spike_slab(DATA, max_sweeps=200, **PREDICTION),
    "piecewise": lambda: ds.piecewise(DATA, outcome="y", variable="x"),
    "compare_models": lambda: ds.compare_models(DATA, ["y ~ x", "y ~ a"]),
}


class ShapeRecorder(pickle.Pickler):
    def __init__(self, stream):
        super().__init__(stream)
        self.dimensions = set()

    def reducer_override(self, value):
        if isinstance(value, np.ndarray | pd.DataFrame | pd.Series):
            self.dimensions.update(value.shape)
        return NotImplemented


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS)
def test_pickle_has_no_rows_and_warnings_are_complete(name):
    result = RESULTS[name]()
    content = pickle.dumps(result)
    restored = pickle.loads(content)
    assert b"secret" not in content and repr(restored) == repr(result)
    recorder = ShapeRecorder(io.BytesIO())
    recorder.dump(vars(restored))
    assert ROW_COUNT not in recorder.dimensions
    paragraphs = [block for block in result.to_blocks() if isinstance(block, Paragraph)]
    displayed = {block.text for block in paragraphs if block.severity == "warning"}
    assert displayed <= set(result.warnings)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ols", "double_selection", "dml"])
def test_exact_fit_raises_in_sensitivity_and_is_explained_in_the_report(method, tmp_path):
    data = pd.DataFrame({"x": list(range(8)) * 4, "a": [1, 0, 0, 1] * 8}).eval("y = 2 * x")
    study = ds.Study("a -> {x y}; x -> y", data, treatment="x", outcome="y")
    with pytest.raises(ds.DataError, match="fits y exactly"):
        study.estimate(method).sensitivity("a")
    assert "fits y exactly" in study.report(tmp_path / "r.md", method=method).read_text("utf-8")


def test_mismatched_brackets_raise_formula_error():
    with pytest.raises(ds.DagselectError, match="brackets do not match"):
        STUDY.audit("y ~ a + [)x ~")


@pytest.mark.slow
def test_default_estimate_runs_without_a_writable_cache_directory(tmp_path):
    # Numba then tries only NUMBA_CACHE_DIR, and no user can create a directory under a file.
    (tmp_path / "file").touch()
    environment = os.environ | {
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    script = (
        "import dagselect as ds, dagselect.numerics.kernels as kernels\n"
        "caches = [value._cache for value in vars(kernels).values() if hasattr(value, '_cache')]\n"
        "assert {type(cache).__name__ for cache in caches} == {'NullCache'}\n"
        "print(ds.examples.attendance().estimate().coef)"
    )
    command = [sys.executable, "-c", script]
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stderr
    assert float(process.stdout) == pytest.approx(ds.examples.attendance().estimate().coef)
