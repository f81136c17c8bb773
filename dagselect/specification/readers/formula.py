"""The reader for formulas and control lists."""

import re
from collections.abc import Callable, Sequence

from dagselect.errors import OptionError
from dagselect.formula.expressions import FormulaError
from dagselect.formula.parser import parse_formula
from dagselect.formula.terms import Formula, Term
from dagselect.specification.specification import Specification

_OUTCOME_PATTERN = re.compile(r"\s*[^~∼˜\s][^~∼˜]*[~∼˜]")


def is_formula(text: str) -> bool:
    """Return whether `text` has an outcome followed by a tilde."""
    return bool(_OUTCOME_PATTERN.match(text))


def read_formula(
    text: str, get_column_names: Callable[[], Sequence[str]], dialect: str | None = None
) -> Specification:
    """Read a formula. `get_column_names` is called only if a `.` may have to be expanded."""
    return Specification(parse_formula(text, get_column_names() if "." in text else (), dialect))


def read_control_terms(text: str, outcome: str, is_variable: Callable[[str], bool]) -> Formula:
    """Read one item of a control list: one name, several names, or a formula's right-hand side."""
    if not re.fullmatch(r"[\w.,\s]*", text):
        formula = parse_formula(text)
        if formula.outcome is not None:
            raise OptionError(
                f"{text!r} is a whole model, inside a list. Pass one model at a time."
            )
        return formula
    words = re.findall(r"[\w.]+", text)
    if not words:
        raise FormulaError("The model is empty. For no controls, pass [].")
    if not is_variable(words[0]) and words[1:2] == [outcome]:
        raise FormulaError(
            f"{words[0]!r} is not a supported Stata command. Write the model as a regress, reghdfe "
            "or areg line, or as a formula."
        )
    names = words if is_variable(words[0]) or "," in text else [text.strip()]
    return Formula(None, tuple(map(Term.from_column, names)))
