"""The memory budgets of a training job and of a request that reads a table."""

from service.cgroups import get_memory_limit
from service.memory import MIB
from service.settings import Limits

# The budget of a request that reads a table to plan a job or to evaluate a model.
TABLE_REQUEST_BYTES = 512 * MIB
# The remainder is for serving, the database and the operating system.
DEFAULT_JOB_MEMORY_FRACTION = 0.6


def get_job_memory_bytes(limits: Limits) -> int:
    """Return LOGITD_JOB_MEMORY_MB in bytes, or the default fraction of the memory limit."""
    if limits.job_memory_mb is not None:
        return limits.job_memory_mb * MIB
    return int(get_memory_limit() * DEFAULT_JOB_MEMORY_FRACTION)
