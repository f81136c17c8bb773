"""Simulated data with a known average effect of 1, and missing values by known mechanisms."""

import numpy as np
import pandas as pd
from scipy.special import expit

GRAPH = "{z w} -> {x y}; x -> y"
SPEC = {"outcome": "y", "treatment": "x", "controls": ["z", "w"]}


def simulate_sample(row_count=2000, seed=0, *, modification=0.0):
    """Return confounded data in which the effect of `x` is 1 + `modification` * z."""
    rng = np.random.default_rng(seed)
    z, w = rng.normal(size=(2, row_count))
    x = (rng.random(row_count) < expit(0.8 * z + 0.3 * w)).astype(float)
    y = x * (1 + modification * z) + z + 0.5 * w + rng.normal(size=row_count)
    return pd.DataFrame({"z": z, "w": w, "x": x, "y": y})


def remove_values(frame, column, log_odds, seed=0):
    """Return a copy in which each value of `column` is missing with these log odds."""
    draws = np.random.default_rng([seed, 1]).random(len(frame))
    return frame.assign(**{column: frame[column].mask(draws < expit(log_odds))})


def simulate_missing_control(row_count=2000, seed=0, *, modification=0.0):
    """Return a sample whose confounder `z` is missing according to the outcome."""
    frame = simulate_sample(row_count, seed, modification=modification)
    return remove_values(frame, "z", 1.5 * frame.y - 1.5, seed)


def simulate_censored_outcome(row_count=2000, seed=0):
    """Return a sample whose outcome is missing according to the effect modifier `z`."""
    frame = simulate_sample(row_count, seed, modification=1.0)
    return remove_values(frame, "y", frame.z + 0.5 * frame.x - 1, seed)
