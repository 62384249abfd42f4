"""The server-side commands, which use the `LOGITD_*` settings instead of the API."""

import os
import signal
import threading
from pathlib import Path

import click

from service.errors import pluralize
from service.settings import Settings


def _initialize_process() -> Settings:
    """Set the umask, load the settings and configure logging. Return the settings."""
    from service.monitoring import logs

    # Restrict the permissions of files that libraries create, such as matplotlib's font cache.
    os.umask(0o077)
    settings = Settings.from_environment()
    logs.configure_logging(settings.log_level)
    return settings


@click.command(context_settings={"show_default": True})
@click.option("--host", default="127.0.0.1", help="A non-loopback address requires an API key.")
@click.option("--port", default=8000, type=click.IntRange(0, 65535))
@click.option("--workers", default=1, type=click.IntRange(1), help="Number of HTTP processes.")
@click.option("--no-worker", is_flag=True, help="Leave training to `logitd worker` processes.")
def serve(host: str, port: int, workers: int, no_worker: bool) -> None:
    """Migrate the database, serve HTTP, and run training jobs."""
    from service.server import master

    master.run_server(_initialize_process(), host, port, workers, with_worker=not no_worker)


@click.command()
@click.option("--parent", type=int, hidden=True, help="Exit when the process with this PID exits.")
def worker(parent: int | None) -> None:
    """Run training jobs, one at a time."""
    from service.jobs.worker import Worker
    from service.server.parent_monitor import exit_with_parent
    from service.storage.storage import Storage

    stop_event = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        # Set the event from a thread: the handler may interrupt a wait that holds the event's lock.
        signal.signal(signal_number, lambda *_: threading.Thread(target=stop_event.set).start())
    if parent is not None:
        exit_with_parent(parent)
    settings = _initialize_process()
    Worker(settings, Storage.open_with_retry(settings, stop_event), stop_event).run()


@click.command()
def migrate() -> None:
    """Migrate the database to this release's schema."""
    from service.storage.storage import Storage

    Storage.open(_initialize_process()).database.close()
    click.echo("The database is up to date.")


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(file: Path) -> None:
    """Copy the SQLite database and the datasets into FILE, even while serving."""
    from service.storage.backup import create_backup

    dataset_count = create_backup(_initialize_process(), file)
    click.echo(f"Saved the database and {pluralize(dataset_count, 'dataset')} in {file}.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore(file: Path) -> None:
    """Unpack a backup into a data directory that has no database."""
    from service.storage.backup import restore_backup

    # Treat SIGTERM like Ctrl-C, so that an interrupted restore removes its partial output.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    dataset_count = restore_backup(_initialize_process(), file)
    click.echo(f"Restored the database and {pluralize(dataset_count, 'dataset')}.")


@click.command()
def key() -> None:
    """Print the generated admin key.

    If the service has no keys, this creates one, and requests then require a key.
    """
    from service.auth.api_keys import load_or_create_key_file

    click.echo(load_or_create_key_file(Settings.from_environment()))


@click.command()
def openapi() -> None:
    """Print the API's OpenAPI document."""
    from service.api.openapi import generate_openapi_yaml

    click.echo(generate_openapi_yaml(), nl=False)


SERVER_COMMANDS = (serve, worker, migrate, backup, restore, key, openapi)
