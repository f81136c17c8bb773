"""`python -m tests.benchmarks.coverage.panels`: difference in differences at its defaults."""

import argparse

import numpy as np

import dagselect as ds
from tests.panels import simulate_adoption

FEW_TREATED = dict(starts=(6, np.inf), cohort_sizes=(3, 27))
# Effects are constant unless they grow, since the standard error is conservative if they vary.
DESIGNS = {
    "staggered, growing effects": dict(growth=0.5),
    "staggered": {},
    "staggered, no never-treated units": dict(starts=(3, 6, 9), cohort_sizes=(10, 10, 10)),
    "staggered, 30% of rows missing": dict(missing_fraction=0.3),
    "staggered, AR(1) 0.9": dict(autocorrelation=0.9),
    "3 treated of 30": FEW_TREATED,
    "3 treated of 30, AR(1) 0.9": FEW_TREATED | dict(autocorrelation=0.9),
    "3 treated of 30, 3 times the noise": FEW_TREATED | dict(treated_scale=3),
    "3 staggered of 30, AR(1) 0.8, 20% missing": dict(
        cohort_sizes=(1, 1, 1, 27), autocorrelation=0.8, missing_fraction=0.2
    ),
    "27 treated of 30, AR(1) 0.8": dict(
        starts=(6, np.inf), cohort_sizes=(27, 3), autocorrelation=0.8
    ),
    "staggered, 2 never treated, AR(1) 0.8": dict(
        cohort_sizes=(10, 10, 10, 2), autocorrelation=0.8
    ),
}


def simulate_draw(seed, design):
    """Return whether each interval covers its effect, and whether the pre-trend test rejects."""
    design = {"growth": 0} | design
    data = simulate_adoption(seed, **design)
    fit = ds.estimate_effect(
        data, outcome="y", treatment="d", controls="x", unit="unit", time="year"
    )
    untreated = data[data.d == 0]
    imputable = data[
        (data.d == 1) & data.unit.isin(untreated.unit) & data.year.isin(untreated.year)
    ]
    events, test = fit.event_study.to_frame().loc[0:], fit.event_study.pre_trend
    effects = 0.5 + design["growth"] * events.index
    return (
        fit.ci[0] <= imputable.effect.mean() <= fit.ci[1],
        np.mean((events.ci_low <= effects) & (effects <= events.ci_high)),
        test is not None and test.pvalue < 0.05,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--draws", type=int, default=1000)
    draws = parser.parse_args().draws
    print("| Design | ATT | Event study | Size of the pre-trend test |\n|---|--:|--:|--:|")
    for name, design in DESIGNS.items():
        rates = np.mean([simulate_draw(seed, design) for seed in range(draws)], axis=0)
        print(f"| {name} | {' | '.join(f'{100 * rate:.1f}' for rate in rates)} |", flush=True)
