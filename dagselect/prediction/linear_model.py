"""Loading of linear prediction models, and the interface of their fitted results."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from dagselect.data.sample_summary import FittedResult
from dagselect.data.sampling_design import SamplingDesign
from dagselect.data.sources import Data, get_column_names, load_prediction_frame
from dagselect.design.design_matrix import OUTCOME, DesignMatrix
from dagselect.design.encoding import TermEncoder
from dagselect.design.terms import (
    check_outcome_excluded,
    load_dataset,
    resolve_terms,
    resolve_variable,
)
from dagselect.errors import OptionError
from dagselect.formula.parser import parse_formula
from dagselect.formula.terms import Formula, Term
from dagselect.numerics.least_squares import select_independent_columns
from dagselect.utils.names import Names

NOT_CAUSAL_NOTE = "A model that is chosen to predict need not give causal effects."


def load_design(
    data: Data,
    outcome: str | Term,
    terms: Sequence[str | Term],
    *,
    grouping_columns: Names | None = None,
    categorical: Names | None = None,
    weights: str | None = None,
    cluster: Names | None = None,
    hierarchical: bool = True,
    class_outcome: bool = False,
    transformed_outcomes: Sequence[Term] = (),
) -> DesignMatrix:
    """Build a design matrix that does not depend on the order of `terms` or of their levels.

    `transformed_outcomes` get columns as `terms` do, but may depend on the outcome.
    """
    dataset = load_dataset(
        data,
        [outcome, *terms, *transformed_outcomes],
        grouping_columns=grouping_columns,
        categorical=categorical,
        sampling_design=SamplingDesign.from_options(weights=weights, cluster=cluster),
    )
    outcome_term = resolve_terms(dataset, outcome)[resolve_variable(dataset, outcome)]
    check_outcome_excluded(outcome_term, resolve_terms(dataset, terms))
    return DesignMatrix.from_dataset(
        dataset,
        outcome,
        [*terms, *transformed_outcomes],
        hierarchical=hierarchical,
        sort_terms=True,
        class_outcome=class_outcome,
    )


def parse_linear_formula(text: str, frame: pd.DataFrame) -> Formula:
    """Parse a least-squares formula, converting its fixed effects to categorical terms."""
    formula = parse_formula(text, get_column_names(frame))
    if formula.instruments or not formula.intercept:
        raise OptionError(
            f"{text!r} cannot be used: a prediction model has an intercept and no instruments."
        )
    return formula.with_dummies()


def get_identified_indices(design: DesignMatrix, terms: Iterable[str]) -> list[int]:
    """Return independent columns that span `terms`, omitting reference levels where possible."""
    moments = design.check_outcome_varies()
    return select_independent_columns(moments, design.get_indices(terms), design.reference_mask)


@dataclass(frozen=True, eq=False)
class LinearModelSpec:
    """The parts of a design matrix that a result retains. It holds no rows."""

    encoder: TermEncoder
    outcome: Term
    columns: Sequence[str]
    term_columns: dict[str, list[int]]
    categorical: tuple[str, ...]
    weights: str | None

    @classmethod
    def from_design(cls, design: DesignMatrix) -> Self:
        dataset = design.dataset
        (outcome,) = resolve_terms(dataset, design.outcome).values()
        categorical = [
            name for name in design.terms if name in dataset.levels and name not in dataset.numeric
        ]
        return cls(
            encoder=design.encoder,
            outcome=outcome,
            columns=design.columns,
            term_columns=design.term_columns,
            categorical=tuple(categorical),
            weights=dataset.sampling_design.weights,
        )

    def get_indices(self, terms: Iterable[str]) -> list[int]:
        return [index for term in terms for index in self.term_columns[term]]


class LinearModelResult(FittedResult):
    """A fitted linear model whose terms were selected from candidate predictors."""

    spec: LinearModelSpec
    selected: tuple[str, ...]

    @property
    @abstractmethod
    def _coefficient_vector(self) -> np.ndarray:
        """One slope per design column, with the intercept at index `OUTCOME`."""

    @property
    @abstractmethod
    def _reported_indices(self) -> Sequence[int]:
        """The design columns that `coefficients` lists."""

    @property
    def predictors(self) -> tuple[str, ...]:
        """All candidate terms, named as in `selected`."""
        return tuple(self.spec.encoder.terms)

    @property
    def coefficients(self) -> pd.Series:
        """The intercept and slopes, in the units of the data."""
        names = ["intercept", *(self.spec.columns[index] for index in self._reported_indices)]
        return pd.Series(self._coefficient_vector[[OUTCOME, *self._reported_indices]], names)

    def predict(self, data: Data) -> np.ndarray:
        """Predict the outcome for new rows.

        Parameters
        ----------
        data : DataFrame, mapping or path
            Rows with the columns of the selected terms.

        Returns
        -------
        ndarray
            One prediction per row; NaN where a selected predictor is missing.

        Examples
        --------
        >>> from dagselect.prediction import best_subset
        >>> data = {"y": [1.0, 3.1, 4.9, 7.0], "x": [0, 1, 2, 3]}
        >>> best_subset(data, outcome="y", predictors="x").predict({"x": [10]}).round(1)
        array([20.8])
        """
        encoder, coefficients = self.spec.encoder, self._coefficient_vector
        frame = load_prediction_frame(data, encoder.get_source_columns(self.selected))
        return coefficients[OUTCOME] + encoder.predict(frame, coefficients[1:], self.selected)
