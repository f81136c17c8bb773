"""Estimators of treatment effects from given controls. This package does not use graphs."""

lazy from dagselect.effects.average.doubly_robust import AIPWEstimate
lazy from dagselect.effects.average.result import AverageEstimate
lazy from dagselect.effects.balance import Balance
lazy from dagselect.effects.dose_response_result import DoseResponse
lazy from dagselect.effects.double_ml.result import DMLEstimate
lazy from dagselect.effects.effect import Effect
lazy from dagselect.effects.estimand import Estimand
lazy from dagselect.effects.functions import dml, double_selection, ols, partial_out
lazy from dagselect.effects.instrumental.anderson_rubin import AndersonRubinSet
lazy from dagselect.effects.instrumental.result import IVEstimate
lazy from dagselect.effects.least_squares import RegressionEstimate
lazy from dagselect.effects.mediation.result import MediationEstimate
lazy from dagselect.effects.missing.pooling import PooledEstimate
lazy from dagselect.effects.missing_summary import MissingDataSummary
lazy from dagselect.effects.panel.poisson import PoissonEstimate
lazy from dagselect.effects.panel.results import CohortEffects, DidEstimate, EventStudy
lazy from dagselect.effects.registry import estimate_effect
lazy from dagselect.effects.results import Estimate
lazy from dagselect.effects.selection.result import SelectionEstimate
lazy from dagselect.effects.sensitivity.e_value import EValue
lazy from dagselect.effects.sensitivity.result import Sensitivity

__all__ = [
    "AIPWEstimate",
    "AndersonRubinSet",
    "AverageEstimate",
    "Balance",
    "CohortEffects",
    "DMLEstimate",
    "DidEstimate",
    "DoseResponse",
    "EValue",
    "Effect",
    "Estimand",
    "Estimate",
    "EventStudy",
    "IVEstimate",
    "MediationEstimate",
    "MissingDataSummary",
    "PoissonEstimate",
    "PooledEstimate",
    "RegressionEstimate",
    "SelectionEstimate",
    "Sensitivity",
    "dml",
    "double_selection",
    "estimate_effect",
    "ols",
    "partial_out",
]
