"""Emulate the Dockerfile and docker-compose.yml with plain processes under their real user IDs.

Absolute paths are remapped into one directory per image or container, and ports and host names to
free loopback ports. The host's Python and Postgres replace the base images.
"""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.packaging.steps import ROOT, run_command
from tests.support.servers import TIMEOUT_SECONDS, Process, find_free_port, wait_until

API_PORT, SCHEDULER_PORT = 8000, 8786
# Every user must be able to execute it, so it cannot be under root's home directory.
BASE_PYTHON = Path(sys.executable).resolve()
POSTGRES_DATA = "/var/lib/postgresql/data"
_CONTAINER_PATHS = re.compile(rf"(?<![\w/])(/source|/opt|/data|/secrets|{POSTGRES_DATA})\b")


def remap_paths(text, root):
    """Prefix each container path in `text` with the directory `root`."""
    return _CONTAINER_PATHS.sub(lambda path: f"{root}{path[0]}", text)


@dataclass
class Image:
    """A built image: its file system root and its Dockerfile settings."""

    root: Path
    environment: dict[str, str]
    user: str = "0"
    workdir: str = "/"
    stop_signal: int = signal.SIGTERM
    healthcheck: list[str] = field(default_factory=list)
    command: list[str] = field(default_factory=list)


def create_base_image(root):
    """Create a substitute for the Python base image in `root`."""
    bin_directory = shutil.copytree(Path(__file__).with_name("stubs"), root / "bin")
    (bin_directory / "python").symlink_to(BASE_PYTHON)
    return Image(root, {"PATH": f"{bin_directory}:/usr/bin:/bin"})


def create_postgres_image(root):
    """Create a substitute for the Postgres image in `root`."""
    image = create_base_image(root)
    image.environment["PATH"] += ":" + run_command("pg_config", "--bindir").strip()
    image.environment["PGDATA"] = POSTGRES_DATA
    image.stop_signal = signal.SIGINT
    return image


def build_image(directory):
    """Build every Dockerfile stage in `directory`, and return the last."""
    stages = {}
    text = re.sub(r"(?m)^#.*\n", "", (ROOT / "Dockerfile").read_text()).replace("\\\n", " ")
    for line in filter(None, text.splitlines()):
        instruction, argument = line.split(None, 1)
        if instruction == "FROM":
            name = argument.partition(" AS ")[2] or "final"
            image = stages[name] = create_base_image(directory / name)
        else:
            _apply_instruction(instruction, argument, image, stages)
    return image


def _apply_instruction(instruction, argument, image, stages):
    """Apply one Dockerfile instruction to `image`."""
    match instruction:
        case "RUN":
            environment = os.environ | image.environment | {"IMAGE_ROOT": str(image.root)}
            workdir = remap_paths(image.workdir, image.root)
            run_command("sh", "-c", remap_paths(argument, image.root), cwd=workdir, env=environment)
        case "COPY":
            _apply_copy(argument.split(), image, stages)
        case "WORKDIR":
            image.workdir = argument
            Path(remap_paths(argument, image.root)).mkdir(exist_ok=True)
        case "ENV":
            settings = shlex.split(argument.replace("$PATH", image.environment["PATH"]))
            image.environment |= dict(setting.split("=", 1) for setting in settings)
        case "USER":
            image.user = argument
        case "HEALTHCHECK":
            image.healthcheck = json.loads(argument.partition("CMD")[2])
        case "CMD":
            image.command = json.loads(argument)
        case _:
            assert instruction in ("EXPOSE", "VOLUME"), f"{instruction} is not emulated."


def _apply_copy(arguments, image, stages):
    *sources, target = arguments
    target = Path(remap_paths(str(Path(image.workdir, target)), image.root))
    if sources[0].startswith("--from="):
        stage = stages[sources[0].removeprefix("--from=")]
        # Use a symlink, because a virtual environment's scripts contain its original path.
        target.parent.mkdir(parents=True, exist_ok=True)
        target.symlink_to(Path(remap_paths(sources[1], stage.root)).resolve(strict=True))
        return
    dockerignore_lines = (ROOT / ".dockerignore").read_text().splitlines()
    for source in sources:
        assert f"!{source}" in dockerignore_lines, f".dockerignore hides {source}."
        (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, target)


