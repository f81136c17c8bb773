import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

import dagselect as ds
from dagselect import prediction as pr

FOLDS = np.arange(160) % 4


def predict_with_sklearn(model, data, y, **options):
    return cross_val_predict(model, data[["a", "b"]], y, cv=PredefinedSplit(FOLDS), **options)


def test_regression_scores_and_paired_errors_match_scikit_learn(mixed_data):
    tree = DecisionTreeRegressor(max_depth=2, random_state=0)
    result = pr.compare_models(mixed_data, {"line": "y ~ a + b", "tree": tree}, folds=FOLDS)
    linear, tree_predictions = (
        predict_with_sklearn(model, mixed_data, mixed_data.y)
        for model in (LinearRegression(), tree)
    )
    scores = (
        metrics.mean_squared_error,
        metrics.root_mean_squared_error,
        metrics.mean_absolute_error,
        metrics.r2_score,
    )
    for name, values in (("line", linear), ("tree", tree_predictions)):
        assert result.to_frame().loc[name][:4].tolist() == pytest.approx(
            [score(mixed_data.y, values) for score in scores]
        )
    loss_differences = (mixed_data.y - tree_predictions) ** 2 - (mixed_data.y - linear) ** 2
    assert result.differences().loc["tree"].tolist() == pytest.approx(
        [loss_differences.mean(), loss_differences.sem()]
    )


@pytest.mark.parametrize("outcome", ["high", "region"])
def test_classification_scores_match_scikit_learn(outcome, mixed_data):
    mixed_data["high"] = np.where(mixed_data.y > 0.5, "yes", "no")
    models = {"logit": LogisticRegression(), "formula": f"{outcome} ~ a + b", "svm": LinearSVC()}
    table, y = pr.compare_models(mixed_data, models, folds=FOLDS).to_frame(), mixed_data[outcome]
    probabilities, labels = (
        predict_with_sklearn(LogisticRegression(), mixed_data, y, method=m)
        for m in ("predict_proba", "predict")
    )
    averaging = (
        dict(pos_label="yes", average="binary") if outcome == "high" else dict(average="macro")
    )
    expected = [
        metrics.accuracy_score(y, labels),
        *metrics.precision_recall_fscore_support(y, labels, zero_division=0, **averaging)[:3],
        metrics.roc_auc_score(
            y, probabilities[:, 1] if outcome == "high" else probabilities, multi_class="ovr"
        ),
        metrics.log_loss(y, probabilities),
    ]
    assert table.loc["logit"][:6].tolist() == pytest.approx(expected)
    unpenalized = predict_with_sklearn(
        LogisticRegression(alpha=1e-12, tol=1e-10), mixed_data, y, method="predict_proba"
    )
    assert table.log_loss["formula"] == pytest.approx(metrics.log_loss(y, unpenalized), rel=1e-5)
    assert np.isnan(table.log_loss["svm"]) and table.auc.is_monotonic_decreasing


@pytest.mark.slow
def test_errors_of_auc_and_f1_differences_match_a_bootstrap():
    from dagselect.prediction.model_comparison.metrics import (
        compute_classification_metrics,
        compute_standard_error,
    )

    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    probabilities = [1 / (1 + np.exp(1 - 2 * y + s * rng.normal(size=400))) for s in (1, 2)]

    def compute_metrics(rows):
        return [
            compute_classification_metrics(y[rows], np.c_[1 - p, p][rows], True, [1])
            for p in probabilities
        ]

    (first, second), draws = (
        compute_metrics(slice(None)),
        [compute_metrics(rng.integers(400, size=400)) for _ in range(500)],
    )
    for name in first:
        se = compute_standard_error(first[name].influence - second[name].influence, np.arange(400))
        assert se == pytest.approx(
            np.std([a[name].value - b[name].value for a, b in draws]), rel=0.1
        )


