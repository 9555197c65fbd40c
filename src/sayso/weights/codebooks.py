"""The tables that define the IQ3, IQ2 and IQ1 types, from the `gguf` package."""

from functools import cache

import numpy as np

from sayso._kernels import WeightType, set_codebook
from sayso.weights.tensor import Bytes

_LEVELS = 8  # of one sign


@cache
def weight_type(name: str) -> WeightType:
    """The kernels' type of this name, ready for use."""
    if name.startswith(("IQ1", "IQ2", "IQ3")):
        set_codebook(WeightType[name], _codebook(name))
    return WeightType[name]


def _codebook(type: str) -> Bytes:
    """Sixteen int8 levels, then each entry as four bytes of nibbles that number its levels."""
    import gguf  # which is slow to import, and which few files need

    definition = getattr(gguf.quants, type)
    definition.init_grid()
    grid = definition.grid.reshape(definition.grid_shape)
    values = np.unique(grid)
    numbers = np.searchsorted(values, grid).astype(np.uint8)
    entries = numbers[:, :4] | numbers[:, 4:] << 4 if grid.shape[1] == 8 else numbers
    values = np.pad(values, (0, _LEVELS - len(values)))
    if type.startswith("IQ1"):  # in units of the shift whose sign is stored
        levels = [values / definition.delta + 1, values / definition.delta - 1]
    else:
        levels = [values, -values]
    return np.append(np.array(levels).astype(np.int8).view(np.uint8), entries)
