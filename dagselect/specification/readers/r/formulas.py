"""Rewriting of formulas before parsing: `update()`, and fixest's macros and stepwise terms."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

from dagselect.formula.r_formula import split_formula
from dagselect.specification.package import MAX_LOOP_ITERATIONS, MAX_NESTING_DEPTH
from dagselect.specification.readers.frames import SymbolicFrame, UnknownValueError
from dagselect.specification.readers.r.values import (
    MAX_STRING_LENGTH,
    REnvironment,
    RInvocation,
    RLanguage,
    RMatrix,
    format_items,
    is_call,
)
from dagselect.specification.readers.r.vectors import convert_to_language, parse_code
from dagselect.utils.r_syntax import (
    RArgument,
    RCall,
    RConstant,
    RNode,
    RSymbol,
    format_r,
    make_call,
    split_chain,
    split_operands,
    walk_r,
)

_STEPWISE_FUNCTIONS = ("sw", "sw0", "csw", "csw0")
_FORMULA_OPERATORS = ("~", "|", "||", "+", "-", "*", ":", "/", "%in%", "^", "(")


def substitute_nodes(node: RNode, find_replacement: Callable[[RNode], RNode | None]) -> RNode:
    """Replace the outermost nodes for which `find_replacement` returns a node."""
    if (replacement := find_replacement(node)) is not None:
        return replacement
    first, steps = split_chain(node, "+", "-")
    if steps:
        result = substitute_nodes(first, find_replacement)
        for operator, operand in steps:
            operand = substitute_nodes(operand, find_replacement)
            result = make_call(operator, result, operand, line=node.line)
        return result
    if not isinstance(node, RCall):
        return node
    arguments = (RArgument(key, substitute_nodes(v, find_replacement)) for key, v in node.arguments)
    return replace(node, arguments=tuple(arguments))


def update_formula(old: RLanguage, new: RLanguage) -> RLanguage:
    """Replace each `.` of `new` by the corresponding part of `old`, which keeps its other parts."""

    def replace_dot(node: RNode, previous: RNode) -> RNode:
        return substitute_nodes(
            node, lambda child: previous if getattr(child, "name", "") == "." else None
        )

    (old_left, old_right), (new_left, new_right) = split_formula(old.node), split_formula(new.node)
    old_parts, new_parts = split_operands(old_right, "|"), split_operands(new_right, "|")
    if is_call(new_left or new_right, "~") or is_call(old_right, "~"):
        raise UnknownValueError
    if old_left and is_call(old_left, "~"):
        # `y ~ w | x ~ z` parses as `(y ~ w | x) ~ z`, and keeps its first stage.
        if len(new_parts) >= len(split_operands(split_formula(old_left)[1], "|")):
            raise UnknownValueError
        second_stage = update_formula(replace(old, node=old_left), new)
        return replace(old, node=make_call("~", second_stage.node, old_right))
    parts = [
        replace_dot(part, make_call("(", previous) if index == 0 else previous)
        for index, (part, previous) in enumerate(zip(new_parts, old_parts, strict=False))
    ]
    parts += [*new_parts[len(parts) :], *old_parts[len(parts) :]]
    left = replace_dot(new_left, old_left) if new_left and old_left else new_left or old_left
    node = make_call("~", *filter(None, [left]), join_operands("|", parts))
    if len(format_r(node)) > MAX_STRING_LENGTH:
        raise UnknownValueError
    return _check_nesting(RLanguage(node, old.environment))


def _check_nesting(formula: RLanguage) -> RLanguage:
    """Return `formula` if repeated updates have not nested it too deeply."""
    if sum(is_call(node, "(") for node in walk_r(formula.node)) > MAX_NESTING_DEPTH:
        raise UnknownValueError
    return formula


def expand_fixest_macros(formula: RLanguage, call: RInvocation) -> RLanguage:
    """Substitute `..macro`, `.[variable]` and `prefix.[variable]`."""
    text = format_r(formula.node)
    if ".[" not in text and ".." not in text:
        return formula
    scoped_call = replace(call, environment=formula.environment)

    def format_terms(value: object) -> list[str]:
        if isinstance(value, RLanguage):
            return [format_r(split_formula(value.node)[1])]
        return [term for term in format_items(value) if term] or ["1"]

    def expand_brackets(match: re.Match[str]) -> str:
        if match[2] is None:
            macro = call.interpreter.fixest_macros.get(match[0])
            return match[0] if macro is None else " + ".join(format_terms(macro))
        value = scoped_call.evaluate_node(parse_code(match[2].removeprefix(","), call)[-1])
        terms = [match[1] + term for term in format_terms(value)]
        if not text[: match.start()] and len(terms) > 1:
            return f"c({', '.join(terms)})"
        return (", " if match[2].startswith(",") else " + ").join(terms)

    pattern = r"(?<![\w.])(?:([\w.]*)\.\[((?:[^][]|\[\[[^][]*\]\]|\[[^][]*\])*+)\]|\.\.[\w.]+)"
    return convert_to_language(re.sub(pattern, expand_brackets, text), scoped_call)


def expand_stepwise(node: RNode, outcome_list: str = "c") -> list[RNode]:
    """Return one formula for each outcome in `c(y1, y2)` and each step of `sw()` and `csw()`."""
    outcome: RNode | None = node
    while outcome is not None and is_call(outcome, "~"):
        outcome = split_formula(outcome)[0]
    calls = [
        child
        for child in walk_r(node)
        if isinstance(child, RCall)
        and (child.name in _STEPWISE_FUNCTIONS or (child is outcome and child.name == outcome_list))
    ]
    choices: list[dict[RNode, RNode]] = [{}]
    for call in calls:
        choices = [choice | {call: step} for choice in choices for step in _list_steps(call)]
        if not 0 < len(choices) <= MAX_LOOP_ITERATIONS:
            raise UnknownValueError
    return [substitute_nodes(node, choice.get) for choice in choices] if calls else [node]


def _list_steps(call: RCall) -> list[RNode]:
    steps = call.positional
    if call.name.startswith("csw"):
        steps = [join_operands("+", steps[: index + 1]) for index in range(len(steps))]
    return [RConstant(None), *steps] if call.name.endswith("0") else steps


def join_operands(operator: str, operands: Sequence[RNode]) -> RNode:
    """Return the chain of `operands` with the binary `operator` between them."""
    return reduce(lambda left, right: make_call(operator, left, right), operands)


def split_outcomes(formula: RNode) -> list[RNode]:
    """Return one formula for each outcome of lfe's `y1 | y2 ~ x`."""
    left, right = split_formula(formula)
    if left is None or not is_call(left, "|", "+"):
        return [formula]
    outcomes = (item for part in split_operands(left, "|") for item in split_operands(part, "+"))
    return [make_call("~", outcome, right) for outcome in outcomes]