def load_compose_services(**variables):
    """Return the services from `docker-compose config`, which also validates the file."""
    command = ["docker-compose", "--env-file", os.devnull, "config", "--format", "json"]
    output = run_command(*command, cwd=ROOT, env={"PATH": os.environ["PATH"], **variables})
    return json.loads(output.replace("$$", "$"))["services"]


class Project:
    """The volumes and ports of one Compose project, which persist across its containers."""

    def __init__(self, directory, image):
        self._directory = directory
        self._service_image = image
        self._postgres_image = create_postgres_image(directory / "postgres-image")
        self.api_port = find_free_port()
        self.postgres_port = find_free_port()
        self.scheduler_port = find_free_port()

    def get_volume_path(self, name):
        return self._directory / "volumes" / name

    def create_container(self, name, service):
        """Create a new container `name` for the Compose `service`, with its volumes mounted."""
        image = self._service_image if "build" in service else self._postgres_image
        root = self._directory / "containers" / name
        shutil.rmtree(root, ignore_errors=True)
        root.mkdir(parents=True)
        if (image.root / "opt").exists():
            (root / "opt").symlink_to(image.root / "opt")
        for mount in service.get("volumes", []):
            self._mount_volume(self.get_volume_path(mount["source"]), mount["target"], image, root)
        Path(remap_paths(image.workdir, root)).mkdir(exist_ok=True)
        return Container(self, root, image, service)

    @staticmethod
    def _mount_volume(volume, target, image, root):
        if not volume.exists():
            volume.mkdir(parents=True)
            # As in Docker, a new volume inherits the owner and mode of its mount point.
            if (mount_point := Path(remap_paths(target, image.root))).exists():
                os.chown(volume, mount_point.stat().st_uid, mount_point.stat().st_gid)
                shutil.copymode(mount_point, volume)
        link = Path(remap_paths(target, root))
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(volume)


@dataclass(frozen=True)
class Container:
    """One service's emulated container."""

    project: Project
    root: Path
    image: Image
    service: dict

    @contextmanager
    def run(self):
        """Run the container for the `with` block, which starts once it is healthy."""
        command = self.service["entrypoint"] or self.service["command"] or self.image.command
        with Process(self._wrap_command(command), self.root) as server:
            wait_until(lambda: self._is_ready(server))
            try:
                yield server
            finally:
                # Postgres's children have process groups of their own, which a kill would miss.
                server.process.send_signal(self.image.stop_signal)
                server.process.wait(TIMEOUT_SECONDS)

    def execute(self, *command):
        """Run `command` in the container, like `docker exec`."""
        return subprocess.run(self._wrap_command(command), capture_output=True, text=True)

    def is_healthy(self):
        healthcheck = self.service.get("healthcheck", {})
        if healthcheck.get("disable"):
            return True
        check = healthcheck["test"][1:] if "test" in healthcheck else self.image.healthcheck
        return self.execute(*check).returncode == 0

    def _is_ready(self, server):
        assert server.process.poll() is None, server.log
        return self.is_healthy()

    def _wrap_command(self, command):
        """Return `command` wrapped to run with the container's user and environment."""
        if command[0] == "dask":
            # Dask executes any code that it receives, and has no isolated network here.
            command = [argument.replace("0.0.0.0", "127.0.0.1") for argument in command]
        variables = self.image.environment | self.service.get("environment", {})
        variables["PGPORT"] = self.project.postgres_port
        user = ["setpriv", "--reuid", self.image.user, "--regid", self.image.user, "--clear-groups"]
        settings = [f"{name}={value}" for name, value in variables.items() if value is not None]
        arguments = ["--chdir", self.image.workdir, *settings, *command]
        return [*user, "env", "--ignore-environment", *map(self._remap_argument, arguments)]

    def _remap_argument(self, argument):
        """Replace the container's ports, host names and paths in `argument` with local ones."""
        argument = re.sub(rf"\b{API_PORT}\b", str(self.project.api_port), argument)
        argument = re.sub(rf"\b{SCHEDULER_PORT}\b", str(self.project.scheduler_port), argument)
        return remap_paths(
            re.sub(r"(?<=@)postgres(?=/)|(?<=//)dask-scheduler", "127.0.0.1", argument), self.root
        )