def test_log_model_is_scored_on_the_outcome_and_on_shared_rows(mixed_data):
    mixed_data["pay"], mixed_data.loc[:7, "z"] = np.exp(mixed_data.y / 3), np.nan
    result = pr.compare_models(mixed_data, ["log(pay) ~ a", "pay ~ a + z"], folds=FOLDS)
    rows, errors = mixed_data.assign(fold=FOLDS).dropna(), []
    for fold, test in rows.groupby("fold"):
        fit = smf.ols("np.log(pay) ~ a", rows[rows.fold != fold]).fit()
        errors += list(test.pay - np.exp(fit.predict(test)) * np.exp(fit.resid).mean())
    assert result.to_frame().mse["log(pay) ~ a"] == pytest.approx(np.mean(np.square(errors)))
    assert (result.outcome, result.rows.used) == ("pay", 152)


def test_column_transformer_receives_unencoded_columns(mixed_data):
    encoder = make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough")
    errors = (
        pr.compare_models(
            mixed_data, [make_pipeline(encoder, LinearRegression()), "y ~ a + region"]
        )
        .to_frame()
        .mse
    )
    assert errors.iloc[0] == pytest.approx(errors.iloc[1])


def test_seed_determines_the_result_for_any_n_jobs(mixed_data):
    from joblib import parallel_config

    def compute_mse(**options):
        result = pr.compare_models(
            mixed_data,
            ExtraTreeRegressor(),
            outcome="y",
            predictors=["a", "b"],
            folds=FOLDS,
            **options,
        )
        return result.to_frame().mse.item()

    with parallel_config("threading"):
        assert compute_mse() == compute_mse(n_jobs=2) != compute_mse(seed=1)


BUILTIN_NAMES = [
    "linear",
    "ridge",
    "gam",
    "knn",
    "tree",
    "forest",
    "boosting",
    "neural_net",
    "sparse_pca",
]


@pytest.mark.slow
@pytest.mark.parametrize("name", [*BUILTIN_NAMES, "lasso", "kernel"])
def test_builtin_models_beat_the_mean_and_are_invariant_to_units(name, mixed_data, recoded_data):
    options = dict(outcome="y", folds="holdout")
    first = pr.compare_models(
        mixed_data, [name, "mean"], predictors=["a", "b", "region", "sex"], **options
    )
    second = pr.compare_models(
        recoded_data, name, predictors=["sex", "region", "b", "a"], **options
    )
    assert first.best == name
    assert second.to_frame().r2[name] == pytest.approx(first.to_frame().r2[name], abs=1e-4)


@pytest.mark.slow
def test_builtin_models_support_classification(mixed_data):
    mixed_data["high"] = mixed_data.a + mixed_data.b > 0
    result = pr.compare_models(
        mixed_data, BUILTIN_NAMES, outcome="high", predictors=["a", "b"], folds="holdout"
    )
    assert (result.to_frame().auc > 0.85).all()


def test_kernel_regression_matches_statsmodels(mixed_data):
    from statsmodels.nonparametric.kernel_regression import KernelReg

    x = mixed_data[["a", "b"]].to_numpy()
    expected = KernelReg(mixed_data.y, x, "cc", "lc", bw=[0.5, 0.5], rng=0).fit(x[:9] + 0.1)[0]
    assert pr.KernelRegression(0.5).fit(x, mixed_data.y).predict(x[:9] + 0.1) == pytest.approx(
        expected
    )


