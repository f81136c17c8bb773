"""A Griffe extension for the signatures and docstrings that are completed at import time."""

import inspect
import re

import griffe

DOCS_PLACEHOLDER = "{shared_options}"
DECORATOR_PATH = "dagselect.effects.options.accept_shared_options"
OPTIONS_CLASS_PATH = "dagselect.effects.options.SharedOptions"
CHOICES_PATTERN = re.compile(r"^(\w+ : )\{(.*)\}", re.MULTILINE)


class RuntimeSignatures(griffe.Extension):
    """Import the objects that take the shared options, and document them as `help()` does."""

    def on_object(
        self, *, obj: griffe.Object, loader: griffe.GriffeLoader, **kwargs: object
    ) -> None:
        if obj.docstring and DOCS_PLACEHOLDER in obj.docstring.value.splitlines():
            obj.docstring.value = inspect.getdoc(griffe.dynamic_import(obj.path))
        if obj.docstring:
            # Griffe reports the first of `{"a", "b"}` as the default, whatever the signature has.
            obj.docstring.value = CHOICES_PATTERN.sub(r"\1one of \2", obj.docstring.value)
        if isinstance(obj, griffe.Function) and any(
            decorator.callable_path == DECORATOR_PATH for decorator in obj.decorators
        ):
            obj.parameters = build_parameters(obj, loader.modules_collection[OPTIONS_CLASS_PATH])


def build_parameters(function: griffe.Function, shared_options: griffe.Class) -> griffe.Parameters:
    """Return the run-time parameters of `function`, with annotations as written in the source."""
    signature = inspect.signature(griffe.dynamic_import(function.path))
    parameters = []
    for name, parameter in signature.parameters.items():
        if name in function.parameters:
            parameters.append(function.parameters[name])
            continue
        parameters.append(
            griffe.Parameter(
                name,
                annotation=shared_options[name].annotation,
                kind=griffe.ParameterKind.keyword_only,
                default=repr(parameter.default),
            )
        )
    return griffe.Parameters(*parameters)
