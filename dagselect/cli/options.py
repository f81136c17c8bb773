"""The options that several commands share, and the study that they describe."""

from collections.abc import Callable, Mapping
from typing import Any
lazy from pathlib import Path

import click

from dagselect.cli.json_output import json_option
from dagselect.effects.options import MISSING_CHOICES, SHARED_OPTION_NAMES
from dagselect.effects.registry import METHOD_NAMES
lazy from dagselect.data.readers import DataFile
lazy from dagselect.graph import DAG
lazy from dagselect.graph.partial import PartialDAG, read_graph
lazy from dagselect.rendering.documents import check_output_path
lazy from dagselect.study.study import Study

type Arguments = Mapping[str, Any]
type _CommandFunction = Callable[..., None]
type _Decorator = Callable[[_CommandFunction], _CommandFunction]

_DATA_FILE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".dta", ".sav", ".parquet")


def _combine_options(*options: _Decorator) -> _Decorator:
    def add_options(command: _CommandFunction) -> _CommandFunction:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options


def _create_names_option(flag: str, description: str) -> _Decorator:
    help_text = f"{description} Repeat for several."
    return click.option(flag, metavar="NAME", multiple=True, help=help_text)


def _check_report_path(_: click.Context, __: click.Parameter, path: str | None) -> str | None:
    if path is not None:
        check_output_path(path)
    return path


def _parse_column_mapping(
    _: click.Context, __: click.Parameter, assignments: tuple[str, ...]
) -> dict[str, list[str]]:
    columns_by_node: dict[str, list[str]] = {}
    for assignment in assignments:
        node, _separator, column = assignment.rpartition("=")
        if not node or not column:
            raise click.BadParameter("Write the variable and its column, as in wage=lwage.")
        columns_by_node.setdefault(node, []).append(column)
    return columns_by_node


report_option = click.option(
    "--report",
    metavar="FILE",
    callback=_check_report_path,
    help="Also write a report: .html, .tex, .md or .docx.",
)

query_options = _combine_options(
    _create_names_option("--treatment", "The treatment, if not the graph's [exposure]."),
    click.option("--outcome", metavar="NAME", help="The outcome, if not the graph's [outcome]."),
    click.option(
        "--effect",
        type=click.Choice(["total", "direct"], case_sensitive=False),
        default="total",
        show_default=True,
        help="The effect to identify.",
    ),
    json_option,
    report_option,
)

estimand_options = _combine_options(
    click.option(
        "--estimand",
        type=click.Choice(["ate", "att", "atc", "ato"], case_sensitive=False),
        help="The rows to average over. The default is the first of ate, att and ato with overlap.",
    ),
    click.option(
        "--scale",
        type=click.Choice(["difference", "ratio", "odds_ratio"], case_sensitive=False),
        help="The contrast of the arm means. The default is the difference.",
    ),
    click.option(
        "--family",
        type=click.Choice(["gaussian", "binomial", "poisson"], case_sensitive=False),
        help="The outcome's distribution. By default a 0/1 outcome is binomial.",
    ),
    click.option("--by", metavar="NAME", help="A pre-treatment variable that defines subgroups."),
)

panel_options = _combine_options(
    click.option("--unit", metavar="NAME", help="The column of a panel's units."),
    click.option(
        "--time", metavar="NAME", help="The column that orders the rows in time. L.x is then a lag."
    ),
    click.option(
        "--constant-within",
        metavar="VARIABLE=COLUMN",
        multiple=True,
        callback=_parse_column_mapping,
        help="A latent variable, and the column whose fixed effects absorb it. Repeat for several.",
    ),
)

data_options = _combine_options(
    click.option(
        "--method",
        metavar="NAME",
        type=click.Choice(METHOD_NAMES, case_sensitive=False),
        help=f"The study's estimator: {', '.join(METHOD_NAMES)}. By default the data decides.",
    ),
    _create_names_option("--cluster", "A column to cluster the standard errors by."),
    click.option("--weights", metavar="NAME", help="A column of analytic or sampling weights."),
    click.option("--strata", metavar="NAME", help="The column of a survey's strata."),
    click.option("--subpopulation", metavar="NAME", help="A 0/1 column of the rows to analyze."),
    click.option(
        "--frequency-weights", metavar="NAME", help="A column of counts of identical rows."
    ),
    panel_options,
    click.option("--lags", type=click.IntRange(0), help="The maximum lag of Newey-West errors."),
    click.option(
        "--missing",
        type=click.Choice(MISSING_CHOICES, case_sensitive=False),
        help="How the estimate treats incomplete rows. By default the graph and the data decide.",
    ),
    click.option("--imputations", type=int, help="The number of imputations."),
    _create_names_option("--absorb", "A column whose levels are fixed effects."),
    click.option(
        "--treated", metavar="LEVEL", help="The treated level of a categorical treatment."
    ),
    click.option("--baseline", metavar="LEVEL", help="The level that it is compared with."),
    click.option(
        "--cov", metavar="NAME", help="Standard errors: CR2, HC0 to HC3, HAC or classical."
    ),
    click.option("--seed", type=click.IntRange(0), help="The seed for folds and learners."),
    click.option(
        "--column",
        "columns",
        metavar="VARIABLE=COLUMN",
        multiple=True,
        callback=_parse_column_mapping,
        help="A column that measures a variable of another name. Repeat for several.",
    ),
    _create_names_option("--categorical", "A numeric column to treat as categorical."),
    _create_names_option("--numeric", "A column whose labels or codes are all measurements."),
    click.option(
        "--na-values",
        metavar="VALUE",
        multiple=True,
        help="A value that means missing. Repeat for several.",
    ),
    click.option(
        "--skip-row",
        "skip_rows",
        type=click.IntRange(1),
        multiple=True,
        help="A row of the file to ignore, counted from 1. Repeat for several.",
    ),
    click.option("--encoding", metavar="NAME", help="The text encoding; by default detected."),
    click.option("--sheet", metavar="NAME", help="The workbook's sheet, if several match."),
    click.option("--decimal", type=click.Choice(".,"), help="The decimal mark, if ambiguous."),
)


def load_graph(path: str) -> DAG | PartialDAG:
    """Read a graph file, with a specific error if a data file was given instead."""
    if path.lower().endswith(_DATA_FILE_SUFFIXES):
        raise click.UsageError(f"{path} is a data file. The graph file comes first.")
    return read_graph(Path(path))


def load_study(graph_path: str, data_path: str | None, arguments: Arguments) -> Study:
    """Create the study that a command's arguments describe."""
    dag = load_graph(graph_path)
    file_options = select_arguments(
        arguments, "sheet", "decimal", "numeric", "na_values", "skip_rows", "encoding"
    )
    data = None if data_path is None else DataFile(data_path, **file_options)
    roles = select_arguments(arguments, "treatment", "outcome", "effect", "columns")
    groups = {node: names[-1] for node, names in arguments.get("constant_within", {}).items()}
    panel = select_arguments(arguments, "unit", "time")
    return Study(dag, data, constant_within=groups, **roles, **panel)


def select_shared_options(arguments: Arguments) -> dict[str, Any]:
    """Return the given arguments that every estimator takes."""
    return select_arguments(arguments, *SHARED_OPTION_NAMES)


def select_arguments(arguments: Arguments, *names: str) -> dict[str, Any]:
    """Return those of the named arguments that were given."""
    return {name: arguments[name] for name in names if arguments.get(name) not in (None, (), {})}
