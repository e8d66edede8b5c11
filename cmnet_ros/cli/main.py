"""The `cmnet` application, which prints input errors without a traceback."""

import sys

import typer

from cmnet_ros.cli import (
    adapt,
    bench,
    demo,
    doctor,
    enhance,
    evaluate,
    export,
    live,
    report,
    study,
    train,
)
from cmnet_ros.common.memory_errors import describe_error, is_out_of_memory
from cmnet_ros.common.paths import escape_control_characters
from cmnet_ros.common.process_tuning import disable_spin_waiting, tune_malloc_thresholds
from cmnet_ros.errors import EnhancementError, InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
# --help lists the commands in this order.
for command in (
    live.live,
    enhance.enhance,
    report.report,
    demo.demo,
    doctor.doctor,
    adapt.adapt,
    export.export,
    train.train,
    evaluate.evaluate,
    study.study,
    bench.bench,
):
    app.command()(command)


@app.callback()
def configure_process(context: typer.Context) -> None:
    """Restore the color and contrast of underwater images."""
    tune_malloc_thresholds()
    # The benchmark's baselines must run with their libraries' default settings.
    if context.invoked_subcommand != 'bench':
        disable_spin_waiting()


def main() -> None:
    try:
        app(prog_name='cmnet')
    except Exception as error:
        if not (isinstance(error, InputError | EnhancementError) or is_out_of_memory(error)):
            raise
        sys.exit(escape_control_characters(f'cmnet: {describe_error(error)}'))
