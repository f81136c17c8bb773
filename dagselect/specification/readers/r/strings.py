"""R's functions that format and cut constant strings."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from dagselect.specification.package import UNKNOWN_TEXT
from dagselect.specification.readers.frames import (
    SymbolicColumn,
    UnknownValueError,
    find_frame,
    make_opaque_column,
)
from dagselect.specification.readers.r.signatures import (
    ConstantFunction,
    RValues,
    ValueFunction,
    bind_parameters,
    copy_names,
    discard_call,
    recycle_vectors,
    split_names,
    vectorize_function,
)
from dagselect.specification.readers.r.values import (
    MAX_STRING_LENGTH,
    REnvironment,
    RInvocation,
    RPastedColumn,
    RVector,
    format_item,
    format_items,
    get_items,
    get_string,
    is_constant,
    make_vector,
)
from dagselect.specification.readers.r.vectors import (
    format_strings,
    interpolate_template,
    join_strings,
    parse_code,
    split_template,
)

_MAX_WIDTH = 5_000
_RESERVED_WORDS = (
    "if", "else", "repeat", "while", "function", "for", "in", "next", "break", "TRUE", "FALSE",
    "NULL", "Inf", "NaN", "NA",
)  # fmt: skip
_FIELD = re.compile(r"%(?:%|(?:(\d)\$)?([-+0]?\d{0,2}(?:\.\d\d?)?[sdifeg]))")


def _format_template(call: RInvocation, arguments: RValues) -> object:
    template, *values = (value for _, value in sorted(arguments, key=lambda a: a[0] != "fmt"))
    if isinstance(template, RVector) and len(template.items) > 1:
        rows = recycle_vectors([*map(get_items, (template, *values))])
        return make_vector(_format_template(call, [(None, x) for x in row]) for row in rows)
    pieces = _FIELD.split(get_string(template))
    if "%" in "".join(pieces[::3]):
        raise UnknownValueError
    vectors, next_index = [[pieces[0]]], 0
    for position, field, literal in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        if field is None:
            vectors.append(["%" + literal])
            continue
        strings = format_items(values[int(position) - 1 if position else next_index])
        vectors += [[_format_field(field, string) for string in strings], [literal]]
        next_index += not position
    results = [join_strings("", parts) for parts in recycle_vectors(vectors)]
    if any(isinstance(value, SymbolicColumn) for value in values):
        column = make_opaque_column(values)
        return RPastedColumn(column.expression, column.frame, format_item(make_vector(results)))
    return make_vector(results)


def _format_field(field: str, text: str) -> str:
    if UNKNOWN_TEXT in text or text == "NA":
        return text
    return f"%{field}" % (text if field.endswith("s") else float(text))


def _evaluate_glue(call: RInvocation, arguments: RValues) -> object:
    variables = {name: value for name, value in arguments if name}
    texts = [value for name, value in arguments if not name]
    template = get_string(variables.pop(".sep", "")).join(map(get_string, texts))
    variables.pop(".trim", None)
    if any(name.startswith(".") or name in ("env", "string") for name in variables):
        raise UnknownValueError
    call = replace(call, environment=REnvironment(call.environment, variables))
    if call.name == "str_interp":
        if re.search(r"\$\[|(?<!\$)\{", template):
            raise UnknownValueError
        template = template.replace("${", "{")
    if call.environment.get_mask() is not None:
        fields = [
            call.evaluate_node(parse_code(code, call)[-1])
            for code in split_template(template)[1::2]
        ]
        if find_frame(fields):
            return make_opaque_column(fields)
    return make_vector(interpolate_template(template, call))


def _pad_string(text: str, width: float, side: str = "left", character: str = " ") -> str:
    return {"left": str.rjust, "right": str.ljust}[side](text, _check_width(width), character)


def _check_width(width: float) -> int:
    if not 0 <= width <= _MAX_WIDTH:
        raise UnknownValueError
    return int(width)


def _format_number(
    number: float, width: float = 0, digits: float = -1, mode: str = "g", flag: str = ""
) -> str:
    """Evaluate `formatC` with fixed decimals, or for a whole number."""
    is_whole = (
        digits < 0 and not number % 1 and (mode == "d" or (mode == "g" and abs(number) < 1e4))
    )
    if flag not in ("", "0") or not (is_whole or (digits >= 0 and mode == "f")):
        raise UnknownValueError
    precision = "" if is_whole else f".{_check_width(digits)}"
    return f"%{flag}{_check_width(width) or ''}{precision}{mode}" % number


def _make_valid_name(text: str) -> str:
    if not text.isascii() or text in _RESERVED_WORDS:
        raise UnknownValueError
    return re.sub(r"[^\w.]", ".", text if re.match(r"[A-Za-z]|\.(?!\d)", text) else f"X{text}")


def _take_substring(text: str, start: float = 1, stop: float = MAX_STRING_LENGTH) -> str:
    return text[max(int(start) - 1, 0) : max(int(stop), 0)]


def _take_slice(text: str, start: float = 1, stop: float = -1) -> str:
    """Evaluate stringr's `str_sub`, which counts a negative position from the end."""
    return _take_substring(text, *(i + len(text) + 1 if i < 0 else i for i in (start, stop)))


