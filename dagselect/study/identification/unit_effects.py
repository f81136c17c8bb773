"""Restriction of an adjustment set to controls that are strictly exogenous."""

from collections.abc import Sequence
from itertools import chain, combinations

from dagselect.errors import NotIdentifiedError
from dagselect.study.conditioning import Conditioning
from dagselect.study.identification.base import StrategyRequest
from dagselect.utils.names import normalize_names

# More optional controls than this join the core, because each subset of them must be tested.
MAX_OPTIONAL_CONTROLS = 6


def select_exogenous_controls(
    conditioning: Conditioning,
    request: StrategyRequest,
    core: Sequence[str],
    optional: Sequence[str],
) -> tuple[Sequence[str], Sequence[str]]:
    """Return a core and optional controls that are valid beside unit effects, if there are any."""
    context = conditioning.context
    criterion = conditioning.with_controls([*core, *optional]).exogeneity
    if criterion is None:
        return core, optional
    if not (check := conditioning.check(core)).valid:
        groupings = [name for name in core if conditioning.find_categorical_terms(name)]
        kept = [*request.keep, *groupings, *conditioning.partially_conditioned]
        include = set(context.get_source_nodes(kept)) - criterion.absorbed
        nodes = criterion.find_valid_set(context.get_source_nodes(core), include, request.exclude)
        core = [*sorted(nodes or ()), *kept]
        if nodes is None or not conditioning.check(core).valid:
            fault = getattr(check, "fault", None)
            raise NotIdentifiedError(
                f"Fixed effects for {criterion.unit} do not identify the effect. {check.reason} "
                f"{fault.remedy if fault else check.advice}"
            )
    usable: list[str] = []
    for control in optional:
        if control not in core and conditioning.check([*core, *usable, control]).valid:
            usable.append(control)
    if len(usable) <= MAX_OPTIONAL_CONTROLS:
        subsets = chain.from_iterable(combinations(usable, size) for size in range(len(usable)))
        if conditioning.are_valid([{*core, *subset} for subset in subsets]).all():
            return core, usable
    return [*core, *usable], ()


def check_latent_constants(conditioning: Conditioning) -> None:
    """If the effect would be identified were the latent confounders constant, say how to say so."""
    context, query = conditioning.context, conditioning.query
    unit = context.options.get("unit")
    if (
        unit is None
        or query.identifiable
        or unit not in normalize_names(context.options.get("absorb"))
    ):
        return
    lagged = {
        name for node, lag in context.time_structure.lags.items() for name in (node, lag.variable)
    }
    for node in sorted(query.dag.latent - lagged):
        observed = query.dag.set_role(node, "latent", on=False)
        if observed.query(query.treatments, query.outcomes, effect=query.effect).identifiable:
            raise NotIdentifiedError(
                f"{query.identification().message} If {node} does not change within a unit, pass "
                f"constant_within={{{node!r}: {unit!r}}}, and the unit effects absorb it."
            )
