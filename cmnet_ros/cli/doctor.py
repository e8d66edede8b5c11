"""`cmnet doctor`."""

from typing import Annotated

from typer import Exit, Option, echo


def doctor(
    weights: Annotated[
        str, Option(metavar='FILE', help='The weights to check. Default: the bundled weights.')
    ] = '',
) -> None:
    """Check the installation and the inference device, and suggest a fix for each problem."""
    from cmnet_ros.doctor.checks import run_checks
    from cmnet_ros.doctor.results import CheckLevel

    levels = set()
    for result in run_checks(weights):
        echo(result)
        levels.add(result.level)
    if CheckLevel.ERROR in levels:
        echo('\nEnhancement cannot run until every ERROR is fixed.')
        raise Exit(1)
    echo('\nEnhancement works.')
