"""The IPython extension: `%load_ext dagselect`."""

import keyword

lazy from IPython.core.error import UsageError
lazy from IPython.core.interactiveshell import InteractiveShell

from dagselect.errors import DagselectError
from dagselect.graph.dag import DAG


def load_ipython_extension(shell: InteractiveShell) -> None:
    """Register the cell magic `%%dag name`, which defines the graph in the cell and draws it.

    Parameters
    ----------
    shell : InteractiveShell
        The IPython shell, which `%load_ext dagselect` passes.

    Examples
    --------
    >>> from unittest.mock import Mock
    >>> load_ipython_extension(Mock())
    """

    def define_dag(line: str, cell: str) -> DAG:
        """%%dag [name]

        Draw the causal graph that the cell describes, in dagitty or DOT text, and assign it to the
        variable `name`, by default `dag`.
        """
        name = line.strip() or "dag"
        if not name.isidentifier() or keyword.iskeyword(name):
            raise UsageError(f"{name!r} cannot name a Python variable. Write: %%dag my_graph")
        try:
            # The blank line replaces `%%dag`, so that errors report the cell's line numbers.
            graph = DAG("\n" + cell)
        except DagselectError as error:
            raise UsageError(str(error)) from None
        shell.push({name: graph})
        return graph

    shell.register_magic_function(define_dag, magic_kind="cell", magic_name="dag")