def list_formula_variables(formula: RNode) -> list[RNode]:
    """Return the operands of the formula's operators in order, such as `x` and `log(z)`."""
    variables: list[RNode] = []
    pending = [formula]
    while pending:
        if isinstance(node := pending.pop(), RCall) and node.name in _FORMULA_OPERATORS:
            pending += reversed(node.positional)
        elif not isinstance(node, RConstant):
            variables.append(node)
    return variables


def find_outcome_name(node: RNode) -> str | None:
    """Return the outcome of a formula that cannot be read whole, if it is a plain name."""
    outcome = split_formula(node)[0]
    while outcome is not None and is_call(outcome, "~"):
        outcome = split_formula(outcome)[0]
    return outcome.name if isinstance(outcome, RSymbol) else None


def list_removed_variables(formula: RNode) -> list[str]:
    """Return the names after a `-`, whose missing values still remove rows from the sample."""
    first, steps = split_chain(split_formula(formula)[1], "+", "-")
    if any(is_call(node, "(") for node in (first, *(operand for _, operand in steps))):
        # This may be the result of `update()`, from which R has removed those terms.
        return []
    return [node.name for sign, node in steps if sign == "-" and isinstance(node, RSymbol)]


def split_row_index(formula: RNode, scope: REnvironment) -> tuple[RNode, RNode | None]:
    """Return `y ~ x` and `rows` for `y[rows] ~ x[rows]`, where `y` and `x` are columns."""

    def get_rows(node: RNode | None) -> str | None:
        match node:
            case RCall(name="[", positional=[RSymbol(name=name), RCall() as rows]):
                return None if scope.find_scope(name) else format_r(rows)
        return None

    def remove_index(node: RNode) -> RNode | None:
        return node.positional[0] if isinstance(node, RCall) and get_rows(node) else None

    outcome = split_formula(formula)[0]
    indices = {*filter(None, map(get_rows, walk_r(formula)))}
    if not isinstance(outcome, RCall) or indices != {get_rows(outcome)}:
        return formula, None
    return substitute_nodes(formula, remove_index), outcome.positional[1]


def expand_matrices(
    formula: RNode, call: RInvocation, scope: REnvironment, data: SymbolicFrame
) -> RNode:
    """Replace each added term that is a matrix of listed columns by the sum of those columns."""

    def expand_term(node: RNode) -> RNode:
        is_name = isinstance(node, RSymbol) and not data.has_column(
            node.name, call.interpreter.package
        )
        if not (is_name or is_call(node, "as.matrix", "data.matrix")):
            return node
        value = (
            scope.get_variable(format_r(node))
            if is_name
            else call.interpreter.evaluate_node(node, scope)
        )
        frame = value.frame if isinstance(value, RMatrix) else value
        if not isinstance(frame, SymbolicFrame) or not frame.columns:
            return node
        if frame is value and not frame.is_matrix:
            return node
        table = make_call("as.data.frame", node, line=call.location.line)
        columns = (make_call("[[", table, RConstant(n), line=table.line) for n in frame.columns)
        return make_call("(", reduce(partial(make_call, "+"), columns))

    if not isinstance(formula, RCall) or formula.name != "~" or len(formula.arguments) != 2:
        return formula
    terms = {term: expand_term(term) for term in split_operands(formula.arguments[1].value, "+")}
    if all(term is expansion for term, expansion in terms.items()):
        return formula
    return substitute_nodes(formula, terms.get)
