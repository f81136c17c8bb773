"""The repair of an instrumental-variable model: its controls, or else its instruments."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from dagselect.errors import DagselectError
from dagselect.formula.terms import Term
from dagselect.graph import Verdict
from dagselect.graph.explanations.instrument_checks import InstrumentCheck
from dagselect.specification.specification import Specification
from dagselect.study.audit.repair import SpecificationRepair, repair_specification
from dagselect.study.context import StudyContext
from dagselect.study.identification.instruments import is_pre_treatment
from dagselect.study.instrumented_models import find_term_nodes, fit_specification
from dagselect.study.specification_fitter import SpecificationFitter
from dagselect.study.validity import ValidityAssessment, assess_validity
from dagselect.utils.formatting import format_list

_MAX_REPLACEMENTS = 5


def repair_instrumented_model(assessment: ValidityAssessment) -> SpecificationRepair | None:
    """Return the repair that keeps the most instruments, or None if nothing identifies the effect.

    >>> from dagselect import Study
    >>> study = Study("{a b} -> x -> y; x <-> y; b <-> y", treatment="x", outcome="y")
    >>> study.audit("ivregress 2sls y (x = a b)").advice
    'To repair it, drop the instrument b.'
    """
    if repair := repair_specification(assessment):
        return repair
    for instruments in _iter_alternatives(assessment):
        if repair := _repair_with(assessment, instruments):
            return repair
    return None


def revise_instrument_verdicts(
    assessment: ValidityAssessment,
    repair: SpecificationRepair | None,
    verdicts: Mapping[str, Verdict],
) -> Mapping[str, Verdict]:
    """Return the verdicts on the controls for the instruments of the repaired model."""
    if repair is not None and repair.description:
        cache = assessment.conditioning_set.group_conditioning.cache
        assessment = assess_validity(assessment.context, repair.specification, cache)
    if not isinstance(check := assessment.check, InstrumentCheck):
        return verdicts
    return {node: check.revise_verdict(verdict) for node, verdict in verdicts.items()}


def describe_instrument_strength(
    context: StudyContext, fitter: SpecificationFitter, specification: Specification
) -> tuple[str, ...]:
    """Return the warnings that a fitted model's own output lacks, from a refit on the data."""
    if not (specification.formula.instruments and context.has_data):
        return ()
    try:
        estimate, _ = fit_specification(context, fitter, replace(specification, fit_summary=None))
    except DagselectError:
        return ()
    return tuple(f"Refitted by {estimate.method}: {text}" for text in estimate.warnings)


def _iter_alternatives(assessment: ValidityAssessment) -> Iterator[tuple[Term, ...]]:
    """Yield the salvageable instruments, then each of them, then the graph's, then none."""
    context, instruments = assessment.context, assessment.specification.formula.instruments
    usable = tuple(term for term in instruments if _repair_with(assessment, (term,)))
    if usable:
        yield usable
        yield usable[:1]
    query = assessment.conditioning_set.query
    for candidate in query.instruments()[:_MAX_REPLACEMENTS]:
        node = candidate.instrument
        if node in context.covariates and is_pre_treatment(query, node):
            yield tuple(map(Term.from_column, context.get_columns(node)))
    yield ()


def _repair_with(
    assessment: ValidityAssessment, instruments: tuple[Term, ...]
) -> SpecificationRepair | None:
    """Replace the instruments, and repair the controls for the new ones."""
    context, original = assessment.context, assessment.specification
    formula = original.formula
    nodes = {node for term in instruments for node in find_term_nodes(context, original, term)}
    added = [term for term in instruments if term not in formula.instruments]
    # A control that becomes an instrument leaves the second stage.
    moved = [
        term
        for term in formula.terms
        if added and not nodes.isdisjoint(find_term_nodes(context, original, term))
    ]
    if not set(moved).isdisjoint(formula.endogenous):
        return None
    new_formula = replace(
        formula,
        terms=tuple(term for term in formula.terms if term not in moved),
        instruments=instruments,
        endogenous=formula.endogenous if instruments else (),
    )
    specification = replace(original, formula=new_formula, fit_summary=None)
    cache = assessment.conditioning_set.group_conditioning.cache
    reassessment = assess_validity(context, specification, cache)
    repair = repair_specification(reassessment) if reassessment.is_repairable else None
    if repair is None:
        return None
    removed = [str(term) for term in formula.instruments if term not in instruments]
    change = f"drop the instrument{'s' * (len(removed) > 1)} {format_list(removed)}"
    if added:
        change = f"instrument with {format_list(map(str, added))}, not {format_list(removed)}"
    elif not instruments:
        change += " and use least squares"
    changes = [change, *(f"drop the control {term}" for term in moved), repair.description]
    return replace(repair, description="; ".join(filter(None, changes)))
