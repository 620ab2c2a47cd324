"""Making sense of the many ways in which fsspec and its clients report that a request failed."""

import datetime
import email.utils
import time
from collections.abc import Iterator, Mapping

from ..._core import settings
from ..._core.type_aliases import StorageOptions
from ..urls import is_url, redact

_LONGEST_BACKOFF_SECONDS = 10
_LONGEST_RETRY_AFTER_SECONDS = 300


def underlying_failure(error: Exception, protocol: str) -> BaseException:
    """Return the true error behind fsspec's, which calls any failed look-up over HTTP a missing file."""
    if isinstance(error, FileNotFoundError) and protocol in ("http", "https"):
        return error.__cause__ or error
    return error


def is_absence(failure: BaseException) -> bool:
    return isinstance(failure, FileNotFoundError) or _status(failure) == 404


def is_refusal(failure: BaseException) -> bool:
    # botocore is optional, so its errors are known by their names.
    lacks_credentials = "Credentials" in repr(type(failure))
    return isinstance(failure, PermissionError) or _status(failure) in (401, 403) or lacks_credentials


def is_beyond_the_end(failure: BaseException) -> bool:
    """Whether the file ends before the range that was asked for."""
    # s3fs raises an OSError, with botocore's as its cause.
    answer = getattr(failure.__cause__ or failure, "response", None)
    is_so_on_s3 = isinstance(answer, Mapping) and answer.get("Error", {}).get("Code") == "InvalidRange"
    return _status(failure) == 416 or is_so_on_s3


def _status(failure: BaseException) -> object:
    return getattr(failure, "status", None) or getattr(failure, "code", None)


def seconds_before_retry(failure: BaseException, tries: int) -> float:
    """Back off exponentially, or for as long as a busy server asks, with a number or a date."""
    header = (getattr(failure, "headers", None) or {}).get("Retry-After", "").strip()
    asked = int(header) if header.isdecimal() else (parse_http_date(header) or 0) - time.time()
    backoff = min(0.1 * 2.0**tries, _LONGEST_BACKOFF_SECONDS)
    return max(backoff, min(asked, _LONGEST_RETRY_AFTER_SECONDS))


def parse_http_date(text: str | None) -> float | None:
    """Return the seconds since 1970, or None if `text` is no date."""
    try:
        date = email.utils.parsedate_to_datetime(text or "")
    except (TypeError, ValueError):
        return None
    return date.replace(tzinfo=date.tzinfo or datetime.UTC).timestamp()


def describe_failure(failure: BaseException, options: StorageOptions) -> str:
    """Say what went wrong, without anything from the URL or from `options` that may be a credential."""
    if isinstance(failure, TimeoutError):
        return f"no answer within {settings.request_timeout():g} s, the VMDP_TIMEOUT"
    status = getattr(failure, "status", None)
    text = f"HTTP {status}" if isinstance(status, int) else redact(str(failure)) or type(failure).__name__
    for secret in _possible_secrets(options):
        text = text.replace(secret, "***")
    return text


def _possible_secrets(options: object) -> Iterator[str]:
    if isinstance(options, Mapping):
        for value in options.values():
            yield from _possible_secrets(value)
    elif isinstance(options, str) and len(options) > 3 and not is_url(options):
        yield options
