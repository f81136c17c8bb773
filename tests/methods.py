"""The registered methods that apply to a cross-section without instruments."""

from dagselect.effects.registry import METHOD_NAMES, get_estimator_class
from dagselect.effects.strategy import AdjustmentStrategy

PANEL_METHODS = ("did", "poisson")
DISCRETE_TREATMENT_METHODS = ("aipw", "ipw")
ADJUSTMENT_METHODS = [
    name
    for name in METHOD_NAMES
    if AdjustmentStrategy in get_estimator_class(name).strategies and name not in PANEL_METHODS
]
CONTINUOUS_TREATMENT_METHODS = [
    name for name in ADJUSTMENT_METHODS if name not in DISCRETE_TREATMENT_METHODS
]
