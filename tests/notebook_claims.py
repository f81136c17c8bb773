"""What each notebook's prose claims, checked inside its kernel once it has run.

Each function asserts the claims made in words, and yields the phrases that quote a number.
"""

from pathlib import Path
from types import SimpleNamespace

import numpy as np


def check_claims(stem, variables, prose):
    phrases = list(CLAIMS[stem](SimpleNamespace(**variables)))
    missing = [phrase for phrase in phrases if phrase not in prose]
    assert not missing, f"The prose should say: {missing}"


def is_unbiased(row):
    return abs(row["bias"]) < 3 * row["bias_se"] and row["coverage"] >= 0.9


def check_tour(nb):
    verdicts = nb.study.controls()
    assert verdicts.having("good") == ("ACT", "priGPA")
    assert set(verdicts.having("bad")) == {"hwrte", "termGPA"}
    yield f"{len(nb.data)} students"
    yield f"by about {10 * nb.effect.coef:.2f} standard deviations"

    curve, best = nb.curve.to_frame(), nb.curve.best("aic")
    with_grades = curve["controls"].map(lambda controls: "termGPA" in controls)
    assert curve["valid"].sum() == 1 and (curve.loc[with_grades, "coef"] < 0).all()
    assert best["controls"] == ("ACT", "termGPA")
    yield f"make {len(curve)} regressions"
    yield f"the {nb.data['hwrte'].count()} students whose homework"
    yield f"gets {best['coef']:.4f}"

    assert (nb.audit.drop, nb.audit.add) == ({"termGPA"}, {"priGPA"})
    assert nb.audit.after.coef < nb.effect.coef
    yield f"gives {nb.audit.before.coef:+.4f}, and its repair {nb.audit.after.coef:+.4f}"
    assert nb.widget.estimate.coef > 0
    nb.widget.controls = [*nb.widget.controls, "termGPA"]
    assert nb.widget.estimate.coef < 0

    assert not nb.doubtful.query.identifiable
    assert nb.strength.bounds["adjusted_estimate"].iloc[0] < 0
    yield f"explains {nb.strength.robustness_value:.0%} of the residual variance"
    assert "atndrte" in Path("attendance.html").read_text(encoding="utf-8")


def check_good_and_bad_controls(nb):
    scores, belts = nb.scores.to_frame(), nb.belts.to_frame()
    assert is_unbiased(scores.loc["score before"]) and is_unbiased(belts.loc["no controls"])
    yield f"too high by {scores.loc['no controls', 'bias']:.2f}"
    yield f"too low by {-scores.loc['both scores', 'bias']:.2f}"
    assert abs(belts.loc["seat belt", "bias"] - nb.belted.bias) < 0.01
    yield f"It is {nb.belted.bias:.3f}"

    assert not nb.patients.query().identifiable and not nb.soldiers.query().identifiable
    yield f"population is {nb.slopes['everyone'].coef:+.2f}"
    yield f"patients it is {nb.slopes['patients'].coef:+.2f}"
    yield f"soldiers is {nb.records.coef:.2f}"
    yield f"the truth is {nb.records.coef - nb.records.bias:.2f}"

    for world, right in [("confounder", "school quality"), ("mediator", "no controls")]:
        assert is_unbiased(nb.table.loc[world, right])
        yield "falls from {:.1f} to {:.1f}".format(*nb.table.loc[world, "mean"])
    difference = nb.covariances["confounder"] - nb.covariances["mediator"]
    assert np.allclose(difference, 0)
    assert not nb.dispute.sets and nb.dispute.disputed == ("school_quality",)


def check_prediction(nb):
    errors = nb.degrees.curve["cv"]
    assert nb.degrees.best == 1 and np.isnan(errors[4])
    yield f"straight line, at {errors[1]:.2f}"
    yield f"and scores {errors[3]:.0f}."

    peaks = nb.peaks.to_frame()
    assert peaks["rmse"].idxmin() == "degree 3" and peaks["bias"].iloc[1:].abs().max() < 0.03
    yield f"falls short by {-peaks.loc['degree 1', 'bias']:.2f}"
    yield f"its standard deviation is {peaks.loc['degree 9', 'sd']:.2f}"
    yield f"a standard deviation of {peaks.loc['degree 3', 'sd']:.2f}"

    picks = {name.removeprefix("best subset, "): s.selected for name, s in nb.searches.items()}
    assert all("profocc" in pick for pick in picks.values())
    assert set(picks["BIC"]) - set(picks["forward, BIC"]) == {"exper", "expersq"}
    yield f"{len(nb.task['predictors'])} possible predictors"
    yield f"and keeps {len(picks['BIC'])}. AIC keeps {len(picks['AIC'])}"
    yield f"smallest, keeps {len(picks['adjusted R²'])}"
    assert "occupation" in nb.choice.unguarded.selected
    yield f"falls from {nb.choice.coef:.1%} to {nb.choice.unguarded.coef:.1%}"

    for scale, test in [("levels", nb.in_levels), ("logs", nb.in_logs)]:
        yield f"In {scale} F = {test.statistic:.2f} (p = {test.pvalue:.3f})"

    assert nb.change.pvalue < 0.05
    yield f"single break comes after {nb.change.after}"
    yield "chooses two, after {} and {}".format(*nb.breaks.after)
    pooled, first, second, last = nb.slopes.values()
    yield f"the slope is {pooled:+.2f}"
    yield f"it is {first:+.2f} and {second:+.2f}, and in the last it is {last:+.2f}"


