"""What R code that cannot be evaluated depends on: the variables and columns that it names."""

from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from dagselect.specification.readers.frames import (
    SymbolicFrame,
    UnknownValue,
    UnknownValueError,
    find_frame,
)
from dagselect.specification.readers.r.alternatives import RAlternatives
from dagselect.specification.readers.r.closures import list_closures
from dagselect.specification.readers.r.files import find_file_function
from dagselect.specification.readers.r.loop_analysis import list_assigned_names, list_code_names
from dagselect.specification.readers.r.model_functions import MODEL_FUNCTIONS
from dagselect.specification.readers.r.package_functions import find_package_function
from dagselect.specification.readers.r.purity import (
    INDIRECT_FUNCTIONS,
    combine_inputs,
    find_function_value,
    is_pure_function,
    list_inputs,
)
from dagselect.specification.readers.r.values import (
    RClosure,
    REnvironment,
    RInvocation,
    RLanguage,
    get_function_name,
)
from dagselect.utils.r_syntax import RCall, RConstant, RFunction, RNode, RSymbol, make_call, walk_r

_MAX_VISITED_NODES = 1_000
_ASSIGNMENTS = ("<-", "=", "for")
_CONTROL_FUNCTIONS = (
    *_ASSIGNMENTS, "if", "while", "repeat", "return", "stop", "switch", "tryCatch", "%>%",
    "suppressWarnings", "sapply", "vapply", "lapply", "mapply", "Map", "Reduce", "replicate",
    "message", "cat", "print", "warning", "stopifnot", "library", "require", "set.seed", "gc",
    "invisible", "data.frame", "tibble", "data.table", "flush.console", "txtProgressBar",
)  # fmt: skip
_STATEMENTS = (*_ASSIGNMENTS, "{", "if", "while")
_FRAME_SELECTORS = ("[", "[[", "%>%", "select", "subset")
# These find their columns or variables by name.
_LOOKUPS = ("across", "c_across", "pick", "if_any", "if_all", "get", "get0", "glue", "str_glue")
_EFFECTS = frozenset({*_ASSIGNMENTS, "<<-", ":=", "let", "assign", *MODEL_FUNCTIONS})
# A selection that is evaluated again does not repeat the selections in its own code.
_IS_SELECTING = ContextVar("is_selecting", default=False)


def bound_code(node: RCall, call: RInvocation, result: UnknownValue) -> UnknownValue:
    """Return `result`, the value of `node`, with its inputs if the code determines them."""
    if call.name in _STATEMENTS:
        return result
    try:
        inspector = _CodeInspector(call, node)
        inputs = list(inspector.list_sources(node, call.environment, frozenset()))
        return replace(result, inputs=combine_inputs(call, inputs))
    except UnknownValueError, RecursionError:
        return result


