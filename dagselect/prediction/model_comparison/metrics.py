"""Metrics of pooled out-of-fold predictions, each with its influence function.

The difference of two models' influence functions gives the standard error of the difference in any
metric, without refitting or resampling.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

REGRESSION_METRICS = frozendict(mse="MSE", rmse="RMSE", mae="MAE", r2="R²")
CLASSIFICATION_METRICS = frozendict(
    accuracy="Accuracy",
    precision="Precision",
    recall="Recall",
    f1="F1",
    auc="AUC",
    log_loss="Log loss",
)
METRIC_LABELS = REGRESSION_METRICS | CLASSIFICATION_METRICS
LOSS_METRICS = ("mse", "rmse", "mae", "log_loss")
MIN_PROBABILITY = 1e-15


class MetricValue(NamedTuple):
    """A metric, and each test row's first-order contribution to its sampling error."""

    value: float
    influence: np.ndarray


def compute_regression_metrics(y: np.ndarray, predicted: np.ndarray) -> dict[str, MetricValue]:
    squared_errors = (y - predicted) ** 2
    mse = _compute_mean(squared_errors)
    rmse = mse.value**0.5
    unexplained = _compute_ratio(squared_errors, (y - y.mean()) ** 2)
    return {
        "mse": mse,
        "rmse": MetricValue(rmse, mse.influence / (2 * rmse or 1.0)),
        "mae": _compute_mean(np.abs(y - predicted)),
        "r2": MetricValue(1 - unexplained.value, -unexplained.influence),
    }


def compute_classification_metrics(
    y: np.ndarray, class_scores: np.ndarray, are_probabilities: bool, classes: Sequence[int]
) -> dict[str, MetricValue]:
    """Compute the metrics of `class_scores`, macro-averaging per-class ones over `classes`."""
    predicted = class_scores.argmax(axis=1)
    indicators = [((y == label) * 1.0, (predicted == label) * 1.0) for label in classes]
    per_class = {
        "precision": [_compute_ratio(true * flag, flag, default=0.0) for true, flag in indicators],
        "recall": [_compute_ratio(true * flag, true) for true, flag in indicators],
        "f1": [_compute_ratio(2 * true * flag, true + flag) for true, flag in indicators],
        "auc": [_compute_auc(y == label, class_scores[:, label]) for label in classes],
    }
    likelihood = np.full(len(y), np.nan)
    if are_probabilities:
        likelihood = class_scores[np.arange(len(y)), y]
    return {
        "accuracy": _compute_mean((predicted == y) * 1.0),
        **{name: _average_classes(values) for name, values in per_class.items()},
        "log_loss": _compute_mean(-np.log(np.maximum(likelihood, MIN_PROBABILITY))),
    }


def compute_standard_error(influence: np.ndarray, cluster_codes: np.ndarray) -> float:
    """Compute a clustered standard error. `cluster_codes` are consecutive integers from 0."""
    sums = np.bincount(cluster_codes, influence)
    return float(np.sqrt(sums @ sums * len(sums) / (len(sums) - 1 or np.nan)))


def _compute_mean(values: np.ndarray) -> MetricValue:
    return MetricValue(float(values.mean()), (values - values.mean()) / len(values))


def _compute_ratio(
    numerator: np.ndarray, denominator: np.ndarray, default: float = np.nan
) -> MetricValue:
    total = denominator.sum()
    if not total:
        return MetricValue(default, np.full(len(numerator), default))
    value = float(numerator.sum() / total)
    return MetricValue(value, (numerator - value * denominator) / total)


def _average_classes(metrics: Sequence[MetricValue]) -> MetricValue:
    values, influences = zip(*metrics, strict=True)
    return MetricValue(float(np.mean(values)), np.mean(influences, axis=0))


def _compute_auc(is_positive: np.ndarray, scores: np.ndarray) -> MetricValue:
    """Compute the AUC, with its influence function from DeLong's placement values."""
    if is_positive.all() or not is_positive.any():
        return MetricValue(np.nan, np.full(len(scores), np.nan))

    def compute_mean_placement(mask: np.ndarray) -> MetricValue:
        reference = np.sort(scores[~mask])
        below_count = reference.searchsorted(scores[mask])
        at_most_count = reference.searchsorted(scores[mask], "right")
        return _compute_mean((below_count + at_most_count) / (2 * len(reference)))

    auc = compute_mean_placement(is_positive)
    influence = np.empty(len(scores))
    influence[is_positive] = auc.influence
    influence[~is_positive] = -compute_mean_placement(~is_positive).influence
    return MetricValue(auc.value, influence)
