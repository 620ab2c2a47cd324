"""What `vmdp build` says when a direct build takes the place of the copy that mdp wrote."""

from collections.abc import Iterator

from ..._config.mdp_config import MdpConfig
from ..._core.errors import VirtualMDPError
from ..._datastore.copies import copy_beside
from ..._datastore.datastore import Datastore
from ..._formats.registry import open_base
from ..._plan.features import GRID
from ..._plan.plan import Plan
from ..._statistics.suitability import difference_orders, difference_text


def replaced_copy_lines(datastore: Datastore) -> list[str]:
    config = datastore.config
    if not isinstance(config, MdpConfig) or (copy := copy_beside(config)) is None:
        return []
    try:
        differences = list(_differences(datastore.plan, open_base(str(copy), {}, config.document).plan))
    except VirtualMDPError:
        differences = ["The copy cannot be opened to compare them."]
    return [
        f"This build now opens in place of {copy}, also under every view of {config.path.name}.",
        *(f"  {difference}" for difference in differences),
        f"To undo that, delete {config.build_path}.",
    ]


def _differences(built: Plan, copy: Plan) -> Iterator[str]:
    ours, theirs = (set(difference_orders(plan).values()) for plan in (built, copy))
    if ours and theirs and ours != theirs:
        of_build, of_copy = difference_text(ours), difference_text(theirs)
        yield f"Its diff_std is of the {of_build}, and the copy's of the {of_copy}."
    for dim in (dim for dim in built.dims if dim in copy.dims):
        what = "points" if dim == GRID else f"steps of {dim}"
        if built.size(dim) != copy.size(dim):
            yield f"It has {built.size(dim):,} {what}, and the copy {copy.size(dim):,}."
        elif not built.coords.variables[dim].equals(copy.coords.variables[dim]):
            yield f"It has as many {what} as the copy, but other ones."
