"""The E-value of VanderWeele and Ding (2017)."""

import math
from dataclasses import dataclass

from dagselect.rendering.blocks import Block, Paragraph
from dagselect.rendering.result import Result, to_json_dict
from dagselect.utils.formatting import format_interval, format_number

# exp(0.91 * d) approximates the risk ratio of a standardized mean difference d.
LOG_RATIO_PER_STANDARD_DEVIATION = 0.91


@dataclass(frozen=True, repr=False)
class EValue(Result):
    """The least strength of an unmeasured confounder that could explain away an estimate.

    The strength is a risk ratio with both the treatment and the outcome, given the controls.

    Attributes
    ----------
    point, limit : float
        The E-values of the estimate, and of the end of its interval that is nearer to no effect.
    risk_ratio : float
        The risk ratio, or the ratio of means, that `point` is computed from.
    ci : tuple of float
        Its confidence interval.
    is_approximate : bool
        Whether the ratio was converted from a standardized difference of a continuous outcome.

    Examples
    --------
    >>> e_value = EValue(risk_ratio=2.0, ci=(0.9, 4.4))
    >>> round(e_value.point, 2), e_value.limit
    (3.41, 1.0)
    """

    risk_ratio: float
    ci: tuple[float, float]
    is_approximate: bool = False

    @property
    def point(self) -> float:
        """The E-value of the estimate."""
        return _convert_ratio(self.risk_ratio)

    @property
    def limit(self) -> float:
        """The E-value of the end of the interval that is nearer to 1; 1 if it contains 1."""
        low, high = self.ci
        return _convert_ratio(min(max(low, 1.0), high))

    def to_dict(self) -> dict[str, object]:
        """Return JSON-compatible values."""
        return to_json_dict({"point": self.point, "limit": self.limit, **vars(self)})

    def to_blocks(self) -> list[Block]:
        """Return a paragraph with both E-values."""
        ratio = f"{format_number(self.risk_ratio)} {format_interval(*self.ci)}"
        source = f"The ratio of the adjusted arm means is {ratio}."
        if self.is_approximate:
            source = f"The standardized difference corresponds to a risk ratio of about {ratio}."
        limit = "The interval already includes no effect."
        if self.limit > 1:
            limit = f"For the interval to include no effect, {format_number(self.limit)} suffices."
        return [
            Paragraph(
                f"E-value: {format_number(self.point)}. {source} To explain it away, an unmeasured "
                f"confounder would need a risk ratio of at least {format_number(self.point)} with "
                f"both the treatment and the outcome, given the controls. {limit}"
            )
        ]


def _convert_ratio(ratio: float) -> float:
    ratio = max(ratio, 1 / ratio)
    return ratio + math.sqrt(ratio * (ratio - 1))
