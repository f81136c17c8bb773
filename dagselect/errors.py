"""Every error that dagselect raises on purpose."""


class DagselectError(Exception):
    """The root of every error raised on purpose. The message names the cause and the remedy.

    >>> issubclass(NotIdentifiedError, DagselectError)
    True
    """


class GraphError(DagselectError, ValueError):
    """The graph cannot be read, or cannot answer the question put to it.

    >>> import dagselect as ds
    >>> ds.DAG("x -> y").query()
    Traceback (most recent call last):
    dagselect.errors.GraphError: There is no treatment. ...
    """


class DataError(DagselectError, ValueError):
    """The data cannot be read, or cannot support the model.

    >>> import dagselect as ds
    >>> ds.ols({"x": [1, 1, 1], "y": [1, 2, 4]}, outcome="y", treatment="x")
    Traceback (most recent call last):
    dagselect.errors.DataError: The treatment 'x' is constant ...
    """


class OverlapError(DataError):
    """The arms of the treatment lack the comparable rows that the estimand needs.

    >>> import dagselect as ds
    >>> data = {"x": range(60), "d": [0] * 30 + [1] * 30, "y": [1, 2, 4] * 20}
    >>> ds.estimate_effect(data, method="ipw", outcome="y", treatment="d", controls="x")
    Traceback (most recent call last):
    dagselect.errors.OverlapError: The controls determine 'd', so the arms do not overlap ...
    """


class UnknownNameError(DagselectError, LookupError):
    """A name is neither in the graph nor in the data where it is needed.

    >>> import dagselect as ds
    >>> ds.DAG("educ -> wage").query("edu", "wage")
    Traceback (most recent call last):
    dagselect.errors.UnknownNameError: No variable 'edu' in the graph. Did you mean 'educ'?
    """


class OptionError(DagselectError, ValueError):
    """An option has a value that makes no sense, alone or beside another.

    >>> import dagselect as ds
    >>> ds.DAG("x -> y").query("x", "y", effect="net")
    Traceback (most recent call last):
    dagselect.errors.OptionError: effect='net' is not known. Use 'total', 'direct'.
    """


class LimitError(DagselectError):
    """The job is past a stated limit, and was refused before it began.

    >>> import dagselect as ds
    >>> ds.DAG("{" * 1000 + "x" + "}" * 1000)
    Traceback (most recent call last):
    dagselect.errors.LimitError: Line 1: braces nest more than ...
    """


class NotIdentifiedError(DagselectError):
    """No set of observed controls identifies the effect.

    >>> import dagselect as ds
    >>> ds.DAG("x -> y; x <-> y").query("x", "y").pool()
    Traceback (most recent call last):
    dagselect.errors.NotIdentifiedError: ...x <-> y...
    """
