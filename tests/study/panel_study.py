"""The studies that the tests of comparisons and curves share."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import dagselect as ds

PANEL = "{z region background} -> {x y}; x -> {m y c}; m -> y -> c"


def simulate_panel(n=600):
    rng = np.random.default_rng(3)
    z, b1, b2, x, m, y, c = rng.normal(size=(7, n))
    region, firm = rng.integers(0, 4, n), rng.integers(0, 40, n)
    x += z + b1 + 0.3 * region
    m += x
    y = y * (1 + np.abs(z)) + x + m + z - b2 + region + firm / 20
    columns = dict(z=z, b1=b1, b2=b2, x=x, m=m, y=y, c=c + x + y, firm=firm)
    return pd.DataFrame(columns).assign(
        region=np.array(list("nsew"))[region], w=rng.uniform(1, 4, n)
    )


def create_panel_study(data=None, **options):
    """Create a study with a categorical, a two-column node, and design columns off the graph."""
    data = simulate_panel() if data is None else data
    columns = {"background": ["b1", "b2"]}
    return ds.Study(PANEL, data, treatment="x", outcome="y", columns=columns, **options)


def fit_with_statsmodels(data, controls, *, cov="HC3", cluster=None, weights=None, absorb=None):
    terms = ["x", *(name.replace("background", "b1 + b2") for name in controls)]
    formula = "y ~ " + " + ".join(terms + ([f"C({absorb})"] if absorb else []))
    model = smf.wls(formula, data, weights=data[weights] if weights else 1.0)
    if cluster:
        return model.fit(cov_type="cluster", cov_kwds={"groups": data[cluster]}, use_t=True)
    return model.fit(cov_type=cov.replace("classical", "nonrobust"), use_t=True)


OPTIONS = [
    {},
    {"cov": "classical"},
    {"cov": "HC1", "weights": "w"},
    {"cluster": "firm", "cov": "HC1"},
    {"absorb": "firm"},
    {"absorb": "firm", "weights": "w", "cov": "HC2"},
]