@dataclass
class _CodeInspector:
    call: RInvocation
    root: RCall
    node_count: int = 0
    closures: set[RClosure] = field(default_factory=set)
    functions: list[RFunction] = field(default_factory=list)

    def list_sources(
        self, node: RNode, scope: REnvironment, local_names: frozenset[str]
    ) -> Iterator[object]:
        """Yield the columns that `node` can read, or raise `UnknownValueError`.

        The values of `local_names` come from code that is inspected too.
        """
        self.node_count += 1
        if self.node_count > _MAX_VISITED_NODES:
            raise UnknownValueError
        match node:
            case RConstant() | RSymbol(name="" | "next" | "break"):
                pass
            case RSymbol(name=name) if name in local_names:
                pass
            case RSymbol():
                yield from self._list_value_sources(self._evaluate_node(node, scope))
            case RFunction(parameters=parameters, body=body):
                self.functions.append(node)
                names = {name or "" for name, _ in parameters} | _list_new_names(body, scope)
                for part in (body, *(default for _, default in parameters)):
                    yield from self.list_sources(part, scope, local_names | names)
            case RCall() if column := self._find_column(node, scope, local_names):
                yield from list_inputs(column)
            case RCall() if (inputs := self._list_selected(node, scope, local_names)) is not None:
                yield from inputs
            case RCall(name="do.call", arguments=[(None | "what", function), (_, arguments)]):
                yield from self._list_applied_sources(function, arguments, scope, local_names)
            case RCall(name="$" | "@", positional=[container, _]):
                yield from self.list_sources(container, scope, local_names)
            case RCall(name="~", positional=[body]) if scope.get_mask() is not None:
                yield from self.list_sources(body, scope, local_names | {".x", ".y"})
            case RCall(name="", function=RCall() as function, arguments=arguments):
                for part in (function, *(item for _, item in arguments)):
                    yield from self.list_sources(part, scope, local_names)
            case RCall():
                yield from self._list_call_sources(node, scope, local_names)
            case _:
                raise UnknownValueError

    def _list_call_sources(
        self, node: RCall, scope: REnvironment, local_names: frozenset[str]
    ) -> list[object]:
        name = node.name
        if not name or name in INDIRECT_FUNCTIONS or find_file_function(name):
            raise UnknownValueError
        if name in ("::", ":::"):
            return list(self._list_value_sources(self._evaluate_node(node, scope)))
        sources = [
            source
            for _, argument in node.arguments
            for source in self.list_sources(argument, scope, local_names)
        ]
        function = scope.get_variable(name)
        if isinstance(function, RAlternatives) and list_closures(function):
            raise UnknownValueError
        if is_pure_function(name) and not isinstance(function, RClosure):
            return sources
        if name not in local_names and (value := find_function_value(name, scope)):
            return [*sources, *list_inputs(value)]
        if not isinstance(function, RClosure):
            function = find_package_function(replace(self.call, name=name))
        if function is not None:
            return [*sources, *self._list_value_sources(function)]
        # A function that is not known may fetch data, if it is given none.
        is_given_data = find_frame(sources) or any(
            isinstance(item, RSymbol) and item.name in local_names for item in walk_r(node)
        )
        if not (is_given_data or name in local_names or name in _CONTROL_FUNCTIONS):
            raise UnknownValueError
        return sources

    def _list_applied_sources(
        self, function: RNode, arguments: RNode, scope: REnvironment, local_names: frozenset[str]
    ) -> list[object]:
        """Return the sources of `do.call(function, arguments)`."""
        if isinstance(function, RSymbol) and function.name in local_names:
            raise UnknownValueError
        if isinstance(function, RSymbol) and not scope.find_scope(function.name):
            value: object = function.name
        elif isinstance(function, RCall) and function.name != "::":
            raise UnknownValueError
        else:
            value = self._evaluate_node(function, scope)
        name = "c" if isinstance(value, RClosure) else get_function_name(value)
        sources = self._list_call_sources(make_call(name, arguments), scope, local_names)
        return [*sources, *self._list_value_sources(value if name == "c" else None)]

    def _list_selected(
        self, node: RCall, scope: REnvironment, local_names: frozenset[str]
    ) -> list[object] | None:
        """Return the columns that `node` selects or looks up, if it can be evaluated again."""
        if node.name in _FRAME_SELECTORS and node.arguments:
            table = node.arguments[0].value
            is_selection = isinstance(table, RSymbol) and isinstance(
                scope.get_variable(table.name), SymbolicFrame
            )
        else:
            is_selection = node.name in _LOOKUPS
        if not is_selection or node is self.root or _IS_SELECTING.get():
            return None
        names = list_code_names(node)
        assigned = (
            list_assigned_names(code, _ASSIGNMENTS) for code in (self.root, *self.functions)
        )
        if names & local_names.union(_EFFECTS, *assigned):
            return None
        if any(isinstance(scope.get_variable(name), RClosure) for name in names):
            return None
        with _IS_SELECTING.set(True):
            value = self._evaluate_node(node, scope)
        try:
            return list(list_inputs(value))
        except UnknownValueError:
            return None

    def _list_value_sources(self, value: object) -> Iterator[object]:
        if isinstance(value, RClosure):
            if value not in self.closures:
                self.closures.add(value)
                yield from self.list_sources(value.definition, value.environment, frozenset())
        elif isinstance(value, RLanguage):
            yield from self.list_sources(value.node, value.environment, frozenset())
        else:
            yield from list_inputs(value)

    def _find_column(
        self, node: RCall, scope: REnvironment, local_names: frozenset[str]
    ) -> object | None:
        """Return the column of `d$x` or `d[["x"]]`, which do not read the rest of `d`."""
        match node.name, node.positional:
            case ("$", [RSymbol(name=table), RSymbol(name=name)]) | (
                "[[" | "[",
                [RSymbol(name=table), RConstant(value=str(name))]
                | [RSymbol(name=table), RSymbol(name=""), RConstant(value=str(name))],
            ) if table not in local_names:
                if isinstance(frame := scope.get_variable(table), SymbolicFrame):
                    return frame.get_column(name)
        return None

    def _evaluate_node(self, node: RNode, scope: REnvironment) -> object:
        return self.call.interpreter.evaluate_node(node, scope)


def _list_new_names(body: RNode, scope: REnvironment) -> set[str]:
    """Return the names that `body` assigns, and that have no value outside it."""
    targets = (
        node.arguments[0].value
        for node in walk_r(body)
        if isinstance(node, RCall) and node.name in _ASSIGNMENTS and node.arguments
    )
    return {
        target.name
        for target in targets
        if isinstance(target, RSymbol) and not scope.find_scope(target.name)
    }
