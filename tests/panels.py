"""Simulated panels with known effects."""

import numpy as np
import pandas as pd


def simulate_adoption(
    seed=0,
    *,
    starts=(3, 6, 9, np.inf),
    cohort_sizes=(10, 10, 10, 10),
    period_count=12,
    autocorrelation=0.0,
    missing_fraction=0.0,
    treated_scale=1.0,
    growth=0.5,
):
    """Return a staggered panel whose column `effect` is 0.5, plus `growth` per period."""
    rng = np.random.default_rng(seed)
    start = rng.permutation(np.repeat(starts, cohort_sizes))[:, None]
    event_time = np.arange(period_count) - start
    errors = rng.normal(size=event_time.shape)
    for period in range(1, period_count):
        innovation = np.sqrt(1 - autocorrelation**2) * errors[:, period]
        errors[:, period] = autocorrelation * errors[:, period - 1] + innovation
    errors *= np.where(np.isfinite(start), treated_scale, 1)
    treatment = event_time >= 0
    effect = treatment * (0.5 + growth * np.maximum(event_time, 0))
    covariate = rng.normal(size=errors.shape) + treatment.mean(axis=1, keepdims=True)
    fixed_effects = (
        rng.normal(size=start.shape) + np.isfinite(start) + rng.normal(size=period_count)
    )
    units, periods = np.indices(errors.shape)
    columns = {
        "unit": units,
        "year": 2000 + periods,
        "d": treatment.astype(int),
        "x": covariate,
        "y": fixed_effects + effect + 0.5 * covariate + errors,
        "effect": effect,
        "event_time": np.where(np.isfinite(event_time), event_time, -1).astype(int),
        "treat": np.broadcast_to(np.isfinite(start), errors.shape).astype(int),
    }
    frame = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    return frame[rng.random(len(frame)) >= missing_fraction].reset_index(drop=True)


def simulate_feedback(seed=0, *, unit_count=200, period_count=5):
    """Return a shuffled panel in which last period's Y, `lag`, affects D, and D has no effect."""
    rng = np.random.default_rng(seed)
    constant = rng.normal(size=unit_count)
    outcome, frames = constant + rng.normal(size=unit_count), []
    for period in range(period_count):
        treatment_noise, outcome_noise, covariate = rng.normal(size=(3, unit_count))
        lag, outcome = outcome, constant + outcome_noise
        columns = {"D": constant - 0.8 * lag + treatment_noise, "Y": outcome, "x": covariate}
        frames.append(pd.DataFrame({"id": range(unit_count), "t": period, "lag": lag, **columns}))
    return pd.concat(frames).sample(frac=1, random_state=seed).reset_index(drop=True)
