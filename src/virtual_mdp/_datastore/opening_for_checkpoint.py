"""Opening a config with a checkpoint's statistics in place of its own, as a forecast from new files needs."""

from dataclasses import replace
from pathlib import Path

from .._core.errors import ConfigError
from .._plan.plan import Plan
from .._statistics.borrowed import borrow
from .._views.steps import splitting, statistics_source
from .._views.steps.statistics_source import FROM
from .._views.virtual_config import Config, VirtualConfig
from .base_walk import Chain
from .checkpoint_opening import open_checkpoint
from .datastore import Datastore
from .opening import OpeningWalk, open_datastore
from .unbuilt import apply_config
from .virtual_opening import open_virtual


def open_with_statistics_of(given: object, checkpoint: Path, looks_ahead: bool = False) -> Datastore:
    """Open `given` as though it said `statistics: {from: checkpoint}`, and had no `splitting`.

    No virtual config needs its build, unless a base has a `fill: mean` that the checkpoint does not record.
    With `looks_ahead`, a cutout also has the later time steps of its outer datastore.
    Raises ConfigError for a checkpoint without statistics, and for other features, units or transforms.
    """
    lender = open_checkpoint(checkpoint)
    for uses_builds_of_bases in (False, True):
        datastore = open_datastore(given, _WalkWithoutStatistics(uses_builds_of_bases, looks_ahead))
        try:
            plan = borrow(datastore.plan, lender.plan)
        except ConfigError as error:
            remedy = "Give it the features, units and transforms that the checkpoint was trained with."
            raise ConfigError(error.cause.removeprefix(f"{FROM}: "), remedy, where=datastore.name) from None
        if not _lacks_a_mean(plan):
            break
    return replace(datastore, plan=plan)


class _WalkWithoutStatistics(OpeningWalk):
    def __init__(self, uses_builds_of_bases: bool, looks_ahead: bool) -> None:
        super().__init__()
        self._uses_builds_of_bases, self._looks_ahead = uses_builds_of_bases, looks_ahead

    def open_base(self, config: Config, chain: Chain) -> Datastore:
        if not isinstance(config, VirtualConfig) or (chain and self._uses_builds_of_bases):
            return super().open_base(config, chain)
        config = replace(
            config,
            looks_ahead=self._looks_ahead,
            keys=config.keys.model_copy(
                update={statistics_source.STEP.key: "inherit", splitting.STEP.key: None}
            ),
            references={key: reference for key, reference in config.references.items() if key != FROM},
        )
        with config.locating_errors():
            return open_virtual(apply_config(config, self.bases(config, chain)), only_grid=True)


def _lacks_a_mean(plan: Plan) -> bool:
    """Tell whether any feature, or any operand behind one, has a `fill: mean` without its value."""
    operands = (operand for run in plan.runs() for operand in run.operands.values())
    features = (*(feature for _, feature in plan.features()), *operands)
    return any(None in feature.transform.means for feature in features if feature.transform)
