"""The functions that set fixest's formula macros and its default arguments."""

from collections.abc import Mapping

from dagselect.specification.readers.frames import UnknownValueError
from dagselect.specification.readers.r.formulas import expand_fixest_macros
from dagselect.specification.readers.r.values import RBuiltin, RInvocation, format_items
from dagselect.specification.readers.r.vectors import convert_to_language
from dagselect.utils.r_syntax import RConstant, make_call


def _define_macros(call: RInvocation) -> object:
    macros = call.interpreter.fixest_macros
    values = call.match_values("fml", "...")
    formula, previous = values.pop("fml", None), dict(macros)
    macros.update(values)
    if call.name == "setFixest_fml":
        if not call.interpreter.control_flow.is_unconditional():
            for name in values.keys() & previous.keys():
                if format_items(values[name]) != format_items(previous[name]):
                    macros[name] = call.make_unknown()
        return None
    try:
        if not all(name.startswith("..") for name in values):
            raise UnknownValueError
        return expand_fixest_macros(convert_to_language(formula, call), call)
    finally:
        macros.clear()
        macros.update(previous)


def _set_fixest_defaults(call: RInvocation) -> object:
    defaults = call.interpreter.fixest_defaults
    if call.name == "setFixest_ssc":
        defaults["ssc"] = RConstant(None)
        return None
    previous = dict(defaults)
    if any(name == "reset" for name, _ in call.arguments):
        defaults.clear()
    defaults.update((name, node) for name, node in call.arguments if name and name != "reset")
    if not call.interpreter.control_flow.is_unconditional():
        # The previous default may still apply, so the value is that of an unknown function.
        unknown = make_call(call.name + "_default", line=call.location.line)
        defaults |= {name: unknown for name in previous if defaults.get(name) is not previous[name]}
    return None


FIXEST_SETTERS: Mapping[str, RBuiltin] = {
    **dict.fromkeys(["setFixest_estimation", "setFixest_ssc"], _set_fixest_defaults),
    **dict.fromkeys(["setFixest_fml", "xpd"], _define_macros),
}