def check_double_selection(nb):
    lassos, estimates = nb.lassos.to_frame(), nb.lassos.estimates
    single = lassos.loc["single lasso"]
    assert 0.4 < single["coverage"] < 0.6 and single["bias"] > 5 * single["bias_se"]
    assert is_unbiased(lassos.loc["double selection"]) and is_unbiased(
        lassos.loc["long regression"]
    )
    assert (estimates["double selection"] - estimates["long regression"]).abs().mean() < 0.005
    yield f"0.2 × 0.3 = {nb.ds.LinearModel(nb.world).regression([]).bias:.2f}"
    assert abs(nb.long_slope - nb.residual_slope) < 1e-12

    learners = nb.learners.to_frame()
    assert is_unbiased(learners.loc["cross-fitted DML"])
    assert -0.1 < learners.loc["forest, both, in sample", "bias"] < -0.07
    yield f"too high by {learners.loc['linear controls', 'bias']:.2f}"
    yield f"worse: too low by {-learners.loc['forest, outcome only', 'bias']:.2f}"

    raw, linear, selected, learned, average, everything = nb.fits.values()
    assert everything.ci[0] < 0 < everything.ci[1]
    yield f"hold {round(1000 * raw.coef, -2):,.0f} dollars more"
    yield f"over-corrects, to {round(1000 * linear.coef, -2):,.0f}"
    for fit in (selected, learned):
        yield f"agree on about {round(1000 * fit.coef, -3):,.0f} dollars"
    assert average.population == "all"
    yield f"instead, and gives about {round(1000 * average.coef, -3):,.0f} dollars"

    pools = nb.pools.to_frame()
    assert is_unbiased(pools.loc["the graph's pool"]) and pools.loc["everything", "coverage"] == 0
    yield f"all {len(nb.kitchen_sink)} variables"
    yield f"DML is too low by {-pools.loc['everything', 'bias']:.2f}"


def check_sparsity(nb):
    clear, *noisier = nb.fits.values()
    assert clear.reading == "sparse" and set(clear.standouts) == {"x1", "x2", "x3"}
    assert {fit.reading for fit in noisier} == {"cannot tell"}
    assert nb.inclusion[nb.names[3:]].iloc[-1].between(0.4, 0.6).all()
    yield f"is about {clear.mean_q:.2f}"

    noise = nb.noise.to_frame().loc[["noise1", "noise2"]]
    assert noise["inclusion"].min() > 0.5 and noise["rank"].min() <= 5
    assert np.ptp(nb.tails.to_frame().to_numpy(), axis=1).max() < 0.03
    assert np.ptp(nb.by_slab.to_numpy(), axis=1).max() < 0.05
    yield "never differ by as much as 0.05"

    assert (len(nb.short_list), len(nb.halves.stable)) == (6, 4)
    assert "lwser" in nb.short_list and nb.halves.frequency["lwser"] < 0.5
    assert nb.counties.reading == "cannot tell" and len(nb.counties.standouts) == 5
    assert nb.counties.to_frame().loc["lpolpc", "mean"] > 0
    low, high = np.quantile(nb.counties.draws["q"], [0.05, 0.95])
    assert low < 0.27 and high > 0.85
    yield f"{len(nb.crime)} counties in 1987, with {len(nb.task['predictors'])} predictors"


def check_audit(nb):
    fit = nb.audit.before
    assert nb.on_paper.valid and nb.audit.valid
    # As R's glm() prints them for the book's Program 15.1.
    assert np.allclose([fit.coef, fit.se], [3.4626218, 0.4384543], atol=1e-7, rtol=0)
    yield f"adds {fit.coef:.2f} kg, with a standard error of {fit.se:.2f}"
    assert all(nb.audit.readings[name].meaning != "total effect" for name in nb.dag.parents("qsmk"))

    variants = nb.variants.to_frame()
    _, short, mediated, latest = fit.coef - variants["coef"]
    assert list(variants["valid"]) == [True, False, False, False]
    assert 0.8 < short < 1 and abs(mediated) < 0.1 and 0.8 < latest < 1
    assert variants["adj_r2"].argmax() == 3
    with_age = nb.study.audit(["sex", "race", "age"]).before
    assert fit.coef - with_age.coef < short / 2
    assert nb.faulty.drop == {"wt82"}
    assert np.ptp([estimate.coef for estimate in nb.fits.values()]) < fit.se / 3

    tests = nb.tests.to_frame().dropna(subset="pvalue")
    yield f"rejects {tests['violated'].sum()} of the {len(tests)} independences"
    assert nb.revised.audit(nb.published).valid and nb.doubted.valid is False

    once, thrice = nb.strength.bounds["adjusted_estimate"]
    yield f"explain {nb.strength.robustness_value:.0%} of the residual variance"
    yield f"the estimate at {once:.1f} kg, and one three times as strong at {thrice:.1f} kg"
    yield f"{fit.n:,} of {len(nb.causaldata.nhefs.load_pandas().data):,} smokers"


CLAIMS = {
    "1-tour": check_tour,
    "2-good-and-bad-controls": check_good_and_bad_controls,
    "3-prediction-is-not-causation": check_prediction,
    "4-why-double-selection": check_double_selection,
    "5-the-illusion-of-sparsity": check_sparsity,
    "6-auditing-a-published-regression": check_audit,
}
