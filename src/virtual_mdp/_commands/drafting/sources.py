"""From the files, globs and directories on a command line to scanned sources, and back to short paths."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..._config.paths import is_yaml, locate, sibling
from ..._config.yaml_text import read_yaml
from ..._core.errors import ConfigError, DataError, VirtualMDPError
from ..._core.type_aliases import JsonObject
from ..._direct.sources.globbing import LocalPaths
from ..._direct.sources.locations import expand, has_wildcards
from ..._direct.sources.scanning import Scanner
from ..._direct.sources.source_files import FoundFile, found_file
from ..._formats.registry import SINGLE_FILE_SUFFIXES, identify, scan_source
from ..._formats.scan import FRAME, Scan, ScanRequest
from ..._storage import suffixes
from ..._storage.remote.remote_files import RemoteFile
from ..._storage.urls import child, is_url, path_for_config, redact

_MOST_FILES_TO_LIST = 5


class Sources(NamedTuple):
    locations: list[str]
    scans: dict[str, dict[int, Scan]]  # by group, and then by the number of the file
    unusable: list[str]  # why some files or groups cannot be read
    patterns: list[str]  # that were given, as globs or as directories


def is_store(location: str) -> bool:
    try:
        return identify(location, {}).metadata_key is not None
    except DataError:
        # A server that refuses or fails is for opening to explain.
        is_a_file = location.lower().endswith(SINGLE_FILE_SUFFIXES)
        return is_url(location) and not is_a_file and not has_wildcards(location)


def is_config_file(location: str) -> bool:
    """Tell whether a local file is YAML. A config need not end in .yaml."""
    if not os.path.isfile(location) or location.lower().endswith((*SINGLE_FILE_SUFFIXES, *suffixes.STORES)):
        return False
    try:
        return bool(read_yaml(Path(location)))
    except VirtualMDPError:
        return False


def scan_sources(given: Sequence[str], scanner: Scanner) -> Sources:
    patterns = [locate(text, Path.cwd(), "The path") for text in given]
    locations = list(dict.fromkeys(location for pattern in patterns for location in _sources_at(pattern)))
    files, unusable = [], []
    for location in locations:
        try:
            files.append(found_file(location, {}, ""))
        except (ConfigError, DataError) as error:
            unusable.append(error.finding)
    scans = {"": _scan(scanner, dict(enumerate(files)), "", unusable)}
    for group in dict.fromkeys(group for scan in scans[""].values() for group in scan.groups):
        having = {number: files[number] for number, scan in scans[""].items() if group in scan.groups}
        scans[group] = _scan(scanner, having, group, unusable)
    return Sources([file.location for file in files], scans, unusable, patterns)


def attributes_of(name: str, sources: Sources, file: int, group: str) -> JsonObject:
    """Read the attributes of a variable such as a grid mapping. They are empty if the file lacks it."""
    location = sources.locations[file]
    request = ScanRequest(group=group, frame_dims=(name,))
    frame = scan_source(location, is_store(location), {}, request)[0].variables[FRAME][0]
    return dict(frame.coords[name].attrs) if name in frame.coords else {}


def _scan(scanner: Scanner, files: dict[int, FoundFile], group: str, unusable: list[str]) -> dict[int, Scan]:
    request = ScanRequest(group=group, all_labels=True, all_variables=True)
    results = scanner.scan(group or "the files", list(files.values()), {}, request)
    scans = {number: result.scan for number, result in zip(files, results, strict=True)}
    unusable += [scan.refused[FRAME] for scan in scans.values() if FRAME in scan.refused]
    return {number: scan for number, scan in scans.items() if FRAME not in scan.refused}


def _sources_at(pattern: str) -> Iterator[str]:
    matches = expand(pattern, {}, LocalPaths())
    if not matches:
        raise ConfigError(f"Nothing is at {redact(pattern)}.", "Correct the path.")
    for match in matches:
        if is_url(match):
            yield from _sources_at_url(match)
        else:
            yield from _sources_below(match) if os.path.isdir(match) and not is_store(match) else [match]


def _is_passed_over(name: str) -> bool:
    return name.startswith(".") or name.endswith((".idx", suffixes.BUILDS)) or is_yaml(name)


def _sources_at_url(url: str) -> Iterator[str]:
    """Yield the URL, or the sources below it in a bucket. A web server's pages of links are not followed."""
    file = RemoteFile(url, {})
    is_no_directory = url.startswith("http") or "::" in url or url.lower().endswith(SINGLE_FILE_SUFFIXES)
    if is_no_directory or not file.is_directory() or is_store(url):
        yield url
        return
    for name in sorted(file.children()):
        if name and not _is_passed_over(name):
            yield from _sources_at_url(child(url, name))


def _sources_below(directory: str) -> Iterator[str]:
    """Yield a directory's sources, without hidden files, configs, builds, indexes or linked directories."""
    for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
        if _is_passed_over(entry.name):
            continue
        if entry.is_file() or (entry.is_dir() and is_store(entry.path)):
            yield entry.path
        elif entry.is_dir(follow_symlinks=False):
            yield from _sources_below(entry.path)


def short_paths(locations: Sequence[str], patterns: Sequence[str], config: Path) -> list[str]:
    """Spell the files for `config`, with a glob wherever one matches just them."""
    left, paths = dict.fromkeys(locations), []
    was_listed = len(left) <= _MOST_FILES_TO_LIST and set(left) <= set(patterns)
    given_globs = [pattern for pattern in patterns if pattern not in left and not os.path.isdir(pattern)]
    for pattern in () if was_listed else (*given_globs, *_likely_globs(locations)):
        matches = expand(pattern, {}, LocalPaths())
        is_ours = any(
            fnmatch.fnmatch(str(path), pattern) for path in (config, sibling(config, suffixes.BUILDS))
        )
        if matches and not is_ours and all(match in left for match in matches):
            paths.append(pattern)
            for match in matches:
                del left[match]
    return [path_for_config(path, config.parent) for path in (*paths, *left)]


def _likely_globs(locations: Sequence[str]) -> Iterator[str]:
    """Yield globs that may match just these files, one or two for each bucket and suffix."""
    alike: dict[tuple[str, str], list[str]] = {}  # the paths, by their bucket and their suffix
    for location in locations:
        suffix, bucket = Path(location).suffix, "".join(re.findall(r"^\w+://[^/]*", location))
        # A web server cannot be listed, and a search in a bucket of stores would list all their chunks.
        if not ("::" in location or location.startswith("http") or (bucket and suffix in suffixes.STORES)):
            key = bucket, "" if any(map(str.isdigit, suffix[:3])) else suffix
            alike.setdefault(key, []).append(location.removeprefix(bucket))
    for (bucket, suffix), paths in alike.items():
        root = os.path.commonpath([os.path.dirname(path) for path in paths])
        is_nested = any(os.path.dirname(path) != root for path in paths)
        # Names such as wrfout_d01_2005-08-28_00 differ from their dates on.
        prefix = re.split(r"\d{3}", os.path.basename(paths[0]))[0]
        # A bare star would also match the config and its build.
        for start in dict.fromkeys(("", prefix) if suffix else filter(None, [prefix])):
            name = f"{glob.escape(start)}*{glob.escape(suffix)}"
            yield bucket + os.path.join(glob.escape(root), *(["**"] if is_nested else []), name)
