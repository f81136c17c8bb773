"""Identification strategies: which columns identify an effect, and in which role."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """The controls and fixed effects that every strategy conditions on.

    Parameters
    ----------
    required : tuple of str
        Controls that identification needs. Each is a column name or a term, such as "log(exper)".
    optional : tuple of str
        Controls of which any subset may be added to `required`.
    forced : tuple of str
        The members of `required` that selection never drops, even if it assumes sparsity.
    fixed_effects : tuple of str
        Columns whose levels are absorbed.
    from_graph : bool
        Whether a graph established these roles. Otherwise `required` lists candidate confounders,
        and a selecting estimator may drop those that are not `forced`.
    """

    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    forced: tuple[str, ...] = ()
    fixed_effects: tuple[str, ...] = ()
    from_graph: bool = False

    @property
    def controls(self) -> tuple[str, ...]:
        """The required controls, then the optional ones."""
        return self.required + self.optional


@dataclass(frozen=True, kw_only=True)
class AdjustmentStrategy(Strategy):
    """Identification by covariate adjustment. `Strategy` documents the parameters.

    Examples
    --------
    >>> AdjustmentStrategy(required=("ability",), optional=("log(exper)",)).controls
    ('ability', 'log(exper)')
    """


@dataclass(frozen=True, kw_only=True)
class InstrumentStrategy(Strategy):
    """Identification by instrumental variables, which are valid given the controls.

    Parameters
    ----------
    instruments : tuple of str
        The instrument columns. `Strategy` documents the other parameters.

    Examples
    --------
    >>> InstrumentStrategy(instruments=("nearc4",), required=("south",)).controls
    ('south',)
    """

    instruments: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class MediatorStrategy(Strategy):
    """Identification through mediators, with one regression for them and one for the outcome.

    Parameters
    ----------
    mediators : tuple of str
        The mediator columns. `Strategy` documents the parameters that are not listed here.
    intermediates : tuple of str
        For a controlled direct effect, the mediator-outcome confounders that the treatment affects.
    mediator_only, outcome_only : tuple of str
        The controls that are in only one of the regressions.

    Examples
    --------
    >>> MediatorStrategy(mediators=("tar",), required=("age",)).controls
    ('age',)
    """

    mediators: tuple[str, ...]
    intermediates: tuple[str, ...] = ()
    mediator_only: tuple[str, ...] = ()
    outcome_only: tuple[str, ...] = ()
