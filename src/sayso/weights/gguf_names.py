"""What the names of GGUF files tell: which hold a model, which belong together, and their type."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from sayso.weights.gguf import PART_NAME

_QUANTIZATION = re.compile(
    r"(?<![a-z0-9])(I?Q|TQ|B?F|(MX|NV)?FP)(?P<bits>[1-8]|16|32)(?P<variant>(_\w+)?)(?![a-z0-9])",
    re.IGNORECASE,
)
# Projectors for images, and the heads and small models that only draft.
_SIDE_FILE = re.compile(r"mmproj|(^|/)(mtp|eagle3|dflash|dspark)[-_./]", re.IGNORECASE)

_PROJECTOR_TYPES = ("F16", "BF16", "Q8_0", "F32")  # the best first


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


def projector_folders(model: PurePath) -> list[PurePath]:
    """A model in parts often has a folder for its quantization, and its projector above that."""
    return list(model.parents[: 1 + bool(quantization_in(model.parent.name))])


def projector_for(model: str, files: Sequence[str]) -> str | None:
    """One that is named after the model, or after none. Any will do for a folder's only model."""
    folders = projector_folders(PurePath(model))
    near = [name for name in files if PurePath(name).parent in folders]
    projectors = [name for name in near if re.search(r"mmproj[^/]*\.gguf\Z", name, re.IGNORECASE)]
    named = [name for name in projectors if _base_name(model).startswith(_base_name(name))]
    is_alone = len({_base_name(stem) for stem in gguf_models(near)}) <= 1

    def rank(name: str) -> tuple[int, int, str]:
        type = found[0].upper() if (found := quantization_in(PurePath(name).name)) else ""
        return -len(_base_name(name)), (*_PROJECTOR_TYPES, type).index(type), name

    return min(named or (projectors if is_alone else ()), key=rank, default=None)


def _base_name(file: str) -> str:
    """What the files of one model have in common."""
    name = _QUANTIZATION.sub("", PurePath(file).name).lower()
    return re.sub(r"mmproj|model|gguf|[^a-z0-9]", "", name)


def _is_side_file(name: str) -> bool:
    """A model that was quantized with an importance matrix can have "imatrix" in its name too."""
    file = name.rpartition("/")[2]
    is_matrix = "imatrix" in file.lower() and not quantization_in(file)
    return is_matrix or bool(_SIDE_FILE.search(name))
