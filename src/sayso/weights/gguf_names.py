"""What the names of GGUF files tell: which hold a model, which belong together, and their type."""

import re
from collections.abc import Iterable

from sayso.weights.gguf import PART_NAME

_QUANTIZATION = re.compile(
    r"(?<![a-z0-9])(I?Q|TQ|B?F|(MX|NV)?FP)(?P<bits>[1-8]|16|32)(?P<variant>(_\w+)?)(?![a-z0-9])",
    re.IGNORECASE,
)
# Projectors for images, and the heads and small models that only draft.
_SIDE_FILE = re.compile(r"mmproj|(^|/)(mtp|eagle3|dflash|dspark)[-_./]", re.IGNORECASE)


def gguf_models(files: Iterable[str]) -> dict[str, list[str]]:
    """The parts of each model in order, by the stem of their names."""
    models: dict[str, list[str]] = {}
    for name in sorted(files):
        if name.endswith(".gguf") and not _is_side_file(name):
            part = PART_NAME.fullmatch(name)
            models.setdefault(part["stem"] if part else name.removesuffix(".gguf"), []).append(name)
    return models


def quantization_in(name: str) -> re.Match[str] | None:
    """It has the groups `bits` and `variant`."""
    return next(reversed(list(_QUANTIZATION.finditer(name))), None)


def _is_side_file(name: str) -> bool:
    """A model that was quantized with an importance matrix can have "imatrix" in its name too."""
    file = name.rpartition("/")[2]
    is_matrix = "imatrix" in file.lower() and not quantization_in(file)
    return is_matrix or bool(_SIDE_FILE.search(name))
