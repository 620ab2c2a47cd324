"""The commented `kinds:` section of a draft, which asks about features whose kind the data leaves open."""

from collections.abc import Sequence

from ..._core.text import printable
from ..._operations.asking import MEANINGS, questions_of_frames, questions_of_names
from ..._plan.features import Feature


def kind_comments(features: Sequence[Feature], may_be_turned: bool = True) -> list[str]:
    """Write those lines for features whose kinds are settled.

    Without `may_be_turned`, the grid follows the meridians, so no question is asked about a vector's frame.
    """
    in_doubt = [feature for feature in features if feature.along or feature.kind.name != "amount"]
    questions = [*questions_of_names(in_doubt), *(questions_of_frames(features) if may_be_turned else ())]
    if not questions:
        return []
    lines = [
        "",
        "# The data does not say what these are, and steps such as `regrid` and `interpolate` need to know.",
        "# kinds:",
    ]
    for entries, (first, *others) in questions:
        lines.append(
            f"#   {first}: [{printable(entries)}]  # {MEANINGS[first]}; or else {' or '.join(others)}"
        )
    return lines
