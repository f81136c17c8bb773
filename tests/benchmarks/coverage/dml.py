"""`python -m tests.benchmarks.coverage.dml`: DML's default and lasso, beside DoubleML's rule."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

import dagselect as ds
from dagselect.design.folds import assign_folds
from dagselect.numerics.coordinate_descent import solve_descent_path
from dagselect.numerics.moments import Moments
from tests.benchmarks.coverage.designs import (
    SimulationDesign,
    compute_smooth_signal,
    create_sparse_signal,
    get_design,
)
from tests.benchmarks.coverage.runner import print_coverage_table


@dataclass(frozen=True)
class GridDesign(SimulationDesign):
    """Rows and columns of a grid each shift every variable, as clusters or as fixed effects.

    Fixed effects confound: one shift moves the controls, the treatment and the outcome alike.
    """

    columns: int = 4
    absorbed: bool = True

    @property
    def options(self):
        return {"absorb" if self.absorbed else "cluster": ["row", "column"]}

    def simulate(self, effect, rng):
        codes = np.divmod(np.arange(self.n), self.columns)
        column_count = 1 if self.absorbed else self.p + 2
        shifts = (
            sum(rng.normal(size=(levels.max() + 1, column_count))[levels] for levels in codes) / 2
        )
        noise = rng.normal(size=(self.n, self.p + 2)) / np.sqrt(2) + shifts
        x, (v, u) = noise[:, :-2], noise[:, -2:].T
        d = self.compute_signal(x) + v
        values = np.column_stack([effect * d + self.compute_signal(x) + u, d, *codes, x])
        return pd.DataFrame(values, columns=["y", "d", "row", "column", *self.controls])


DESIGNS = [
    get_design("sparse", 1000),
    get_design("decay", 1000),
    get_design("curved", 1000),
    replace(get_design("binary", 1000), name="binary, ATE"),
    get_design("clustered", 1000),
    GridDesign(
        "two-way clusters", 1600, 6, create_sparse_signal(3, 0.5), columns=40, absorbed=False
    ),
    GridDesign("fixed effects, curved", 1000, 6, compute_smooth_signal),
]


def create_dml_method(**learner):
    def compute_interval(design, data):
        spec = dict(outcome="y", treatment="d", controls=design.controls, progress=False)
        model = "ate" if design.binary else "plr"
        return ds.dml(data, **spec, **design.options, **learner, model=model).ci

    return compute_interval


def fit_lasso_cv(values, target):
    """The intercept and slopes of scikit-learn's `LassoCV()` on all but the first two columns."""
    folds = [Moments.from_array(part) for part in np.array_split(values, 5)]
    total = sum(folds[1:], folds[0])
    penalties = (
        np.abs(total.cross_products[target, 2:]).max() / total.row_count * np.logspace(0, -3, 100)
    )
    l1 = np.outer(penalties, np.ones(values.shape[1] - 2))

    def fit_path(moments):
        gram, coefs = moments.cross_products / moments.row_count, np.zeros((100, values.shape[1]))
        coefs[:, 2:] = solve_descent_path(gram[2:, 2:], gram[target, 2:], l1, tolerance=1e-5)
        return moments.mean[target] - coefs @ moments.mean, coefs

    best = np.argmin(
        sum(fold.compute_rss(target, *fit_path(total - fold)) / fold.row_count for fold in folds)
    )
    return [array[best] for array in fit_path(total)]


def compute_doubleml_interval(design, data, labels=None):
    """`DoubleMLPLR(data, LassoCV(), LassoCV())` from cross-products; a test shows them equal."""
    if design.binary or design.options:
        return None
    values = data[["y", "d", *design.controls]].to_numpy()
    labels = assign_folds(design.n, 5, np.random.default_rng(0)) if labels is None else labels
    y, d = residuals = values[:, :2].T.copy()
    for fold in range(5):
        for target in (0, 1):
            intercept, coefs = fit_lasso_cv(values[labels != fold], target)
            residuals[target, labels == fold] -= intercept + values[labels == fold] @ coefs
    coef = d @ y / (d @ d)
    margin = 1.959964 * np.linalg.norm(d * (y - coef * d)) / (d @ d)
    return coef - margin, coef + margin


if __name__ == "__main__":
    lasso = create_dml_method(learner="lasso")
    print_coverage_table(
        DESIGNS,
        {
            "Default": create_dml_method(),
            "Lasso": lasso,
            "DoubleML, LassoCV": compute_doubleml_interval,
        },
    )
