"""The reader for pyfixest models."""

from dataclasses import replace
from typing import Any

lazy import numpy as np
lazy import pandas as pd

from dagselect.formula.expressions import Column, Constant, Expression, make_call
from dagselect.specification.readers.matching import read_model_terms, translate_covariance
from dagselect.specification.specification import FittedModelSummary, Specification

_INTERCEPT = "Intercept"


def read_pyfixest(result: Any, data: pd.DataFrame | None) -> Specification:
    """Read a model. `data` is not needed, since pyfixest names its weights and clusters."""
    model, options = result.model, result.options
    covariance = result.variance_covariance
    coefficients = {str(name): float(value) for name, value in result.coef().items()}
    columns = [name for name in coefficients if name != _INTERCEPT]
    specification = read_model_terms(model.formula, str(model.depvar), columns, "pyfixest")
    has_intercept = _INTERCEPT in coefficients or model.has_fixef
    specification = replace(
        specification,
        formula=replace(specification.formula, intercept=has_intercept),
        filters=_read_sample_split(model.sample_split),
        weights=None if options.weights is None else Column(options.weights),
        options=translate_covariance(covariance.spec.vcov_type_detail, covariance.spec.clustervar),
        fit_summary=FittedModelSummary(
            method=type(result).__name__,
            row_count=int(result.sample_info.n_rows),
            coefficients=coefficients,
            standard_errors=dict(zip(coefficients, result.se().tolist(), strict=True)),
            df=float(covariance.df_t),
            covariance_type=covariance.spec.vcov_type_detail,
            # The stored data has no public accessor. Without it, the study's data is used.
            frame=getattr(result, "_data", None),
            singleton_count=result.sample_info.dropped_by_stage.singleton,
        ),
    )
    if type(result).__name__ == "Feols" and model.method != "feols":
        specification = specification.with_unresolved(f"It is one stage of {model.method}.")
    if options.offset:
        specification = specification.with_unresolved(
            "It has an offset, which is not one of its terms."
        )
    return specification


def _read_sample_split(split: Any) -> tuple[Expression, ...]:
    """Return the row filter of one model of a `split=` or `fsplit=` estimation."""
    if split is None or split.value is None:
        return ()
    level = split.value.item() if isinstance(split.value, np.generic) else split.value
    return (make_call("==", Column(split.var), Constant(level)),)
