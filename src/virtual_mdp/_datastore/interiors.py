"""Finding the interior dataset that an mdp config's `domain_cropping` names. Only its grid matters."""

from dataclasses import replace
from pathlib import Path

from .._config.key_paths import key_path
from .._config.mdp_config import MdpConfig, interior_of, is_mdp_config
from .._core.errors import ConfigError
from .._direct.assemble import temporary_plan
from .._direct.parsed_config import ParsedConfig, parse
from .._direct.sources.locations import find_one
from .._direct.sources.scanning import Scanner
from .._direct.sources.source_files import files_by_input
from .._formats.registry import open_base
from .._operations.spatial.cropping import Cropping, CroppingKeys, crop_around
from .._plan.plan import Plan
from .config_loading import load_config
from .copies import existing_copy


def interior_config(config: MdpConfig, parsed: ParsedConfig) -> MdpConfig | None:
    """Load the interior's config, or return None if `config` crops nothing."""
    cropping = parsed.output.domain_cropping
    if cropping is None:
        return None
    key = "output.domain_cropping.interior_dataset_config_path"
    if isinstance(document := interior_of(config.document), dict):
        if not is_mdp_config(document):
            raise ConfigError(f"{key} is not an mdp config.", "Give the interior dataset's.")
        return replace(config, document=document, section=key_path(config.section, key))
    interior = load_config(Path(find_one(cropping.interior_dataset_config_path, config, key)))
    if not isinstance(interior, MdpConfig):
        raise ConfigError(
            f"{key} is {interior.path}, which is not an mdp config.", "Name the interior dataset's."
        )
    return interior


def crop(plan: Plan, interior: Plan, keys: CroppingKeys) -> Cropping:
    """Apply an mdp config's `domain_cropping`. Its build stores the points, so no geometry is kept."""
    return crop_around(plan, interior, keys, "output.domain_cropping", lambda _, __, work_out: work_out())


def interior_plan(config: MdpConfig, scanner: Scanner, chain: tuple[Path, ...] = ()) -> Plan:
    """Return a Plan with the interior's grid. The interior needs neither a build nor a copy.

    It may be cropped to an interior of its own. `chain` holds the interiors that led here.
    """
    with config.locating_errors():
        if copy := existing_copy(config):
            return open_base(str(copy), {}, config.document).plan
        if not config.section and config.path.resolve() in chain:
            raise ConfigError(
                "output.domain_cropping leads back to this file, in a cycle.",
                "Name another interior dataset.",
            )
        parsed = parse(config)
        with temporary_plan(config, parsed, files_by_input(config), scanner) as whole:
            return cropped_to_its_interior(whole, config, parsed, scanner, (*chain, config.path.resolve()))


def cropped_to_its_interior(
    plan: Plan, config: MdpConfig, parsed: ParsedConfig, scanner: Scanner, chain: tuple[Path, ...] = ()
) -> Plan:
    """Apply the config's `domain_cropping`, if it has any, without its warnings."""
    if interior := interior_config(config, parsed):
        return crop(plan, interior_plan(interior, scanner, chain), parsed.output.domain_cropping).plan
    return plan
