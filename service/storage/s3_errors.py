"""Translation of S3 errors into messages that are safe to return and to log.

The S3 client's errors quote the response, which can contain an access key ID and a session token.
"""

import logging
import re

from service.errors import ServiceUnavailableError
from service.storage.disk import get_polars_io_message

_CAUSE_BY_PATTERN = {
    r"NoSuchBucket": "does not exist. Create it, or correct LOGITD_DATASET_URL",
    r"\b40[13] (Forbidden|Unauthorized)|InvalidToken|ExpiredToken": (
        "rejected the server's credentials. Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and "
        "that they have list, read, write and delete permissions"
    ),
    r"PermanentRedirect|AuthorizationHeaderMalformed|incorrectly configured region": (
        "is in another region. Set AWS_REGION"
    ),
    r"\b404 Not Found": "does not contain the dataset's file, which may have just been deleted",
}
_DEFAULT_CAUSE = (
    "is not responding. Retry shortly. If the error persists, check the server's AWS_ENDPOINT_URL "
    "and credentials"
)
# The message prefix of the errors that polars raises when it reads from a bucket.
_POLARS_PREFIX = "object-store error"

log = logging.getLogger(__name__)


class BucketUnavailableError(ServiceUnavailableError):
    """A request to the dataset bucket failed."""


def translate_s3_error(error: BaseException) -> BucketUnavailableError:
    """Return an error with a fixed message for the cause that the text of `error` indicates."""
    causes = (
        cause for pattern, cause in _CAUSE_BY_PATTERN.items() if re.search(pattern, str(error))
    )
    return create_bucket_error(next(causes, _DEFAULT_CAUSE))


def create_bucket_error(cause: str) -> BucketUnavailableError:
    """Log and return an error. `cause` completes the sentence "The dataset bucket ..."."""
    detail = f"The dataset bucket {cause}."
    log.error(detail)
    return BucketUnavailableError("bucket_unavailable", detail)


def find_s3_error(error: BaseException) -> BucketUnavailableError | None:
    """Return the translated error if polars raised `error` while reading from S3, or else None."""
    is_from_bucket = get_polars_io_message(error).startswith(_POLARS_PREFIX)
    return translate_s3_error(error) if is_from_bucket else None
