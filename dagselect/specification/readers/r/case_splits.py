"""Evaluation of R code once for each possible value of a variable that holds alternatives."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from dagselect.specification.readers.r.alternatives import (
    MAX_ALTERNATIVES,
    Alternative,
    RAlternatives,
)
from dagselect.specification.readers.r.loop_analysis import list_code_names, list_reachable_names
from dagselect.specification.readers.r.model_functions import MODEL_FUNCTIONS
from dagselect.specification.readers.r.purity import is_pure_function
from dagselect.specification.readers.r.values import RClosure, REnvironment, RInvocation, is_call
from dagselect.utils.r_syntax import RCall, RNode, format_r, walk_r

_CONDITIONAL_FUNCTIONS = (
    "if", "ifelse", "switch", "&&", "||", "%||%", "try", "tryCatch", "is.null", "length", "for",
)  # fmt: skip

type _Variable = tuple[REnvironment, str, RAlternatives]


def split_cases(node: RCall, call: RInvocation, evaluate: Callable[[], object]) -> object:
    """Merge the results of `evaluate` for the options of the variables in `node`, if it has any."""
    variables = _find_variables(node, call)
    case_count = math.prod(len(value.options) for _, _, value in variables)
    if not 1 < case_count <= MAX_ALTERNATIVES or not MODEL_FUNCTIONS.keys().isdisjoint(
        list_reachable_names(list_code_names(node), call.environment)
    ):
        return evaluate()
    _, name, value = variable = variables[0]

    def run_case(option: Alternative) -> object:
        with _restrict_options(variable, [option]):
            return split_cases(node, call, evaluate)

    options = value.options
    if _is_subscript(name, node):
        # `x[[NULL]]` is an error, and `x[[NA]]` is an error or NULL.
        options = tuple(o for o in options if o.value is not None and o.value == o.value) or options
    cases = [partial(run_case, option) for option in options]
    result = call.interpreter.control_flow.run_branches(cases, call, value)
    if len(options) < len(value.options) and node.name == "[[":
        call.interpreter.optional_values.add_value(result, value.inputs)
    return result


def narrow_branch(
    condition: RNode, call: RInvocation, is_true: bool, run_branch: Callable[[], object]
) -> object:
    """Run the branch where `condition` equals `is_true`, without the options that rule it out."""
    match _find_variables(condition, call):
        case [variable] if _has_no_effects(condition, call):
            options = []
            for option in variable[2].options:
                with _restrict_options(variable, [option]):
                    if call.evaluate_node(condition) is not (not is_true):
                        options.append(option)
            if 0 < len(options) < len(variable[2].options):
                scope, name, value = variable
                scope.variables[name] = _keep_options(value, options)
    return run_branch()


def _find_variables(node: RNode, call: RInvocation) -> list[_Variable]:
    owners = ((call.environment.find_scope(name), name) for name in sorted(list_code_names(node)))
    return [
        (scope, name, value)
        for scope, name in owners
        if scope
        and isinstance(value := scope.variables[name], RAlternatives)
        and not isinstance(value.options[0].value, RClosure)
    ]


def _keep_options(value: RAlternatives, options: Sequence[Alternative]) -> object:
    return replace(value, options=tuple(options)) if len(options) > 1 else options[0].value


@contextmanager
def _restrict_options(variable: _Variable, options: Sequence[Alternative]) -> Iterator[None]:
    scope, name, value = variable
    scope.variables[name] = restricted = _keep_options(value, options)
    try:
        yield
    finally:
        if scope.variables.get(name) is restricted:
            scope.variables[name] = value


def _has_no_effects(root: RNode, call: RInvocation) -> bool:
    return all(
        is_pure_function(node.name)
        and node.name not in ("<-", "=", "<<-")
        and not isinstance(call.environment.get_variable(node.name), RClosure)
        for node in walk_r(root)
        if isinstance(node, RCall)
    )


def _is_subscript(name: str, root: RCall) -> bool:
    """Return whether every evaluation of `root` evaluates some `x[[name]]`."""
    return list_code_names(root).isdisjoint(_CONDITIONAL_FUNCTIONS) and any(
        is_call(node, "[[") and format_r(node.arguments[-1].value).strip("`") == name
        for node in walk_r(root)
        if isinstance(node, RCall)
    )
