"""The `logitd` command. Subcommands import their dependencies lazily, to keep startup fast."""

from typing import Any

import click

from service.cli import jobs, keys, models, predict, server, train
from service.errors import ServiceUnavailableError
from service.settings import SetupError

EXIT_INTERRUPTED = 130

_COMMAND_SECTIONS = {
    "Call a server (LOGITD_URL, LOGITD_KEY)": (
        train.train,
        predict.predict,
        models.models,
        jobs.jobs,
        models.compare,
        models.promote,
        models.rollback,
        models.export,
        keys.keys,
    ),
    "Run a server (other LOGITD_* variables)": server.SERVER_COMMANDS,
}


class _RootGroup(click.Group):
    """A group that maps expected exceptions to exit codes, and lists commands in sections."""

    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand, and report expected exceptions without a traceback."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # click exits silently when a reader such as `head` closes the pipe.
            raise
        except (SetupError, ServiceUnavailableError, OSError) as error:
            raise click.ClickException(str(error)) from None
        except KeyboardInterrupt:
            ctx.exit(EXIT_INTERRUPTED)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the help's command list, grouped by _COMMAND_SECTIONS."""
        for title, commands in _COMMAND_SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(str(command.name), command.get_short_help_str(99)) for command in commands]
                )


@click.group(
    cls=_RootGroup,
    commands=[command for section in _COMMAND_SECTIONS.values() for command in section],
)
@click.version_option(package_name="logitd")
def main() -> None:
    """Logistic regression as a REST service."""
