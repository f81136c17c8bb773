"""Sensitivity analysis of a regression coefficient (Cinelli and Hazlett, 2020)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from dagselect.effects.sensitivity.benchmarks import (
    Scenario,
    SensitivityOptions,
    compute_treatment_r2,
)
from dagselect.effects.sensitivity.bias import RegressionBias
from dagselect.effects.sensitivity.result import SensitivityAnalysis
from dagselect.errors import DataError, OptionError
from dagselect.numerics.least_squares import PivotedCholesky
from dagselect.numerics.moments import Moments
from dagselect.numerics.regression import OLSFit
from dagselect.utils.formatting import format_list

# Warn if the reported standard error exceeds the classical one by more than this factor.
MAX_STANDARD_ERROR_RATIO = 1.2


@dataclass(frozen=True, eq=False)
class RegressionMoments:
    """The moments of the outcome (column 0), the treatments and the controls, in that order.

    `column_sources` lists the controls that each column is computed from. An absorbed control has
    no column, and `moments_without` has the moments of the fit that omits it.
    """

    moments: Moments
    column_sources: Sequence[tuple[str, ...]]
    moments_without: Mapping[str, Moments]

    def compute_partial_r2(self, column: int, benchmark: tuple[str, ...]) -> tuple[float, float]:
        """Return the benchmark's partial R² with treatment `column`, and with the outcome."""
        regressors = [index for index in range(1, len(self.column_sources)) if index != column]
        remaining = [
            index for index in regressors if set(benchmark).isdisjoint(self.column_sources[index])
        ]
        absorbed = [name for name in benchmark if name in self.moments_without]
        if len(absorbed) > 1:
            raise OptionError(
                f"{format_list(benchmark)} include more than one high-cardinality categorical "
                "variable. Make each a separate benchmark."
            )
        short_moments = self.moments_without[absorbed[0]] if absorbed else self.moments
        long_rss = _compute_rss(self.moments, column, regressors)
        short_rss = _compute_rss(short_moments, column, remaining)
        treatment_r2, outcome_r2 = np.maximum(1 - long_rss / short_rss, 0.0).tolist()
        return treatment_r2, outcome_r2


def _compute_rss(moments: Moments, column: int, controls: list[int]) -> np.ndarray:
    """Return the RSS of the treatment given `controls`, and of the outcome given both."""
    cholesky = PivotedCholesky.from_cross_products(moments.cross_products, controls)
    (treatment, cross), (_, outcome) = cholesky.partial_out(moments.cross_products, [column, 0])
    return np.array([treatment, outcome - cross**2 / treatment])


def analyze_regression(
    fit: OLSFit,
    moments: RegressionMoments,
    options: SensitivityOptions,
    *,
    column: int,
    coef: float,
    reported_se: float,
) -> SensitivityAnalysis:
    """Analyze the coefficient of the treatment in `column` of `moments`."""
    if options.rho != 1:
        raise OptionError(
            f"rho={options.rho!r} applies only to cross-fitted estimates. Leave it out."
        )
    if fit.df_resid < 2:
        raise DataError("The regression has no residual degree of freedom for a confounder.")
    classical_se = math.sqrt(fit.classical_covariance[column - 1, column - 1])
    if fit.cluster_count:
        se, short_and_long_df = reported_se, (float(fit.effect_df[column - 1]),) * 2
        error_description = "the clustered error scaled as a classical one"
    else:
        se, short_and_long_df = classical_se, (fit.df_resid, fit.df_resid - 1)
        error_description = "classical errors"
    critical_values = special.stdtrit(short_and_long_df, 1 - options.alpha / 2).tolist()
    scenarios = []
    for label, controls in options.benchmarks.items():
        treatment_r2, outcome_r2 = moments.compute_partial_r2(column, controls)
        scenarios += [
            _build_scenario(label, kd, ky, treatment_r2, outcome_r2)
            for kd, ky in options.multipliers
        ]
    warnings = []
    if reported_se > MAX_STANDARD_ERROR_RATIO * se:
        warnings.append(
            f"The reported standard error is {reported_se / se:.1f} times the classical one used "
            "here, so these intervals are too narrow. The adjusted estimates do not depend on it."
        )
    bias = RegressionBias(
        coef=coef,
        critical_value=critical_values[0],
        long_critical_value=critical_values[1],
        classical_se=classical_se,
        se=se,
        df=fit.df_resid,
    )
    return SensitivityAnalysis(
        bias=bias,
        se=se,
        df=fit.df_resid,
        scenarios=tuple(scenarios),
        method=f"Cinelli and Hazlett (2020), with {error_description}.",
        warnings=tuple(warnings),
    )


def _build_scenario(
    label: str, kd: float, ky: float, treatment_r2: float, outcome_r2: float
) -> Scenario:
    r2dz_x = compute_treatment_r2(label, kd, treatment_r2 / (1 - treatment_r2))
    # The treatment is a collider, so conditioning on it correlates confounder and benchmark.
    induced_r2 = r2dz_x * treatment_r2 / (1 - kd * treatment_r2)
    inflation = (math.sqrt(ky) + math.sqrt(induced_r2)) ** 2 / (1 - induced_r2)
    return Scenario(label, kd, ky, r2dz_x, min(inflation * outcome_r2 / (1 - outcome_r2), 1.0))
