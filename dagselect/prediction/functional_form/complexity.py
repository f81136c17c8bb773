"""Training and validation error as a function of model complexity."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
lazy from sklearn.base import BaseEstimator, clone
lazy from sklearn.neighbors import KNeighborsRegressor
lazy from sklearn.tree import DecisionTreeRegressor

from dagselect.data.sample_summary import FittedResult, SampleSummary
from dagselect.data.sources import Data, load_frame
from dagselect.design.splitters import FoldsOption
from dagselect.errors import DataError, OptionError
from dagselect.prediction.functional_form.form_comparison import MAX_DEGREE, FormulaVariants
from dagselect.prediction.model_comparison.metrics import (
    compute_regression_metrics,
    compute_standard_error,
)
from dagselect.prediction.model_comparison.out_of_fold import (
    UNDERDETERMINED_NOTE,
    predict_out_of_fold,
)
from dagselect.prediction.model_comparison.task import CandidateModel, PredictionTask
from dagselect.prediction.plots import plot_error_curves
from dagselect.prediction.subset_selection.search_space import MIN_RSS
from dagselect.rendering.blocks import Block, Heading, Paragraph, Severity, Table
from dagselect.rendering.palette import RED
from dagselect.utils.formatting import format_number
from dagselect.utils.names import Names, check_known_names
from dagselect.utils.validation import DEFAULT_SEED, check_choice, check_integer
lazy from dagselect.prediction.model_comparison.builtin_models import ModelFactory
lazy from dagselect.rendering.plots import Plot, create_figure, escape_label

MAX_TICKS = 16
_DEFAULT_GRIDS: dict[str, tuple[str, Sequence[int]]] = {
    "polynomial": ("degree", range(1, 9)),
    "spline": ("df", range(1, 13)),
    "tree": ("depth", range(1, 13)),
    "knn": ("neighbours", (21, 13, 8, 5, 3, 2, 1)),
}


@dataclass(frozen=True, repr=False, eq=False)
class ComplexityCurve(FittedResult):
    """Training and validation error at each value of a complexity parameter.

    Attributes
    ----------
    curve : DataFrame
        The training error `mse`, the validation error `cv` and its standard error `cv_se`.
    best : scalar
        The value with the lowest validation error.

    Examples
    --------
    >>> x = np.linspace(-1, 1, 60)
    >>> result = complexity_curve({"x": x, "y": np.sin(9 * x)}, outcome="y", predictors="x")
    >>> result.curve["mse"].round(9).is_monotonic_decreasing
    True
    """

    outcome: str
    curve: pd.DataFrame
    validation: str
    rows: SampleSummary

    @property
    def best(self) -> Hashable:
        """The value with the lowest validation error."""
        return self.curve.index.tolist()[self._best_index]

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the errors.

        Returns
        -------
        DataFrame
            A copy of `curve`.
        """
        return self.curve.copy()

    def plot(self) -> Plot:
        """Plot the training and validation errors.

        Returns
        -------
        Plot
            A matplotlib figure.
        """
        plot, axes = create_figure()
        x = np.arange(len(self.curve))
        plot_error_curves(axes, x, *self.curve.to_numpy().T)
        axes.axvline(self._best_index, color=RED, linestyle="--", linewidth=1)
        ticks = x[:: len(x) // MAX_TICKS + 1]
        axes.set_xticks(ticks, [escape_label(self._value_labels[tick]) for tick in ticks])
        axes.set_xlabel(escape_label(str(self.curve.index.name)))
        return plot

    def to_blocks(self) -> list[Block]:
        parameter, best_index = str(self.curve.index.name), self._best_index
        cells = [
            [label, *(format_number(value, digits=4) for value in row)]
            for label, row in zip(self._value_labels, self.curve.to_numpy(), strict=True)
        ]
        severities: list[Severity] = ["plain"] * len(cells)
        severities[best_index] = "good"
        notes = ["The training error is the mean over the folds' fits, each on its own rows."]
        if self.curve["cv"].hasnans:
            notes.append(UNDERDETERMINED_NOTE)
        best = f"{parameter} {self._value_labels[best_index]}"
        return [
            Heading(f"Errors for {self.outcome}, by {self.validation}"),
            Table([parameter, "Training MSE", "Validation MSE", "se"], cells, "rrrr", severities),
            Paragraph(f"The lowest validation error is at {best}."),
            Paragraph(" ".join([*notes, str(self.rows)]), "note"),
        ]

    @property
    def _best_index(self) -> int:
        return int(self.curve["cv"].argmin())

    @property
    def _value_labels(self) -> list[str]:
        values = self.curve.index
        return [f"{value:.3g}" if isinstance(value, float) else str(value) for value in values]


def complexity_curve(
    data: Data,
    *,
    outcome: str,
    predictors: Names,
    model: str | BaseEstimator = "polynomial",
    parameter: str | None = None,
    values: Iterable[Hashable] | None = None,
    folds: FoldsOption = None,
    categorical: Names | None = None,
    seed: int = DEFAULT_SEED,
    n_jobs: int | None = None,
    progress: bool = True,
) -> ComplexityCurve:
    """Compute the training and validation error at each value of a complexity parameter.

    Parameters
    ----------
    data : DataFrame, mapping or path
        The data. Rows with a missing value in a column that is used are dropped.
    outcome : str
        The outcome column, or an expression such as ``"log(wage)"``.
    predictors : str or list of str
        Columns or formula terms. An interaction implies its main effects.
    model : {"polynomial", "spline", "tree", "knn"} or regressor, default "polynomial"
        A built-in model, which varies its degree, columns, depth or neighbours, or a scikit-learn
        regressor.
    parameter : str, optional
        The parameter of a scikit-learn regressor to vary.
    values : iterable, optional
        The values of the parameter. A built-in model has a default grid.
    folds : int, str, array-like or Splitter, optional
        The validation splits. The default is 10 random folds.
    categorical : str or list of str, optional
        Numeric columns to treat as categorical.
    seed : int, default 0
        Seed of the random splits, and of estimators that have no `random_state`.
    n_jobs : int, optional
        Number of folds to fit in parallel; -1 uses every core.
    progress : bool, default True
        Show a progress bar if the computation is slow.

    Returns
    -------
    ComplexityCurve
        Both errors at each value.

    Examples
    --------
    >>> x = np.linspace(-2, 2, 80)
    >>> data = {"x": x, "y": x**3 + np.sin(np.arange(80) ** 2)}
    >>> complexity_curve(data, outcome="y", predictors="x", values=[1, 2, 3]).best
    3
    """
    frame = load_frame(data)
    if isinstance(model, str):
        model = check_choice("model", model, _DEFAULT_GRIDS)
        parameter, default_values = _DEFAULT_GRIDS[model]
        values = default_values if values is None else values
    grid: list = [] if values is None else list(values)
    if not grid or parameter is None:
        raise OptionError("Name the estimator's parameter= to vary, and give its values=.")
    if isinstance(model, str):
        models = _create_builtin_models(model, grid, frame, outcome, predictors, categorical)
    else:
        known = model.get_params()
        check_known_names([parameter], known, kind="parameter", location="this estimator")
        models = [clone(model).set_params(**{parameter: value}) for value in grid]
    task = PredictionTask.from_models(
        frame,
        models,
        outcome=outcome,
        predictors=predictors,
        classify=False,
        folds=folds,
        categorical=categorical,
        seed=seed,
        n_jobs=n_jobs,
        progress=progress,
    )
    rows = [
        _compute_errors(task, f"{parameter}={value}", candidate)
        for value, candidate in zip(grid, models, strict=True)
    ]
    index = pd.Index(grid, name=parameter, tupleize_cols=False)
    curve = pd.DataFrame(rows, index, ["mse", "cv", "cv_se"])
    if curve["cv"].isna().all():
        raise DataError(UNDERDETERMINED_NOTE)
    design = task.design
    return ComplexityCurve(design.outcome, curve, task.folds.description, design.dataset.summary)


def _create_builtin_models(
    name: str,
    grid: Sequence[int],
    frame: pd.DataFrame,
    outcome: str,
    predictors: Names,
    categorical: Names | None,
) -> list[CandidateModel]:
    minimum, maximum = (0, MAX_DEGREE) if name == "polynomial" else (1, None)
    for value in grid:
        check_integer("values", value, minimum, maximum)
    if name in ("polynomial", "spline"):
        variants = FormulaVariants.from_frame(frame, outcome, predictors, categorical)
        build = variants.build_polynomial if name == "polynomial" else variants.build_spline
        return [build(value) for value in grid]
    add_scaling = ModelFactory(is_classification=False, seed=0).add_scaling
    if name == "tree":
        return [add_scaling(DecisionTreeRegressor(max_depth=n, random_state=0)) for n in grid]
    return [add_scaling(KNeighborsRegressor(n_neighbors=count)) for count in grid]


def _compute_errors(
    task: PredictionTask, name: str, model: CandidateModel
) -> tuple[float, float, float]:
    """Return the training error, the validation error and its standard error."""
    predicted = predict_out_of_fold(task, name, model, score_training=True)
    mse = compute_regression_metrics(task.y[task.test_indices], predicted.values)["mse"]
    is_perfect_fit = predicted.training_mse < MIN_RSS * task.y.var()
    training_mse = 0.0 if is_perfect_fit else predicted.training_mse
    return training_mse, mse.value, compute_standard_error(mse.influence, task.test_cluster_codes)
