"""The reader for linearmodels results.

The package has no public accessor for absorbed columns, or for the covariance type and clusters of
a panel model, so those are read from private attributes.
"""

import math
from dataclasses import replace
from typing import Any

lazy import pandas as pd

from dagselect.errors import OptionError
from dagselect.formula.terms import Term
from dagselect.specification.readers.matching import (
    attach_weights,
    find_cluster_columns,
    read_model_terms,
    translate_covariance,
)
from dagselect.specification.specification import FittedModelSummary, Specification

_EFFECT_KEYWORDS = ("EntityEffects", "TimeEffects", "FixedEffects")
_UNNAMED_EFFECT = "(unnamed)"


def read_linearmodels(result: Any, data: pd.DataFrame | None) -> Specification:
    """Read a result. `data` is searched for the columns behind its weights and clusters."""
    model = result.model
    if not hasattr(model, "dependent"):
        raise OptionError("A system of equations is not one model. Audit each equation's formula.")
    is_panel = hasattr(model.dependent, "dataframe")
    outcome, exog, weights = (
        block.dataframe if is_panel else block.pandas
        for block in (model.dependent, model.exog, model.weights)
    )
    frames = [] if data is None else [data]
    if is_panel:
        covariance_type, is_debiased = result._cov_type, result._debiased
        groups = getattr(result._deferred_cov.__self__, "_clusters", None)
        if data is not None and set(exog.index.names) <= set(data.columns):
            frames = [exog.index.to_frame(), data.set_index(list(exog.index.names), drop=False)]
    else:
        covariance_type, is_debiased = result.cov_type, result.debiased
        groups = result.cov_config.get("clusters")
    clusters = find_cluster_columns(groups, exog.index, frames)
    specification = replace(
        _read_terms(model, str(outcome.columns[0]), exog),
        options=translate_covariance(str(covariance_type), clusters),
        fit_summary=FittedModelSummary(
            method=type(model).__name__,
            row_count=int(result.nobs),
            coefficients=result.params.to_dict(),
            standard_errors=result.std_errors.to_dict(),
            df=float(result.df_resid) if is_debiased else math.inf,
            covariance_type=str(covariance_type),
        ),
    )
    if getattr(model, "_interaction_list", None):
        specification = specification.with_unresolved(
            "It absorbs interactions, whose variables have no names."
        )
    return attach_weights(specification, weights.iloc[:, 0], exog.index, frames)


def _read_terms(model: Any, outcome: str, exog: pd.DataFrame) -> Specification:
    endogenous = _get_column_names(getattr(model, "endog", None))
    exogenous = [str(name) for name in exog if exog[name].nunique() > 1]
    specification = read_model_terms(
        getattr(model, "formula", None) or None, outcome, exogenous + endogenous, "linearmodels"
    )
    keywords = set(map(Term.from_column, _EFFECT_KEYWORDS))
    effect_names = _get_effect_names(model, exog.index)
    instruments = _get_column_names(model.instruments) if endogenous else []
    formula = replace(
        specification.formula,
        terms=tuple(term for term in specification.formula.terms if term not in keywords),
        intercept=bool(model.has_constant or effect_names),
        fixed_effects=tuple(map(Term.from_column, effect_names)),
        instruments=tuple(map(Term.from_column, instruments)),
        endogenous=specification.formula.endogenous or tuple(map(Term.from_column, endogenous)),
    )
    return replace(specification, formula=formula)


def _get_effect_names(model: Any, index: pd.Index) -> list[str]:
    """Return the names of the columns whose fixed effects the model absorbs."""
    flags = getattr(model, "entity_effects", False), getattr(model, "time_effects", False)
    names = [name for name, is_absorbed in zip(index.names, flags, strict=False) if is_absorbed]
    if getattr(model, "other_effects", False):
        names += model._other_effect_cats.vars
    absorbed = getattr(model, "_absorb", None)
    if absorbed is not None:
        names += list(absorbed.columns) if isinstance(absorbed, pd.DataFrame) else [None]
    return [str(name or _UNNAMED_EFFECT) for name in names]


def _get_column_names(block: object) -> list[str]:
    return [str(name) for name in getattr(block, "cols", ())]
