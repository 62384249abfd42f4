"""The service's configuration, read from the LOGITD_* environment variables."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

LOG_LEVELS = ("debug", "info", "warning", "error")
# Only characters that no S3 client escapes or normalizes.
_BUCKET_URL = re.compile(r"s3:/(/[\w-][\w.-]*)+", re.ASCII)


class SetupError(Exception):
    """An error that prevents start-up. Its message tells the operator what to change."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The resource limits that an operator can change."""

    max_queued_jobs: int = 1000
    job_timeout_seconds: int = 6 * 3600
    job_memory_mb: int | None = None  # None is a fraction of the memory limit
    max_waiting_requests: int = 256
    client_timeout_seconds: int = 30
    request_memory_mb: int | None = None  # None is derived from the memory limit
    model_cache_mb: int = 512
    max_stale_seconds: int = 300  # how long cached API keys stay valid while the database is down

    @classmethod
    def from_environment(cls) -> Limits:
        """Read each limit from its variable, with the default for one that is unset."""
        return cls(
            max_queued_jobs=_get_integer("LOGITD_QUEUED_JOBS") or cls.max_queued_jobs,
            job_timeout_seconds=_get_integer("LOGITD_JOB_SECONDS") or cls.job_timeout_seconds,
            job_memory_mb=_get_integer("LOGITD_JOB_MEMORY_MB"),
            max_waiting_requests=_get_integer("LOGITD_WAITING_CALLS") or cls.max_waiting_requests,
            client_timeout_seconds=_get_integer("LOGITD_CLIENT_SECONDS")
            or cls.client_timeout_seconds,
            request_memory_mb=_get_integer("LOGITD_REQUEST_MEMORY_MB"),
            model_cache_mb=_get_integer("LOGITD_MODEL_CACHE_MB") or cls.model_cache_mb,
            max_stale_seconds=_get_integer("LOGITD_STALE_SECONDS") or cls.max_stale_seconds,
        )


@dataclass(frozen=True)
class Settings:
    """Storage locations, credentials and limits, from docs/operations.md and docs/limits.md."""

    data_directory: Path
    database_url: str | None = field(default=None, repr=False)
    admin_key: str | None = field(default=None, repr=False)
    dataset_url: str | None = None
    dask_scheduler: str | None = None
    log_level: str = "info"
    limits: Limits = field(default_factory=Limits)

    @staticmethod
    def from_environment() -> Settings:
        """Read the settings from the LOGITD_* variables. Raise SetupError if one is invalid."""
        if (log_level := (_get_variable("LOGITD_LOG_LEVEL") or "info").lower()) not in LOG_LEVELS:
            raise SetupError(f"LOGITD_LOG_LEVEL must be one of {', '.join(LOG_LEVELS)}.")
        return Settings(
            Path(_get_variable("LOGITD_DATA_DIR") or "logitd-data").expanduser().resolve(),
            database_url=_get_variable("LOGITD_DATABASE_URL"),
            admin_key=_get_variable("LOGITD_ADMIN_KEY"),
            dataset_url=_get_variable("LOGITD_DATASET_URL"),
            dask_scheduler=_get_variable("LOGITD_DASK_SCHEDULER"),
            log_level=log_level,
            limits=Limits.from_environment(),
        )

    @property
    def dataset_directory(self) -> Path:
        """The directory of dataset files. With S3, it holds only temporary files."""
        if self.dataset_url is None or self.dataset_s3_url:
            return self.data_directory / "datasets"
        return Path(self.dataset_url).expanduser().resolve()

    @property
    def dataset_s3_url(self) -> str | None:
        """The s3:// URL of the dataset files, or None if they are in a directory.

        Raise SetupError if `dataset_url` is a URL of any other form.
        """
        if self.dataset_url is None or "://" not in self.dataset_url:
            return None
        if not _BUCKET_URL.fullmatch(url := self.dataset_url.rstrip("/")):
            raise SetupError(
                "LOGITD_DATASET_URL must be the path of a directory, or s3://BUCKET/PREFIX with "
                "only letters, digits and . _ - in the names. Credentials go in AWS_* variables."
            )
        return url

    @property
    def admin_key_path(self) -> Path:
        return self.data_directory / "admin.key"


def _get_variable(name: str) -> str | None:
    """Return the environment variable `name` without surrounding spaces, or None if it is blank."""
    return os.environ.get(name, "").strip() or None


def _get_integer(name: str) -> int | None:
    """Return the environment variable `name` as a positive integer, or None if it is blank.

    Raise SetupError for any other value.
    """
    if (text := _get_variable(name)) is None:
        return None
    if not text.isdecimal() or int(text) == 0:
        raise SetupError(f"{name} must be a positive integer, not {text!r}.")
    return int(text)