def _trim_string(text: str, side: str = "both") -> str:
    return {"b": str.strip, "l": str.lstrip, "r": str.rstrip}[side[0]](text)


def _map_strings(function: Callable[[str], str], *, keeps_names: bool = True) -> ConstantFunction:
    """Apply `function` to strings that may be partly unknown."""

    def apply_function(value: object) -> object:
        strings = [*map(function, format_strings(value))]
        if not is_constant(value) or len(strings) != len(items := get_items(value)):
            return make_vector(strings)
        results = [
            text if item == item else item for text, item in zip(strings, items, strict=True)
        ]
        return copy_names(results, value if keeps_names else None)

    return bind_parameters("x", apply_function)


def _trim_strings(arguments: RValues) -> object:
    if len(arguments) == 1:
        return _map_strings(str.strip)([(None, arguments[0][1])])
    options = [("side" if name == "which" else name, value) for name, value in arguments]
    return vectorize_function("string side", _trim_string)(options)


STRING_FUNCTIONS: Mapping[str, ValueFunction] = split_names({
    "sprintf": _format_template,
    "glue str_glue str_interp": _evaluate_glue,
}) | discard_call({
    "as.character noquote enc2utf8": _map_strings(str, keeps_names=False),
    "tolower": _map_strings(str.lower),
    "toupper": _map_strings(str.upper),
    "trimws str_trim": _trim_strings,
    "str_squish": vectorize_function("string", lambda text: " ".join(text.split())),
    "startsWith": vectorize_function("x prefix", lambda text, prefix: text.startswith(prefix)),
    "endsWith": vectorize_function("x suffix", lambda text, suffix: text.endswith(suffix)),
    "substr": vectorize_function("x #start #stop", _take_substring),
    "substring": vectorize_function("text #first #last", _take_substring),
    "str_sub": vectorize_function("string #start #end", _take_slice),
    "str_pad": vectorize_function("string #width side pad", _pad_string),
    "formatC": vectorize_function("#x #width #digits format flag", _format_number),
    "nchar str_length": vectorize_function("x", lambda text: len(text)),
    "nzchar": vectorize_function("x", lambda text: bool(text), True),
    "make.names": vectorize_function("names", _make_valid_name, "NA."),
    "basename": vectorize_function("path", lambda path: path.rstrip("/").rpartition("/")[2]),
    "file_path_sans_ext": vectorize_function(
        "x", lambda path: re.sub(r"(?<=[^.])\.[^\W_]+$", "", path)
    ),
})  # fmt: skip
