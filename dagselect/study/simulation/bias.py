"""The asymptotic bias and variance of a regression."""

import math
from dataclasses import dataclass

lazy import pandas as pd

from dagselect.errors import OptionError
from dagselect.rendering.blocks import Block, Paragraph, Table
from dagselect.rendering.result import Result
from dagselect.utils.formatting import format_count, format_list, format_number

_DISPLAYED_SAMPLE_SIZE = 1_000


@dataclass(frozen=True, repr=False)
class Bias(Result):
    """The asymptotic behaviour of OLS with given controls. `LinearModel.regression` returns it.

    Attributes
    ----------
    treatment, outcome : str
        The variables whose effect is estimated.
    controls : tuple of str
        The regression's controls.
    effect : float
        The true effect.
    bias : float
        The probability limit of OLS, minus `effect`.
    avar : float
        The limit of n times the variance of OLS.
    exact : bool
        False if binary variables leave no closed form, so that one large sample was used.
    drawn : int
        The number of coefficients that were drawn at random.
    selected : tuple of str
        The selection nodes. The effect is that among the selected units.

    Examples
    --------
    >>> from dagselect.study.simulation import LinearModel
    >>> limit = LinearModel("z -> {x y}; x -> y", beta=1).regression((), treatment="x", outcome="y")
    >>> round(limit.coef, 9), limit.effect, round(limit.se(300), 4)
    (1.5, 1.0, 0.05)
    """

    treatment: str
    outcome: str
    controls: tuple[str, ...]
    effect: float
    bias: float
    avar: float
    exact: bool
    drawn: int
    selected: tuple[str, ...] = ()

    @property
    def coef(self) -> float:
        """The probability limit of the OLS coefficient."""
        return self.effect + self.bias

    def se(self, n: int) -> float:
        """Compute the asymptotic standard error.

        Parameters
        ----------
        n : int
            The sample size.

        Returns
        -------
        float
            The square root of `avar / n`.

        Examples
        --------
        >>> Bias("x", "y", (), effect=1, bias=0, avar=4, exact=True, drawn=0).se(100)
        0.2
        """
        if not n > 0:
            raise OptionError(f"n={n!r} is not a sample size. Give a number of rows.")
        return math.sqrt(self.avar / n)

    def rmse(self, n: int) -> float:
        """Compute the asymptotic root mean squared error.

        Parameters
        ----------
        n : int
            The sample size.

        Returns
        -------
        float
            The square root of the squared bias plus the variance.

        Examples
        --------
        >>> Bias("x", "y", (), effect=1, bias=3, avar=1600, exact=True, drawn=0).rmse(100)
        5.0
        """
        return math.hypot(self.bias, self.se(n))

    def to_frame(self) -> pd.DataFrame:
        """Convert to one row, which can be concatenated with those of other control sets.

        Returns
        -------
        pandas.DataFrame
            The columns `effect`, `coef`, `bias` and `avar`, indexed by the controls.

        Examples
        --------
        >>> Bias("x", "y", (), effect=1, bias=0, avar=4, exact=True, drawn=0).to_frame().shape
        (1, 4)
        """
        return pd.DataFrame(
            {"effect": self.effect, "coef": self.coef, "bias": self.bias, "avar": self.avar},
            index=pd.Index([", ".join(self.controls) or "none"], name="controls"),
        )

    def to_blocks(self) -> list[Block]:
        controls = format_list(self.controls, empty="nothing")
        header = ["true effect", "OLS tends to", "bias", f"se at n = {_DISPLAYED_SAMPLE_SIZE:,}"]
        row = [format_number(value, signed=True) for value in (self.effect, self.coef, self.bias)]
        row.append(format_number(self.se(_DISPLAYED_SAMPLE_SIZE)))
        blocks: list[Block] = [
            Paragraph(f"{self.outcome} on {self.treatment}, controlling for {controls}:"),
            Table(header, [row], align="rrrr"),
        ]
        if not self.exact:
            note = (
                "These values come from one large sample, so they have a small simulation error. "
                "With binary variables, a linear regression can differ from the average effect "
                "even when the controls are valid."
            )
            blocks.append(Paragraph(note, "note"))
        return blocks + build_model_notes(self.drawn, self.selected)


def build_model_notes(drawn_count: int, selection_nodes: tuple[str, ...] = ()) -> list[Block]:
    """Build the notes that qualify a result under selection or with drawn coefficients."""
    notes = []
    if selection_nodes:
        notes.append(
            "The true effect is the average among the units selected on "
            f"{format_list(selection_nodes)}. It can differ from the population's effect."
        )
    if drawn_count:
        notes.append(
            f"The graph left {format_count(drawn_count, 'coefficient')} to be drawn at random, so "
            "the size and sign of any bias are an illustration. State your own with [beta=...]."
        )
    return [Paragraph(note, "note") for note in notes]
