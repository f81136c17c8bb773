"""Information criteria of least-squares models, in statsmodels' convention.

Arguments are numbers or arrays, and arrays broadcast. A criterion compares only models of the same
outcome, on the same scale, fitted to the same rows.
"""

from typing import cast

import numpy as np

from dagselect.utils.formatting import format_number

type Numeric = float | np.ndarray

CRITERION_LABELS = frozendict(
    adj_r2="adjusted R²",
    cp="Cp",
    aic="AIC",
    bic="BIC",
    cv="validation MSE",
    loo="leave-one-out MSE",
    pvalue="p-value",
)


def deviance[T: (float, np.ndarray)](rss: T, n: Numeric) -> T:
    """Compute minus twice the maximized normal log likelihood.

    Parameters
    ----------
    rss : float or ndarray
        Residual sum of squares.
    n : int or ndarray
        Number of rows.

    Returns
    -------
    float or ndarray
        The deviance; minus infinity for a perfect fit.

    Examples
    --------
    >>> print(round(deviance(100.0, 100), 2))
    283.79
    """
    with np.errstate(divide="ignore"):
        return cast(T, n * (np.log(2 * np.pi * np.maximum(rss, 0.0) / n) + 1))


def aic[T: (float, np.ndarray)](rss: T, n: Numeric, k: Numeric) -> T:
    """Compute Akaike's information criterion.

    Parameters
    ----------
    rss : float or ndarray
        Residual sum of squares.
    n : int or ndarray
        Number of rows.
    k : int or ndarray
        Number of independent coefficients, including the intercept but not the error variance.

    Returns
    -------
    float or ndarray
        The criterion. Smaller is better.

    Examples
    --------
    >>> print(round(aic(100.0, 100, 3), 2))
    289.79
    """
    return cast(T, deviance(rss, n) + 2 * k)


def bic[T: (float, np.ndarray)](rss: T, n: Numeric, k: Numeric) -> T:
    """Compute the Bayesian (Schwarz) information criterion.

    Parameters
    ----------
    rss : float or ndarray
        Residual sum of squares.
    n : int or ndarray
        Number of rows.
    k : int or ndarray
        Number of independent coefficients, including the intercept but not the error variance.

    Returns
    -------
    float or ndarray
        The criterion. Smaller is better.

    Examples
    --------
    >>> print(round(bic(100.0, 100, 3), 2))
    297.6
    """
    return cast(T, deviance(rss, n) + np.log(n) * k)


def adjusted_r2[T: (float, np.ndarray)](rss: T, n: Numeric, k: Numeric, tss: Numeric) -> T:
    """Compute R², adjusted for the number of coefficients.

    Parameters
    ----------
    rss : float or ndarray
        Residual sum of squares.
    n : int or ndarray
        Number of rows.
    k : int or ndarray
        Number of independent coefficients, including the intercept.
    tss : float or ndarray
        Sum of squares of the outcome about its mean.

    Returns
    -------
    float or ndarray
        The criterion. Larger is better.

    Examples
    --------
    >>> round(adjusted_r2(50.0, 101, 21, 100.0), 3)
    0.375
    """
    return cast(T, 1 - (rss / (n - k)) / (tss / (n - 1)))


def mallows_cp[T: (float, np.ndarray)](rss: T, n: Numeric, k: Numeric, variance: Numeric) -> T:
    """Compute Mallows' Cp.

    Parameters
    ----------
    rss : float or ndarray
        Residual sum of squares.
    n : int or ndarray
        Number of rows.
    k : int or ndarray
        Number of independent coefficients, including the intercept.
    variance : float or ndarray
        Error variance of the full model: its RSS over its residual degrees of freedom.

    Returns
    -------
    float or ndarray
        The criterion. Smaller is better, and an unbiased model has a value near `k`.

    Examples
    --------
    >>> mallows_cp(194.0, 100, 3, 2.0)
    3.0
    """
    return cast(T, rss / variance - n + 2 * k)


def format_criterion(criterion: str, value: float) -> str:
    """Format the value of a criterion with enough digits to distinguish models.

    Parameters
    ----------
    criterion : str
        A key of `CRITERION_LABELS`.
    value : float
        The value of that criterion.

    Returns
    -------
    str
        The text of a table cell.

    Examples
    --------
    >>> format_criterion("aic", 1234.567), format_criterion("adj_r2", 0.5)
    ('1,234.6', '0.5000')
    """
    if np.isfinite(value) and criterion in ("aic", "bic", "cp"):
        return f"{value:,.1f}"
    return f"{value:.4f}" if criterion == "adj_r2" else format_number(value, digits=4)
