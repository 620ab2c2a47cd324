"""Paths and URLs, and keeping the credentials in them out of sight."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from urllib.parse import urlsplit, urlunsplit

from .._core.type_aliases import Json

_URL = re.compile(r"[A-Za-z][\w+.-]+(://|::)")
_CONTAINER = re.compile(r"(zip(://.*?)?|reference(://)?)::")
_USER = re.compile(r"(?<=://)[^/\s'\"]*@")
_QUERY = re.compile(r"(https?://[^\s'\"?]*)\?[^\s'\"]*=[^\s'\"]*")
_SECRET_KEY = re.compile(r"secret|token|passw|credential|api_?key|access_?key|authoriz", re.IGNORECASE)
# What gcsfs takes as `token`, besides a token.
_WAYS_TO_LOG_IN = ("anon", "google_default", "cache", "cloud", "browser")


def is_url(location: str) -> bool:
    return _URL.match(location) is not None


def with_protocol(location: str, protocol: object) -> str:
    """Make a URL of a location that names no protocol, as fsspec's `remote_protocol` and the like ask."""
    return (
        location
        if is_url(location) or protocol in (None, "", "file", "local")
        else f"{protocol}://{location}"
    )


def split_container(location: str) -> tuple[str, str]:
    """Split off a layer such as `zip::` or `zip://inner.zarr::`, which is empty if there is none."""
    layer = _CONTAINER.match(location)
    return (layer[0], location[layer.end() :]) if layer else ("", location)


def redact(text: str) -> str:
    """Remove user names, passwords and query strings from every URL in `text`."""
    return _QUERY.sub(r"\1", _USER.sub("", text))


def real_place(location: str) -> str:
    """Give a path one name, whatever links lead to it. A URL only loses its credentials."""
    return redact(location) if is_url(location) else os.path.realpath(location)


def without_secrets(value: Json) -> Json:
    """Return a config, or a part of one, as it may be written to files, attributes and logs."""
    if isinstance(value, Mapping):
        return {
            key: without_secrets(item)
            for key, item in value.items()
            if str(key).replace("-", "_") != "storage_options" and not _SECRET_KEY.search(str(key))
        }
    if isinstance(value, list | tuple):
        return [without_secrets(item) for item in value]
    return redact(value) if isinstance(value, str) else value


def written_secrets(value: Json, key: str = "") -> Iterator[str]:
    """Yield the keys among a config's `storage_options` that spell out a credential."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from written_secrets(item, f"{key}.{name}".lstrip("."))
    elif isinstance(value, list):
        for number, item in enumerate(value):
            yield from written_secrets(item, f"{key}[{number}]")
    elif isinstance(value, str) and (option := key.partition("storage_options.")[2]):
        is_secret = _SECRET_KEY.search(option) and value not in _WAYS_TO_LOG_IN
        if (is_secret and "${" not in value) or spells_out_a_secret(value):
            yield key


def spells_out_a_secret(url: str) -> bool:
    """Tell whether a URL has a password or a query that does not come from an environment variable."""
    return redact(url) != url and "${" not in url


def restore_secrets(url: str, originals: list[str]) -> str:
    """Undo `redact` for a URL that came from one of `originals`, or from a glob among them."""
    for original in originals:
        if redact(original) == url:
            return original
    for original in originals:
        user = _USER.search(original)
        if user:
            scheme, host = original[: user.start()], original[user.end() :].split("/")[0]
            if url.startswith(f"{scheme}{host}/"):
                return scheme + user.group() + url.removeprefix(scheme)
    return url


def child(location: str, key: str) -> str:
    """Append `key` to the path in `location`, before any query string."""
    if "?" in location and _QUERY.search(location):
        chain, separator, url = location.rpartition("::")
        parts = urlsplit(url)
        return chain + separator + urlunsplit(parts._replace(path=f"{parts.path.rstrip('/')}/{key}"))
    return f"{location.rstrip('/')}/{key}"


def relative_to(location: str, directory: Path, resolve: Callable[[Path], Path] = Path.resolve) -> str:
    """Name `location` from `directory`, so that the two can move together."""
    if is_url(location):
        return redact(location)
    # `..` is resolved by the file system, which follows symlinks first.
    target = Path(location)
    return os.path.relpath(resolve(target.parent) / target.name, resolve(directory))


def path_for_config(location: str, directory: Path) -> str:
    """Make it relative if the two share more than a top-level directory, and so may move together."""
    if is_url(location) or len(Path(os.path.commonpath([location, directory])).parts) <= 2:
        return redact(location)
    return relative_to(location, directory)
