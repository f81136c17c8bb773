"""The reader for statsmodels results."""

import math
from dataclasses import replace
from typing import Any

lazy import numpy as np
lazy import pandas as pd

from dagselect.specification.readers.matching import (
    attach_weights,
    find_cluster_columns,
    read_model_terms,
    translate_covariance,
)
from dagselect.specification.specification import FittedModelSummary, Specification


def read_statsmodels(result: Any, data: pd.DataFrame | None) -> Specification:
    """Read a result. `data` is searched for the columns behind its weights and clusters."""
    model = result.model
    names = [str(name) for name in model.exog_names or ()]
    constant_index = getattr(model.data, "const_idx", None)
    specification = read_model_terms(
        getattr(model, "formula", None),
        str(model.endog_names),
        [name for index, name in enumerate(names) if index != constant_index],
        _get_dialect(model),
    )
    specification = _restrict_to_columns(specification, model, names)
    if not isinstance(model.data.orig_exog, pd.DataFrame | pd.Series):
        specification = specification.with_unresolved(
            "It was fitted on arrays, so its columns have no names."
        )
    summary = _summarize_fit(result, names)
    row_labels = getattr(model.data, "row_labels", None)
    frames = [frame for frame in (summary.frame, data) if frame is not None]
    groups = getattr(result, "cov_kwds", {}).get("groups")
    clusters = find_cluster_columns(groups, row_labels, frames)
    specification = replace(
        specification,
        formula=replace(specification.formula, intercept=bool(model.k_constant)),
        options=translate_covariance(getattr(result, "cov_type", "nonrobust"), clusters),
        fit_summary=summary,
    )
    # In a GLM, `weights` holds the working weights of the last iteration.
    attributes = ("weights",) if summary.method == "WLS" else ("freq_weights", "var_weights")
    for attribute in attributes:
        weights = getattr(model, attribute, None)
        specification = attach_weights(specification, weights, row_labels, frames)
    for reason in _list_unresolved_features(result):
        specification = specification.with_unresolved(reason)
    return specification


def _get_dialect(model: Any) -> str:
    module = type(getattr(model.data, "model_spec", None)).__module__
    return "formulaic" if module.startswith("formulaic") else "patsy"


def _restrict_to_columns(
    specification: Specification, model: Any, names: list[str]
) -> Specification:
    """Remove the formula's terms that have no column, as after `drop_cols=`."""
    design = getattr(model.data, "model_spec", None)
    if design is None or specification.unresolved:
        return specification
    if list(design.column_names) != names[: len(design.column_names)] or (
        len(design.column_names) != model.exog.shape[1]
    ):
        return specification.with_unresolved("Its columns are only part of a term of its formula.")
    labels = [":".join(map(_format_factor, term.factors)) for term in design.terms]
    fitted = read_model_terms(" + ".join(["1", *filter(None, labels)]), "", [], _get_dialect(model))
    formula = replace(specification.formula, terms=fitted.formula.terms)
    if set(formula.terms) == set(specification.formula.terms):
        return specification
    return replace(fitted, formula=formula)


def _format_factor(factor: Any) -> str:
    """Write a factor of patsy or formulaic as formula text."""
    if hasattr(factor, "code"):
        return str(factor.code)
    templates = {"lookup": "`{}`", "python": "I({})", "literal": "{}"}
    return templates[factor.eval_method.value].format(factor.expr)


def _summarize_fit(result: Any, names: list[str]) -> FittedModelSummary:
    model = result.model
    frame = getattr(model.data, "frame", None)
    covariance_type = str(getattr(result, "cov_type", "nonrobust"))
    df = math.inf
    if getattr(result, "use_t", False):
        df = float(getattr(result, "df_resid_inference", result.df_resid))
    return FittedModelSummary(
        method=type(model).__name__,
        row_count=len(model.endog),
        coefficients=dict(zip(names, np.ravel(result.params).tolist(), strict=False)),
        standard_errors=dict(zip(names, np.ravel(result.bse).tolist(), strict=False)),
        df=df,
        covariance_type="classical" if covariance_type == "nonrobust" else covariance_type,
        frame=frame if isinstance(frame, pd.DataFrame) else None,
    )


def _is_penalized(result: Any) -> bool:
    """`fit_regularized(refit=True)` returns ordinary results, with some coefficients at zero."""
    return type(result).__name__.startswith("L1") or bool(getattr(result, "regularized", False))


def _list_unresolved_features(result: Any) -> list[str]:
    model = result.model
    reasons = []
    if getattr(model, "instrument", None) is not None:
        reasons.append("It is an instrumental-variable model.")
    if hasattr(result, "constraints") or _is_penalized(result):
        reasons.append("Its coefficients are constrained or penalised.")
    if any(np.any(getattr(model, attribute, None)) for attribute in ("offset", "exposure")):
        reasons.append("It has an offset, which names no variable.")
    return reasons
