"""R's functions that convert between text, symbols and formulas, and that take formulas apart."""

from collections.abc import Mapping
from dataclasses import replace

from dagselect.errors import LimitError
from dagselect.formula.expressions import Column, FormulaError
from dagselect.formula.r_expressions import match_arguments
from dagselect.formula.r_formula import RFormulaParser, split_formula
from dagselect.specification.readers.frames import UnknownValueError
from dagselect.specification.readers.r.formulas import list_formula_variables
from dagselect.specification.readers.r.signatures import (
    RValues,
    ValueFunction,
    bind_parameters,
    discard_call,
    split_names,
)
from dagselect.specification.readers.r.values import (
    RInvocation,
    RLanguage,
    RVector,
    format_item,
    format_items,
    get_number,
    get_scalar,
    get_strings,
    is_call,
    make_vector,
)
from dagselect.specification.readers.r.vectors import convert_to_language, join_strings, parse_code
from dagselect.utils.r_syntax import RNode, RSymbol, format_r, make_call, walk_r

_DISTRIBUTION_PARAMETERS = ("sigma", "shape", "phi", "nu", "zi", "hu", "zoi", "coi", "disc")


def _convert_to_formula(call: RInvocation, arguments: RValues) -> object:
    # An option such as `rhs` or `type` selects a part of the formula.
    (value,) = (value for name, value in arguments if name != "env")
    if isinstance(value, RVector) and len(value.items) > 1 and call.name.endswith("formula"):
        # R reads the strings as lines, and disregards all but the first statement.
        return RLanguage(parse_code("\n".join(get_strings(value)), call)[0], call.environment)
    return convert_to_language(getattr(value, "formula", value), call)


def _evaluate_reformulate(call: RInvocation, arguments: RValues) -> object:
    values = match_arguments(arguments, ("termlabels", "response", "intercept"))
    right = join_strings(" + ", format_items(values["termlabels"]))
    right += "" if get_number(values.get("intercept", True)) else " - 1"
    return convert_to_language(f"{''.join(format_items(values.get('response')))} ~ {right}", call)


def _make_symbols(call: RInvocation, arguments: RValues) -> object:
    symbols = [RLanguage(RSymbol(name), call.environment) for name in get_strings(arguments[0][1])]
    return make_vector(symbols) if call.name == "syms" else get_scalar(make_vector(symbols))


def list_known_nodes(code: RLanguage) -> list[RNode]:
    """Return all the nodes of `code`, unless a part of it comes from unknown text."""
    nodes = list(walk_r(code.node))
    if any(is_call(node, "computed text") for node in nodes):
        raise UnknownValueError
    return nodes


def _list_variables(call: RInvocation, arguments: RValues) -> object:
    nodes = list_known_nodes(convert_to_language(arguments[0][1], call))
    return make_vector(dict.fromkeys(node.name for node in nodes if isinstance(node, RSymbol)))


def _get_formula(value: object) -> RLanguage:
    if not isinstance(formula := getattr(value, "formula", value), RLanguage):
        raise UnknownValueError
    return formula


def _get_side(value: object, index: int) -> object:
    node = split_formula((formula := _get_formula(value)).node)[index]
    return node and replace(formula, node=node)


def _list_term_labels(formula: object) -> list[str]:
    """Return the terms of `formula` as `terms()` lists them: by degree, and without offsets."""
    if not isinstance(formula, RLanguage):
        raise UnknownValueError
    list_known_nodes(formula)
    variables: list[str] = []

    def name_variable(node: RNode) -> Column:
        variables.append(format_r(node))
        return Column(variables[-1])

    try:
        terms = RFormulaParser("lm", name_variable).parse_tree(formula.node).terms
    except FormulaError, LimitError:
        raise UnknownValueError from None
    labels = sorted((sorted(term.columns, key=variables.index) for term in terms), key=len)
    return [":".join(names) for names in labels if not names[0].startswith("offset(")]


def _get_attribute(value: object, name: object = "term.labels") -> object:
    if name != "term.labels":
        raise UnknownValueError
    return make_vector(_list_term_labels(value))


def _combine_formulas(call: RInvocation, arguments: RValues) -> object:
    """Evaluate brms's `bf`. The formula of another parameter conditions only partially."""
    if len(arguments) == 1:
        return arguments[0][1]
    formula, *others = (_get_formula(value) for name, value in arguments if name != "family")
    left, right = split_formula(formula.node)
    for other in others:
        parameter, terms = split_formula(other.node)
        if getattr(parameter, "name", "") not in _DISTRIBUTION_PARAMETERS:
            raise UnknownValueError
        for variable in list_formula_variables(terms):
            right = make_call("+", right, make_call("offset", variable, line=call.location.line))
    return replace(formula, node=make_call("~", left, right)) if left else formula


LANGUAGE_FUNCTIONS: Mapping[str, ValueFunction] = split_names({
    "as.formula formula as.Formula Formula str2lang parse_expr": _convert_to_formula,
    "parse_exprs": lambda call, arguments: make_vector(
        convert_to_language(text, call) for text in get_strings(arguments[0][1])
    ),
    "reformulate": _evaluate_reformulate,
    "as.name as.symbol sym syms": _make_symbols,
    "all.vars": _list_variables,
    "bf brmsformula": _combine_formulas,
}) | discard_call({
    "f_lhs": bind_parameters("f", lambda value: _get_side(value, 0)),
    "f_rhs": bind_parameters("f", lambda value: _get_side(value, 1)),
    "terms": bind_parameters("x", _get_formula),
    "labels attr": bind_parameters("x which", _get_attribute),
    "deparse deparse1 as_name as_label quo_name as_string expr_text quo_text": (
        lambda arguments: format_item(arguments[0][1])
    ),
})  # fmt: skip
