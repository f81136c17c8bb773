"""Searches of all the R scripts of a package, for functions that a script does not source."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dagselect.errors import DagselectError
from dagselect.specification.package import ScriptPackage, read_script_text
from dagselect.specification.readers.chunks import extract_chunks
from dagselect.specification.readers.frames import UnknownValue
from dagselect.specification.readers.r.values import RClosure, RInvocation
from dagselect.utils.r_syntax import RCall, RFunction, RSymbol, format_r, parse_r

_DEFINING_SCRIPTS = "R scripts by the functions that they define"
_FUNCTION_DEFINITIONS = "R function definitions by script"
_DEFINITION = re.compile(r"(?<![\w.])([\w.]++)\s*+(?:<-|=)\s*+(?:function|\\)")
_MAX_DEFINITIONS = 5


def find_package_function(call: RInvocation) -> RClosure | None:
    """Return the function that `call` names, if all the scripts that define it agree."""
    package = call.interpreter.package
    paths = list_defining_scripts(package, call.name)
    if not 0 < len(paths) <= _MAX_DEFINITIONS or is_unknown_function(call):
        return None
    definitions = [_read_definitions(package, path).get(call.name) for path in paths]
    first, *others = definitions
    if first is None or len(set(paths)) < len(paths):
        return None
    if not all(other and format_r(other) == format_r(first) for other in others):
        return None
    return RClosure(first, call.interpreter.global_environment, paths[0])


def is_unknown_function(call: RInvocation) -> bool:
    """Return whether the name of `call` is a variable that may hold a function."""
    return isinstance(call.environment.get_variable(call.name), UnknownValue)


def list_defining_scripts(package: ScriptPackage, name: str) -> list[Path]:
    """Return the script of each definition of the function `name`."""
    if _DEFINING_SCRIPTS not in package.shared_state:
        index = package.shared_state[_DEFINING_SCRIPTS] = {}
        for path, code in _read_r_scripts(package):
            for function_name in _DEFINITION.findall(code):
                index.setdefault(function_name, []).append(path)
    return package.shared_state[_DEFINING_SCRIPTS].get(name, [])


def _read_definitions(package: ScriptPackage, path: Path) -> dict[str, RFunction]:
    """Return the functions that are defined at the top level of an R script."""
    scripts = package.shared_state.setdefault(_FUNCTION_DEFINITIONS, {})
    if path not in scripts:
        scripts[path] = {}
        with suppress(DagselectError):
            code = read_script_text(path)
            code = code if path.suffix.lower() == ".r" else extract_chunks(code, "r")
            for statement in parse_r(code, recover=True):
                match statement:
                    case RCall(
                        name="<-" | "=", positional=[RSymbol(name=name), RFunction() as definition]
                    ):
                        scripts[path][name] = definition
    return scripts[path]


def search_scripts(package: ScriptPackage, pattern: str) -> bool:
    """Return whether the Python regular expression `pattern` occurs in any R script."""
    results = package.shared_state.setdefault("searches of R scripts by pattern", {})
    if pattern not in results:
        results[pattern] = any(re.search(pattern, code) for _, code in _read_r_scripts(package))
    return results[pattern]


def _read_r_scripts(package: ScriptPackage) -> Iterator[tuple[Path, str]]:
    """Yield the path and the text of each readable R script or document."""
    for path in package.files:
        if path.suffix.lower() in (".r", ".rmd", ".qmd"):
            with suppress(DagselectError):
                yield path, read_script_text(path)
