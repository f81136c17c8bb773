"""The coefficients of a regression's controls, and which are effects (the "Table 2 fallacy")."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from dagselect.effects.least_squares import RegressionEstimate
from dagselect.effects.results import Estimate
from dagselect.formula.terms import Term
from dagselect.graph.partial import PartialDAG
from dagselect.study.conditioning.unit_effects import ExogeneityCheck
from dagselect.study.validity import ValidityAssessment
from dagselect.utils.formatting import format_list

type CoefficientMeaning = Literal[
    "total effect", "direct effect", "not an effect", "cannot be judged"
]
_EFFECT_MEANINGS = ("total effect", "direct effect")


@dataclass(frozen=True)
class CoefficientInterpretation:
    """What the coefficient of a control estimates, in the model as written.

    Attributes
    ----------
    variable : str
        The control.
    meaning : {"total effect", "direct effect", "not an effect", "cannot be judged"}
        What its coefficient estimates.
    reason : str
        The explanation.

    Examples
    --------
    >>> CoefficientInterpretation("age", "direct effect", "Schooling is held fixed.").is_effect
    True
    """

    variable: str
    meaning: CoefficientMeaning
    reason: str

    @property
    def is_effect(self) -> bool:
        """Whether the coefficient is a total or a direct effect."""
        return self.meaning in _EFFECT_MEANINGS


def interpret_coefficients(assessment: ValidityAssessment) -> Iterator[CoefficientInterpretation]:
    """Assess each control as the treatment, with the rest of the model as its controls."""
    context = assessment.context

    def get_variables(term: Term) -> list[str]:
        columns = assessment.specification.trace.expand_term(term).columns
        return [context.get_node(column) or column for column in columns]

    cooccurring: dict[str, set[str]] = {}
    for term in assessment.specification.formula.terms:
        variables = get_variables(term)
        for name in variables:
            cooccurring.setdefault(name, set()).update(variables)
    conditioning = assessment.conditioning_set.group_conditioning
    grouping_variables = {name for term in conditioning.groupings for name in get_variables(term)}
    absorbed = conditioning.absorbed.keys() - grouping_variables
    for name, partners in cooccurring.items():
        if name not in context.dag and name not in assessment.conditioning_set.unknown:
            # It is part of a treat x post or event-study term.
            continue
        if name in absorbed:
            yield CoefficientInterpretation(name, "not an effect", "The fixed effects absorb it.")
        elif name not in context.treatments and isinstance(assessment.check, ExogeneityCheck):
            reason = "The model violates strict exogeneity, which biases every coefficient."
            yield CoefficientInterpretation(name, "not an effect", reason)
        elif name not in context.treatments:
            meaning, reason = _classify_coefficient(assessment, name, partners - {name})
            if meaning in _EFFECT_MEANINGS and len(terms := _find_terms(assessment, name)) > 1:
                reason = f"Only {format_list(map(str, terms))} together give it. {reason}"
            yield CoefficientInterpretation(name, meaning, reason)


def find_coefficient(
    assessment: ValidityAssessment, estimate: Estimate | None, variable: str
) -> tuple[str, float]:
    """Return the label and value of the only coefficient of `variable`.

    The value is NaN if there are several: beside a square or a product, it is a slope at zero.
    """
    terms = _find_terms(assessment, variable)
    if len(terms) != 1 or len(terms[0].columns) != 1:
        return variable, math.nan
    coefficients: Mapping[str, float] = {}
    column_names: Sequence[str] = ()
    level_prefix = ""
    if summary := assessment.specification.fit_summary:
        # Of other packages' contrasts, only treatment coding (`T.`) compares two levels.
        coefficients, level_prefix = summary.coefficients, "T[.]"
        column_names = list(coefficients)
    elif isinstance(estimate, RegressionEstimate):
        coefficients, column_names = estimate.coefficients_by_column, estimate.column_names
    column = terms[0].plain_column
    if (name := column or str(terms[0])) in coefficients:
        return name, float(coefficients[name])
    if column is None:
        return variable, math.nan
    # A categorical variable with two levels has one indicator column.
    pattern = re.compile(rf"(?:C\()?{re.escape(column)}(?:[,)].*)?\[{level_prefix}(.*)\]")
    match list(filter(None, map(pattern.fullmatch, column_names))):
        case [indicator]:
            return f"{column}: {indicator[1]}", float(coefficients.get(indicator[0], math.nan))
    return variable, math.nan


def _find_terms(assessment: ValidityAssessment, variable: str) -> list[Term]:
    columns = set(assessment.context.get_columns(variable))
    terms, trace = assessment.specification.formula.terms, assessment.specification.trace
    return [term for term in terms if not columns.isdisjoint(trace.expand_term(term).columns)]


def _classify_coefficient(
    assessment: ValidityAssessment, node: str, interacted_variables: set[str]
) -> tuple[CoefficientMeaning, str]:
    context, conditioning_set = assessment.context, assessment.conditioning_set
    if node in conditioning_set.unknown:
        return "cannot be judged", "It is not in the graph."
    if node in context.dag.latent | context.dag.selected | {context.outcome}:
        return "not an effect", "It cannot be a treatment in this graph."
    if interacted_variables:
        names = format_list(interacted_variables)
        return (
            "not an effect",
            f"It shares a term with {names}, so no one coefficient is its effect.",
        )
    if assessment.specification.formula.instruments:
        return "cannot be judged", "Only the treatment is judged in an instrumental-variable model."
    if assessment.obstacles:
        return "cannot be judged", "The model as a whole cannot be judged."
    if isinstance(context.dag, PartialDAG):
        return "cannot be judged", "Only the treatment is judged in a partially oriented graph."
    total_query, total_controls = conditioning_set.build_query((node,), "total")
    if total_query.is_valid(total_controls):
        suffix = "" if total_query.causal_edges else " The graph says that this effect is zero."
        return "total effect", f"The other terms are a valid set for it.{suffix}"
    direct_query, direct_controls = conditioning_set.build_query((node,), "direct")
    if not (direct_check := direct_query.check(direct_controls)).valid:
        return "not an effect", direct_check.reason
    suffix = "" if direct_query.causal_edges else " The graph says that the direct effect is zero."
    reason = total_query.check(total_controls).reason
    return "direct effect", f"It is not the total effect. {reason}{suffix}"
