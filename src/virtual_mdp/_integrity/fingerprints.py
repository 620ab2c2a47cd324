"""The form of a fingerprint, which is the public name of a datastore.

What is hashed depends on the datastore: a dataset's metadata, a virtual config with its bases' fingerprints,
or a direct build's content. Configs and checkpoints store fingerprints, so no such formula may change.
"""


def as_fingerprint(digest: str) -> str:
    return f"v1-{digest[:16]}"
