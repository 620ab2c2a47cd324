"""The key `kinds`, which speaks of features wherever in a config they come from."""

from collections.abc import Sequence
from typing import TypeAlias

from .._config.schema import KindsKeys
from .._operations.selectors import KindChoice, PairChoice
from .._operations.stated_kinds import refuse_unmatched, with_stated_kinds
from .._plan.plan import Plan
from .selector_parsing import parse_kinds

Choices: TypeAlias = Sequence[KindChoice | PairChoice]


def with_all_kinds(plan: Plan, keys: KindsKeys | None) -> Plan:
    """For an mdp config, whose features are all there at once."""
    choices = parse_kinds(keys)
    for choice in choices:
        refuse_unmatched(plan, choice)
    return with_stated_kinds(plan, choices)


def with_kinds_of_derived(plan: Plan, choices: Choices, unmatched: Choices) -> Plan:
    """`unmatched` are those choices that match none of the bases' features, and so are meant for these.

    The others only settle doubts, so that `running_total: ["tp*"]` does not claim its own differences.
    """
    return with_stated_kinds(with_stated_kinds(plan, choices, only_undecided=True), unmatched)
