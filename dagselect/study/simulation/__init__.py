"""Simulation from a graph, and the bias and variance that a choice of controls gives."""

lazy from dagselect.study.simulation.bias import Bias
lazy from dagselect.study.simulation.linear_model import LinearModel, simulate
lazy from dagselect.study.simulation.monte_carlo_result import MonteCarlo
lazy from dagselect.study.simulation.omitted_variables import (
    OmittedVariableBias,
    omitted_variable_bias,
)
lazy from dagselect.study.simulation.replications import monte_carlo

__all__ = [
    "Bias",
    "LinearModel",
    "MonteCarlo",
    "OmittedVariableBias",
    "monte_carlo",
    "omitted_variable_bias",
    "simulate",
]
