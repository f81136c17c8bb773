"""magrittr's pipe operators."""

from dagselect.specification.readers.r.assignment import assign_target
from dagselect.specification.readers.r.values import REnvironment, RInvocation, is_call
from dagselect.utils.r_syntax import (
    RArgument,
    RCall,
    RFunction,
    RSymbol,
    insert_piped_value,
    split_chain,
)

PIPES = ("%>%", "%.%", "%<>%", "%T>%", "%$%")


def evaluate_pipeline(node: RCall, call: RInvocation) -> object:
    """Evaluate `node`, a chain of `PIPES`."""
    first, steps = split_chain(node, *PIPES)
    if (
        isinstance(first, RSymbol)
        and first.name == "."
        and call.environment.find_scope(".") is None
    ):
        # magrittr reads a pipeline that starts with a dot as a function.
        return call.evaluate_node(RFunction((RArgument(".", RSymbol("")),), node, node.line))
    value = call.evaluate_node(first)
    for operator, step in steps:
        scope = REnvironment(call.environment, {".": value})
        if operator == "%$%":
            scope.frame = call.interpreter.convert_to_frame(value, call.location)
        elif not is_call(step, "{"):
            is_function = not isinstance(step, RCall) or step.name in ("(", "::")
            if is_function or not isinstance(step, RCall):
                step = RCall(step, (), step.line)
            step = insert_piped_value(RSymbol(".", step.line), step, ".")
        result = call.interpreter.evaluate_node(step, scope)
        value = value if operator == "%T>%" else result
    if steps[0][0] == "%<>%":
        assign_target(first, value, call)
    return value
