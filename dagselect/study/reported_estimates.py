"""The estimate that another package's model reports, and its consistency with the study's data."""

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

import numpy as np

from dagselect.data.dataset import Dataset
from dagselect.data.sample_summary import SampleSummary
from dagselect.data.sources import Data
from dagselect.design.encoding import encode_treatment
from dagselect.effects.effect import Effect
from dagselect.effects.model import EffectModel
from dagselect.effects.results import Estimate
from dagselect.effects.sensitivity.benchmarks import SensitivityOptions
from dagselect.effects.sensitivity.result import SensitivityAnalysis
from dagselect.errors import DagselectError, OptionError
from dagselect.formula.expressions import format_expression
from dagselect.specification.specification import Specification
from dagselect.study.conditioning import GroupingCache
from dagselect.study.context import StudyContext
from dagselect.study.instrumented_models import fit_specification, move_instruments_to_terms
from dagselect.study.specification_fitter import SpecificationFitter, drop_singletons
from dagselect.utils.names import normalize_names

# Other packages absorb fixed effects iteratively, so their coefficients are not exact.
_RELATIVE_TOLERANCE = 1e-7
_TOLERANCE_IN_STANDARD_ERRORS = 1e-5


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ReportedEstimate(Estimate):
    """The coefficient and standard error that another package's model reports."""

    def compute_sensitivity(self, options: SensitivityOptions) -> SensitivityAnalysis:
        raise OptionError("This estimate was read from a fitted model. Audit its formula instead.")


def read_reported_estimate(context: StudyContext, specification: Specification) -> Estimate | None:
    """Return a fitted model's coefficient, or else its average effect, refitted on its data."""
    summary = specification.fit_summary
    if summary is None or specification.formula.outcome is None:
        return None
    if estimate := _read_coefficients(context, specification):
        return _apply_named_levels(context, specification, estimate)
    frame = context.find_frame(specification.columns) if summary.frame is None else summary.frame
    estimate = _refit_model(context, specification, frame)
    return estimate if estimate and estimate.n == summary.row_count else None


def find_encoding_mismatches(context: StudyContext, specification: Specification) -> Iterator[str]:
    """Yield a reason for each categorical control of 3 or more levels fitted as a number."""
    numeric_names: Container[str] = ()
    if specification.fit_summary:
        numeric_names = specification.fit_summary.coefficients
    elif specification.language and specification.options.get("categorical"):
        is_text = GroupingCache(context).is_text
        names = map(str, specification.formula.terms)
        numeric_names = {
            name for name in names if name in specification.columns and not is_text(name)
        }
    treatments = context.get_columns(context.treatments)
    for name in normalize_names(specification.options.get("categorical")):
        if name in numeric_names and name not in treatments:
            frame = context.find_frame([name])
            if frame is None or _load_categorical(frame, name).count_levels(name) > 2:
                factor = f"i.{name}" if specification.language == "stata" else f"C({name})"
                yield f"It takes {name} as a number, but it is categorical. Write {factor}."


def find_sample_mismatch(context: StudyContext, specification: Specification) -> str | None:
    """Explain how a fitted model's rows differ from the study's, since that may be selection.

    Singleton fixed-effect levels do not affect the coefficients, so dropping them is no selection.
    """
    summary = specification.fit_summary
    if summary is None or not context.has_data:
        return None
    if _read_coefficients(context, specification):
        specification = specification.with_options({"treated": None, "baseline": None})
    reported = read_reported_estimate(context, specification)
    frame = context.find_frame(specification.columns)
    refitted = _refit_model(context, specification, frame)
    if reported and refitted and _have_equal_effects(reported, refitted):
        return None
    try:
        fitter = SpecificationFitter(context)
        least_squares = move_instruments_to_terms(context, specification)
        available_count = int(_get_sample_mask(fitter, least_squares, frame).sum())
    except DagselectError:
        available_count = len(context.frame()) - summary.singleton_count
    if summary.row_count < available_count:
        return (
            f"It was fitted on {summary.row_count:,} rows, fewer than the {available_count:,} that "
            "the study has for it. Whatever selected those rows is conditioned on: write it as the "
            "`if` of a Stata line, or give the study the same rows."
        )
    if reported and refitted:
        return (
            "The same model on the study's data gives another estimate, so its rows or columns are "
            "not the study's. Give the study the data that it was fitted on."
        )
    return None


