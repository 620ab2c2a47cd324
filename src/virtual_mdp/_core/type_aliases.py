"""Names for the values whose types a library or a file format leaves open."""

from collections.abc import Mapping
from typing import Any, TypeAlias

#: fsspec's keyword arguments for one location. They may hold credentials.
StorageOptions: TypeAlias = Mapping[str, Any]
#: A value as it is read from or written to JSON or YAML.
Json: TypeAlias = Any
JsonObject: TypeAlias = Mapping[str, Json]
