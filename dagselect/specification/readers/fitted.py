"""Dispatch of a fitted model to the reader for its package."""

from dataclasses import replace

lazy import pandas as pd

from dagselect.errors import OptionError
from dagselect.specification.readers.linearmodels import read_linearmodels
from dagselect.specification.readers.pyfixest import read_pyfixest
from dagselect.specification.readers.statsmodels import read_statsmodels
from dagselect.specification.specification import Specification

# For each package: its reader, and an attribute that only a single fitted model has.
_READERS = frozendict(
    statsmodels=(read_statsmodels, "params"),
    linearmodels=(read_linearmodels, "params"),
    pyfixest=(read_pyfixest, "sample_info"),
)
_LEAST_SQUARES_MODELS = {"OLS", "WLS", "PanelOLS", "PooledOLS", "IV2SLS", "AbsorbingLS", "Feols"}
# These condition on their terms as least squares does. Other models cannot be assessed.
_NONLINEAR_MODELS = {
    "GLM", "Logit", "Probit", "Poisson", "NegativeBinomial", "RLM", "QuantReg",
    "Fepois", "Felogit", "Feprobit", "Fegaussian", "Quantreg",
}  # fmt: skip


def is_fitted_model(model: object) -> bool:
    """Return whether `model` is an object of statsmodels, linearmodels or pyfixest."""
    return _find_package(model) is not None


def read_fitted_model(result: object, data: object) -> Specification:
    """Read a fitted model. `data` is searched for the columns behind its weights and clusters."""
    read_model, required_attribute = _READERS[str(_find_package(result))]
    if not hasattr(result, required_attribute):
        raise OptionError(
            f"This {type(result).__name__} is not one fitted model. Pass the result of .fit(), or "
            "one model of several."
        )
    try:
        specification = read_model(result, data if isinstance(data, pd.DataFrame) else None)
    except (AttributeError, NotImplementedError) as error:
        raise OptionError(
            f"This {type(result).__name__} does not report a regression's terms, coefficients and "
            "standard errors. Audit its formula instead."
        ) from error
    summary = specification.fit_summary
    assert summary is not None
    if not specification.options or summary.covariance_type == "CRV3":
        specification = specification.with_note(
            f"The model's standard errors ({summary.covariance_type}) cannot be recomputed from "
            "the data."
        )
    if specification.formula.instruments or summary.method in _LEAST_SQUARES_MODELS:
        return specification
    if summary.method in _NONLINEAR_MODELS:
        return replace(specification, refit_obstacle=f"{summary.method} is not least squares.")
    return specification.with_unresolved(
        f"A {summary.method} model does more than condition on its terms."
    )


def _find_package(model: object) -> str | None:
    packages = (base.__module__.partition(".")[0] for base in type(model).__mro__)
    return next((package for package in packages if package in _READERS), None)
