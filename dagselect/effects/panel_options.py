"""What the option ``unit=`` implies for the other shared options."""

from dagselect.effects.options import SharedOptions
from dagselect.utils.names import normalize_names


def add_panel_defaults(options: SharedOptions) -> SharedOptions:
    """Cluster by the unit, and absorb the unit and the period, unless `options` say otherwise.

    >>> add_panel_defaults({"unit": "firm", "time": "year", "cluster": "state"})["absorb"]
    ('firm', 'year')
    """
    if (unit := options.get("unit")) is None:
        return options
    absorb = normalize_names(filter(None, [unit, options.get("time")]))
    return SharedOptions(cluster=unit, absorb=absorb) | options


def list_group_columns(options: SharedOptions) -> tuple[str, ...]:
    """Return the unit, cluster and absorbed columns, whose values are labels even as controls."""
    values = (options.get("unit"), options.get("cluster"), options.get("absorb"))
    return normalize_names(name for value in values for name in normalize_names(value))