def _read_coefficients(context: StudyContext, specification: Specification) -> Estimate | None:
    """Return None unless each treatment enters as exactly one numeric, untransformed term."""
    summary, formula = specification.fit_summary, specification.formula
    assert summary is not None and formula.outcome is not None
    treatments = context.get_columns(context.treatments)
    names = [str(term) for term in formula.terms if not set(term.columns).isdisjoint(treatments)]
    if sorted(names) != sorted(treatments) or not set(names) <= set(summary.coefficients):
        return None
    # The model is assembled without role checks, since an invalid model must still be reported.
    model = EffectModel.from_options("", treatments, level=specification.options.get("level", 0.95))
    model = model.replace_estimand(outcome=format_expression(formula.outcome), summary="reported")
    absorbed = tuple(column for term in formula.fixed_effects for column in term.columns)
    return ReportedEstimate(
        method=f"the fitted {summary.method}",
        model=replace(model, strategy=replace(model.strategy, fixed_effects=absorbed)),
        effects=tuple(
            Effect(name, summary.coefficients[name], summary.standard_errors[name], summary.df)
            for name in names
        ),
        controls=tuple(str(term) for term in formula.terms if str(term) not in names),
        rows=SampleSummary(summary.row_count, summary.row_count),
        errors=summary.covariance_type,
    )


def _apply_named_levels(
    context: StudyContext, specification: Specification, estimate: Estimate
) -> Estimate:
    """Convert the slope of a two-valued treatment to the `treated` minus `baseline` contrast."""
    treated, baseline = specification.options.get("treated"), specification.options.get("baseline")
    frame = context.find_frame(estimate.model.treatments)
    if frame is None or (treated is None and baseline is None):
        return estimate

    def convert_slope(slope: Effect) -> Effect:
        name = slope.treatment
        dataset = _load_categorical(frame, name)
        levels = dataset.levels[name].index
        if len(levels) != 2:
            return slope
        treatment = encode_treatment(dataset, name, treated=treated, baseline=baseline)
        (code,) = treatment.encoding.codes or ()
        difference = float(levels[code]) - float(levels[1 - code])
        coef, se = slope.coef * difference, slope.se * abs(difference)
        return Effect(name, coef, se, slope.df, treatment.levels[0], treatment.baseline)

    return replace(estimate, effects=tuple(map(convert_slope, estimate.effects)))


def _load_categorical(frame: Data, name: str) -> Dataset:
    return Dataset.from_data(frame, name, categorical=name)


def _refit_model(
    context: StudyContext, specification: Specification, frame: Data
) -> Estimate | None:
    """Refit with the model's own encoding, ignoring the study's `categorical` option."""
    if frame is None:
        return None
    specification = specification.with_options({"categorical": None})
    fitter = SpecificationFitter(context, frame=frame)
    try:
        mask = _get_sample_mask(fitter, move_instruments_to_terms(context, specification), frame)
        return fit_specification(context, fitter, specification, mask)[0]
    except DagselectError:
        return None


def _get_sample_mask(
    fitter: SpecificationFitter, specification: Specification, frame: Data
) -> np.ndarray:
    """Return the usable rows, without singletons if the fitted model dropped singletons."""
    mask = fitter.get_usable_mask(specification)
    if not (specification.fit_summary and specification.fit_summary.singleton_count):
        return mask
    return drop_singletons(specification, frame, mask)


def _have_equal_effects(first: Estimate, second: Estimate) -> bool:
    first_effects = sorted(first.effects, key=lambda effect: effect.label)
    second_effects = sorted(second.effects, key=lambda effect: effect.label)
    return len(first_effects) == len(second_effects) and all(
        math.isclose(
            actual.coef,
            expected.coef,
            rel_tol=_RELATIVE_TOLERANCE,
            abs_tol=_TOLERANCE_IN_STANDARD_ERRORS * expected.se,
        )
        for actual, expected in zip(first_effects, second_effects, strict=True)
    )
