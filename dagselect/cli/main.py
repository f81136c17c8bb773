"""The entry point. Subcommands import their dependencies lazily, so that start-up is fast."""

import click

from dagselect.cli.commands import run_audit, run_controls, run_demo, run_estimate, run_lab
from dagselect.cli.error_handling import ErrorHandlingGroup


@click.group(
    cls=ErrorHandlingGroup,
    commands=[run_controls, run_estimate, run_audit, run_demo, run_lab],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="dagselect", prog_name="dagselect")
def main() -> None:
    """Choose regression controls from a causal graph, then estimate and audit.

    The exit status is 0 for valid; 1 for invalid, not identified or cannot be judged; and 2 for
    bad input.

    \b
    Example:
      dagselect demo
      dagselect audit study.dag data.csv --model "reg wage educ exper tenure"
    """
