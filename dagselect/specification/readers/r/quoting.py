"""R's functions that quote code, and those that parse or evaluate it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from dagselect.specification.package import UNKNOWN_TEXT
from dagselect.specification.readers.frames import (
    SymbolicColumn,
    SymbolicFrame,
    UnknownValue,
    UnknownValueError,
    make_opaque_column,
)
from dagselect.specification.readers.r.formulas import substitute_nodes
from dagselect.specification.readers.r.frame_conversion import invalidate_frames
from dagselect.specification.readers.r.loop_analysis import list_code_names
from dagselect.specification.readers.r.model_functions import MODEL_FUNCTIONS
from dagselect.specification.readers.r.values import (
    RBuiltin,
    REnvironment,
    RInvocation,
    RLanguage,
    RPastedColumn,
    RVector,
    format_item,
    format_items,
    get_function_name,
    get_names,
    is_call,
    unpack_list,
)
from dagselect.specification.readers.r.variables import run_in_environment
from dagselect.specification.readers.r.vectors import OPERATOR_NAMES, parse_code
from dagselect.utils.r_syntax import (
    RArgument,
    RCall,
    RConstant,
    RFunction,
    RNode,
    RSymbol,
    format_r,
    make_call,
    split_chain,
)

_UNKNOWN_NAME = "computed_text_"


def convert_to_node(value: object, call: RInvocation) -> RNode:
    """Return code that evaluates to `value`, or to an unknown value."""
    if isinstance(value, RLanguage):
        return value.node
    if isinstance(value, str | float | bool):
        return RConstant(value)
    if isinstance(value, SymbolicColumn | SymbolicFrame | RVector):
        # The code refers to the value by a name that no script can assign.
        variables = call.interpreter.global_environment.variables
        name = f"*value {call.interpreter.step_count} {len(variables)}*"
        variables[name] = value
        return RSymbol(name, call.location.line)
    return make_call("computed text", line=call.location.line)


def inline_promise(symbol: RSymbol, call: RInvocation) -> RNode:
    """Return the code of an argument in `...` that needs a data mask, and otherwise `symbol`."""
    scope = call.environment
    promise = scope.get_variable(f"*code of {symbol.name}*")
    value = scope.get_variable(symbol.name)
    if not (
        isinstance(promise, RLanguage) and isinstance(value, UnknownValue) and not value.inputs
    ):
        return symbol
    origin, names = promise.environment, list_code_names(promise.node)
    hidden = {name for name in names if origin.find_scope(name) is not scope.find_scope(name)}
    values = {name: origin.get_variable(name) for name in hidden}
    if names & {"$", *MODEL_FUNCTIONS} or not all(map(_is_quotable, values.values())):
        return symbol
    return substitute_nodes(
        promise.node,
        lambda node: (
            convert_to_node(values[node.name], call)
            if isinstance(node, RSymbol) and node.name in values
            else None
        ),
    )


def _is_quotable(value: object) -> bool:
    return isinstance(value, str | float | bool | SymbolicColumn | SymbolicFrame | RVector)


def unquote_node(node: RNode, call: RInvocation) -> RNode | None:
    """Return the code that replaces `node` if it is `!!operand`, and otherwise None."""
    match node:
        case RCall(name="!", positional=[RCall(name="!", positional=[operand])]):
            # rlang binds `!!` tightly, so it applies to the first operand only.
            first = split_chain(operand)[0]
            code = convert_to_node(call.evaluate_node(first), call)
            return substitute_nodes(
                operand, lambda child: code if child is first else unquote_node(child, call)
            )
    return None


def _evaluate_quote(call: RInvocation) -> object:
    """Evaluate `quote`, `bquote`, `substitute`, `expr`, `enquo` and `ensym`."""
    (_, node), *others = call.arguments
    scope = call.environment
    bindings = dict(unpack_list(call.evaluate_node(others[0].value))) if others else None

    def find_replacement(child: RNode) -> RNode | None:
        if call.name == "bquote" and isinstance(child, RCall) and child.name == ".":
            return convert_to_node(call.evaluate_node(child.positional[0]), call)
        if call.name in ("expr", "quo"):
            return unquote_node(child, call)
        if call.name == "substitute" and isinstance(child, RSymbol):
            if bindings is not None and child.name in bindings:
                return convert_to_node(bindings[child.name], call)
            promise = scope.variables.get(f"*code of {child.name}*")
            return promise.node if isinstance(promise, RLanguage) and bindings is None else None
        return None

    if call.name in ("enquo", "ensym", "enexpr"):
        promise = scope.get_variable(f"*code of {format_r(node)}*")
        if not isinstance(promise, RLanguage):
            raise UnknownValueError
        if call.name == "ensym" and isinstance(promise.node, RConstant):
            return RLanguage(RSymbol(format_item(promise.node.value)), scope)
        return promise
    return RLanguage(substitute_nodes(node, find_replacement), scope)


def _quote_arguments(call: RInvocation) -> object:
    """Evaluate `exprs`, `quos` or `enquos`."""
    items = []
    for _, node in call.arguments:
        promise = call.environment.get_variable(f"*code of {format_r(node)}*")
        is_promise = isinstance(node, RSymbol) and (
            node.name.startswith("..") or call.name.startswith("en")
        )
        if is_promise and promise:
            items.append(promise)
        else:
            items.append(
                _evaluate_quote(replace(call, name="quo", arguments=(RArgument(None, node),)))
            )
    names = tuple(name or "" for name, _ in call.arguments)
    return RVector(tuple(items), names if any(names) else (), True)


def _build_call(call: RInvocation) -> object:
    """Evaluate `call(name, ...)`, `as.call(list)` or `new_formula(left, right)`."""
    arguments = call.evaluate_arguments()
    if call.name == "as.call":
        arguments = unpack_list(arguments[0][1])
    elif call.name == "new_formula":
        arguments = [(None, "~"), *((None, value) for _, value in arguments[:2] if value)]
    (_, function), *arguments = arguments
    name = format_item(function) if isinstance(function, RLanguage) else get_function_name(function)
    nodes = tuple(RArgument(key, convert_to_node(value, call)) for key, value in arguments)
    if not name or UNKNOWN_TEXT in name:
        raise UnknownValueError
    return RLanguage(RCall(RSymbol(name), nodes, call.location.line), call.environment)


def _evaluate_parse(call: RInvocation) -> object:
    """Parse text, whose unknown parts must be in names, strings, operands or named arguments."""
    value = call.match_values(*(["file", "n"] if call.name == "parse" else []), "text")["text"]
    text = "\n".join(format_items(value))
    if UNKNOWN_TEXT not in text:
        return RLanguage(make_call("{", *parse_code(text, call)), call.environment)
    block = make_call("{", *parse_code(text.replace(UNKNOWN_TEXT, _UNKNOWN_NAME), call))
    if _may_have_unknown_effects(block):
        raise UnknownValueError
    data = make_opaque_column([value]) if isinstance(value, SymbolicColumn) else None

    def restore_unknown(node: RNode) -> RNode | None:
        match node:
            case RCall(name="==", positional=[left, RSymbol(name=name)]) if (
                data and name == _UNKNOWN_NAME
            ):
                operands = substitute_nodes(left, restore_unknown), convert_to_node(data, call)
                return make_call("==", *operands, line=node.line)
            case RConstant(value=str(text)) if _UNKNOWN_NAME in text:
                template = text.replace(_UNKNOWN_NAME, UNKNOWN_TEXT)
                return convert_to_node(
                    RPastedColumn(data.expression, data.frame, template) if data else template, call
                )
            case RSymbol(name=name):
                return RSymbol(name.replace(_UNKNOWN_NAME, UNKNOWN_TEXT), node.line)
            case RCall(arguments=arguments) if _UNKNOWN_NAME not in node.name:
                restored = (
                    RArgument(
                        key and key.replace(_UNKNOWN_NAME, UNKNOWN_TEXT),
                        substitute_nodes(item, restore_unknown),
                    )
                    for key, item in arguments
                )
                return replace(node, arguments=tuple(restored))
            case RCall() | RFunction():
                raise UnknownValueError
        return None

    return RLanguage(substitute_nodes(block, restore_unknown), call.environment)


def _may_have_unknown_effects(node: RNode) -> bool:
    """Return whether unknown text in `node` may be a statement, or a table that is changed."""
    if not isinstance(node, RCall):
        return isinstance(node, RSymbol) and node.name == _UNKNOWN_NAME
    if node.name.startswith("set") or node.name in (":=", "let"):
        return True
    if node.name in ("~", *OPERATOR_NAMES) or (node.name == "$" and len(node.arguments) == 2):
        return node.name == "$" and _may_have_unknown_effects(node.arguments[0].value)
    return any(map(_may_have_unknown_effects, node.positional))


def _evaluate_code(call: RInvocation) -> object:
    """Evaluate `eval`, `eval.parent`, `eval_tidy` or `evalq`."""
    nodes = call.match_arguments("expr", "data" if call.name == "eval_tidy" else "envir")
    node, source = nodes["expr"], nodes.get("envir") or nodes.get("data")
    if call.name == "eval.parent":
        source = make_call("parent.frame", line=call.location.line)
    code = RLanguage(node, call.environment) if call.name == "evalq" else call.evaluate_node(node)
    if _may_be_model_call(call, node, code):
        call.interpreter.models.add_unread("r", call.location, "repeats the call of another model")
    target = source and call.evaluate_node(source)
    if isinstance(target, RVector) and all(get_names(target)):
        scope = REnvironment(call.environment, dict(zip(target.names, target.items, strict=True)))
    elif isinstance(target, SymbolicFrame):
        scope = REnvironment(call.environment, frame=target)
    else:
        scope = call.environment
    return run_in_environment(call, target, scope, partial(_run_code, call, code))


def is_call_accessor(node: RNode) -> bool:
    """Return whether `node` extracts the call of a model, as `model$call` does."""
    match node:
        case RCall(
            name="$" | "[[" | "@", positional=[_, RSymbol(name="call") | RConstant(value="call")]
        ):
            return True
    return is_call(node, "getCall")


def _may_be_model_call(call: RInvocation, node: RNode, code: object) -> bool:
    """Return whether `code`, the value of `node`, may be the call of an earlier model."""
    if not call.interpreter.has_read_model_call or not isinstance(code, UnknownValue):
        return False
    match node:
        case RCall(name="$" | "[[", positional=[container, _]) if is_call_accessor(container):
            # `model$call$data` is only an argument of the call.
            return False
    return not is_call(node, "parse")


def _run_code(call: RInvocation, code: object, scope: REnvironment) -> object:
    if isinstance(code, UnknownValue) and scope.get_mask() is None:
        invalidate_frames(call.interpreter, f"eval() on {call.location}")
    if (
        isinstance(code, RVector)
        and code.items
        and all(isinstance(x, RLanguage) for x in code.items)
    ):
        statements = (convert_to_node(item, call) for item in code.items)
        code = RLanguage(make_call("{", *statements), scope)
    if not isinstance(code, RLanguage):
        return UnknownValue(code.origin) if isinstance(code, UnknownValue) else code
    return call.interpreter.evaluate_node(code.node, scope)


QUOTING_FUNCTIONS: Mapping[str, RBuiltin] = {
    **dict.fromkeys(
        ["quote", "bquote", "substitute", "expr", "quo", "enquo", "ensym", "enexpr"],
        _evaluate_quote,
    ),
    **dict.fromkeys(
        ["exprs", "quos", "enquos", "enexprs", "ensyms", "alist", "expression"], _quote_arguments
    ),
    **dict.fromkeys(["call", "call2", "as.call", "new_formula"], _build_call),
    **dict.fromkeys(["parse", "str2expression"], _evaluate_parse),
    **dict.fromkeys(["eval", "eval.parent", "eval_tidy", "evalq"], _evaluate_code),
}