@pytest.mark.slow
def test_markov_switching_forecasts_the_current_regime_and_requires_forward_folds():
    rng = np.random.default_rng(0)
    x = rng.normal(size=160)
    data = pd.DataFrame(
        {"x": x, "y": x + 4 * (np.arange(160) // 40 % 2) + rng.normal(size=160) / 2}
    )
    table = pr.compare_models(
        data, ["markov", "y ~ x"], folds=pr.RollingOrigin(2, horizon=4)
    ).to_frame()
    assert table.mse["markov"] < table.mse["y ~ x"] / 4
    with pytest.raises(ds.OptionError, match="future"):
        pr.compare_models(data, ["markov", "y ~ x"], folds=5)


@pytest.mark.parametrize(
    ("generate_outcome", "best"),
    [
        (lambda a, b, e: np.exp(np.log(a) * 2 - np.log(b) + e), "log-log"),
        (lambda a, b, e: (a - 3) * (b - 3) + e, "interactions"),
        (lambda a, b, e: (a - 3) ** 3 + e, "cubic"),
        (lambda a, b, e: np.tanh(2 * a - 6) * 3 + e, "splines"),
    ],
)
def test_compare_forms_selects_the_true_form(generate_outcome, best):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(1, 5, (2, 300))
    data = {
        "a": a,
        "b": b,
        "kids": rng.poisson(0.4, 300),
        "y": generate_outcome(a, b, rng.normal(size=300) / 50),
    }
    assert pr.compare_forms(data, outcome="y", predictors=["a", "b", "kids"], df=5).best == best


@pytest.mark.slow
def test_complexity_curve_matches_scikit_learn(mixed_data):
    from sklearn.model_selection import validation_curve

    tree, depths = DecisionTreeRegressor(random_state=0), [1, 3, 9]
    result = pr.complexity_curve(
        mixed_data,
        outcome="y",
        predictors=["a", "b"],
        model=tree,
        parameter="max_depth",
        values=depths,
        folds=FOLDS,
    )
    expected = validation_curve(
        tree,
        mixed_data[["a", "b"]],
        mixed_data.y,
        param_name="max_depth",
        param_range=depths,
        cv=PredefinedSplit(FOLDS),
        scoring="neg_mean_squared_error",
    )
    assert (
        pytest.approx(-np.mean(expected, axis=2)) == result.to_frame()[["mse", "cv"]].to_numpy().T
    )
    for model in ("polynomial", "spline", "tree", "knn"):
        curve = pr.complexity_curve(
            mixed_data, outcome="y", predictors="a", model=model, folds=2
        ).curve
        assert curve.mse.iloc[-1] < curve.mse.iloc[0] and curve.cv.iloc[-1] > curve.cv.min()


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (["y ~ a", "z ~ a"], {}, "one scale"),
        (["y ~ a", "forrest"], {}, "Did you mean 'forest'"),
        (["forest"], dict(outcome="y"), "predictors="),
        (["forest"], dict(predictors="a"), "outcome="),
        (["y ~ a", LinearRegression], {}, "instance"),
        (["y ~ a", LogisticRegression()], {}, "up to 50 classes"),
        (["sex ~ a", LogisticRegression(), LinearRegression()], {}, "separately"),
        (["sex ~ a"], dict(positive="x"), "No class 'x'"),
        (["y ~ a - 1"], {}, "intercept"),
        (["y ~ a + I(y**2)"], {}, "made from"),
        (["y ~ a"], dict(metric="auc"), "not known"),
    ],
)
def test_invalid_input_raises_a_descriptive_error(models, options, message, mixed_data):
    with pytest.raises(ds.DagselectError, match=message):
        pr.compare_models(mixed_data, models, **options)


def test_underdetermined_model_gets_no_score():
    data = {"x": [1, 2, 3, 4, 5], "y": [1.0, 3, 2, 5, 4]}
    result = pr.compare_models(data, ["y ~ poly(x, 4)", "y ~ poly(x, 3)"], folds="loo")
    assert (
        result.to_frame().mse.isna().tolist() == [False, True]
        and "no validation" in result.notes[0]
    )
    curve = pr.complexity_curve(data, outcome="y", predictors="x", values=range(5), folds="loo")
    assert curve.curve.cv[0] == pytest.approx(2 * (5 / 4) ** 2) and np.isnan(curve.curve.cv[4])
    assert curve.curve.mse[4] == pytest.approx(0) and curve.best == 1
