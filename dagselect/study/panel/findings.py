"""What an audit reports about a model with unit and period effects and a 0/1 treatment."""

from contextlib import suppress
from dataclasses import dataclass, replace

from dagselect.effects.least_squares import RegressionEstimate, fit_all_controls
from dagselect.effects.panel.adoption import find_adoption
from dagselect.effects.panel.did import PARALLEL_TRENDS_NOTE, DidEstimator
from dagselect.effects.registry import fit_effect
from dagselect.effects.results import Estimate
from dagselect.effects.treatment_weights import describe_treatment_weights
from dagselect.errors import DataError, LimitError, OptionError, UnknownNameError
from dagselect.formula.evaluator import filter_rows
from dagselect.study.panel.effect_terms import EffectRewrite
from dagselect.study.panel.planning import allow_carry_over, describe_parallel_trends
from dagselect.study.specification_fitter import SpecificationFitter
from dagselect.study.validity import ValidityAssessment, assess_validity
from dagselect.utils.names import normalize_names


@dataclass(frozen=True)
class PanelFindings:
    """Notes and warnings, and the imputation estimate if the two-way one has negative weights."""

    imputation: Estimate | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def compute_panel_findings(
    assessment: ValidityAssessment, estimate: Estimate | None, rewrite: EffectRewrite | None
) -> PanelFindings:
    """Examine the model of `assessment`, whose estimate as written is `estimate`."""
    findings = PanelFindings()
    is_two_way = len(assessment.conditioning_set.group_conditioning.groupings) >= 2
    if is_two_way and estimate is not None and assessment.is_adjustment_model:
        # The audit already reports a model that cannot be fitted.
        with suppress(DataError, LimitError, OptionError, UnknownNameError):
            findings = _examine_two_way_model(assessment, estimate, rewrite)
    if rewrite is None:
        return findings
    notes = (rewrite.note, _describe_assumption(assessment), *findings.notes)
    return replace(findings, notes=tuple(dict.fromkeys(notes)))


def _examine_two_way_model(
    assessment: ValidityAssessment, estimate: Estimate, rewrite: EffectRewrite | None
) -> PanelFindings:
    context = assessment.context
    specification = replace(assessment.specification, fit_summary=None)
    fitter = SpecificationFitter(context)
    if estimate.model.estimand.summary == "reported":
        estimate = fitter.fit(specification).estimate
    model = estimate.model
    if not isinstance(estimate, RegressionEstimate) or model.estimand.summary != "coefficient":
        return PanelFindings()
    nuisance = rewrite.nuisance_columns if rewrite else ()
    groupings = assessment.conditioning_set.group_conditioning.groupings
    effects = [*model.absorb, *(term.plain_column for term in groupings if term.plain_column)]
    model = model.replace_controls(name for name in model.controls if name not in nuisance)
    model = model.replace_options(absorb=effects, cov=None, cluster=model.cluster[:1])
    model = model.replace_estimand(population=None)
    columns = normalize_names([*specification.columns, *context.design_columns])
    frame = context.frame(columns)
    if specification.filters:
        frame = filter_rows(frame, columns, fitter.get_usable_mask(specification))
    dataset = model.read_dataset(frame)
    adoption, weights = find_adoption(dataset, model), estimate.treatment_weights
    if adoption is None and weights is None:
        return PanelFindings()
    notes: tuple[str, ...] = ()
    if weights is None or nuisance:
        weights = fit_all_controls(dataset, model).treatment_weights
        notes = () if nuisance else describe_treatment_weights(weights)[0]
    notes += (_describe_assumption(assessment),)
    warnings = () if nuisance else describe_treatment_weights(weights)[1]
    if adoption is None or weights is None or not (weights.negative_count or nuisance):
        return PanelFindings(None, notes, warnings)
    try:
        imputation = fit_effect(dataset, model, DidEstimator.name)
    except DataError as error:
        return PanelFindings(None, notes, (*warnings, f"No imputation estimate. {error}"))
    imputation = replace(
        imputation, notes=tuple(note for note in imputation.notes if note != PARALLEL_TRENDS_NOTE)
    )
    notes += ("The imputation estimate weights the treated rows equally, with the same controls.",)
    return PanelFindings(imputation, notes, (*warnings, *imputation.warnings))


def _describe_assumption(assessment: ValidityAssessment) -> str:
    """State that parallel trends is assumed, and whether the graph refutes it."""
    conditioning = assessment.conditioning_set.group_conditioning
    is_valid = assessment.valid
    if is_valid is False and conditioning.exogeneity is not None:
        # Carry-over biases the regression, but is compatible with parallel trends.
        cumulative_context = allow_carry_over(conditioning).context
        is_valid = assess_validity(cumulative_context, assessment.specification).valid
    if is_valid is None:
        return PARALLEL_TRENDS_NOTE
    return f"{PARALLEL_TRENDS_NOTE} {describe_parallel_trends(conditioning, is_valid)}"
