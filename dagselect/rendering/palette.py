"""The colors of tables, plots and graphs, distinguishable with color vision deficiency."""

from dagselect.rendering.blocks import Severity

BLUE = "#0072b2"
GREEN = "#009e73"
RED = "#d55e00"
AMBER = "#e69f00"
PURPLE = "#cc79a7"
SKY = "#56b4e9"
GRAY = "#8a8f98"

SERIES = (BLUE, RED, GREEN, AMBER, PURPLE, SKY, GRAY)
SEVERITY_COLORS: frozendict[Severity, str] = frozendict(
    {
        "plain": GRAY,
        "good": GREEN,
        "bad": RED,
        "warning": AMBER,
        "note": GRAY,
    }
)
