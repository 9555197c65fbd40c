"""Downloading from the Hugging Face hub, or finding an earlier download in its cache."""

import glob
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import httpx2
from huggingface_hub import HfApi, errors, snapshot_download

from sayso.errors import ModelError
from sayso.weights.gguf import PART_NAME

_log = logging.getLogger("sayso")

_FOLDER_FILES = re.compile(
    r"model[^/]*\.safetensors(\.index\.json)?|(generation_|tokenizer_|sentence_bert_)?config\.json"
    r"|tokenizer\.json|special_tokens_map\.json|modules\.json|\d+_Pooling/config\.json"
    r"|chat_template\.jinja|additional_chat_templates/[^/]*\.jinja"
)
# llama.cpp's choice, where a repository has several GGUF files and none is named.
_USUAL_QUANTIZATION, _USUAL_BITS = "Q4_K_M", 4.8
_QUANTIZATION = re.compile(
    r"(?<![a-z0-9])(I?Q|TQ|B?F|(MX|NV)?FP)(?P<bits>[1-8]|16|32)(?P<variant>(_\w+)?)(?![a-z0-9])",
    re.IGNORECASE,
)
_EXTRA_BITS = {"_K_XL": 1, "_K_L": 0.9, "_K_M": 0.8, "_K": 0.8, "_K_S": 0.6, "_0": 0.5, "_1": 0.5}
# Projectors for images, and the heads and small models that only draft.
_SIDE_FILE = re.compile(r"mmproj|(^|/)(mtp|eagle3|dflash|dspark)[-_./]", re.IGNORECASE)


def fetch(repository: str, quantization: str | None) -> Path:
    """The local folder of a safetensors model, or the first file of a GGUF one."""
    try:
        # Unlike the call that lists files, this one fails at once when there is no network.
        latest = HfApi().model_info(repository, timeout=30)
        files = _choose(
            repository, [file.rfilename for file in latest.siblings or []], quantization
        )
        # The client would show a progress bar even with nothing to download.
        folder = _cached_snapshot(repository)
        if not folder or folder.name != latest.sha or not all((folder / f).exists() for f in files):
            patterns = [glob.escape(name) for name in files]
            folder = Path(str(snapshot_download(repository, allow_patterns=patterns)))
        return _model_path(folder, files)
    except (errors.HFValidationError, httpx2.HTTPError, OSError) as error:
        if cached := _from_cache(repository, quantization):
            if not isinstance(error, errors.OfflineModeIsEnabled):
                _log.warning("Using the cached copy of %s (%s).", repository, _cause(error))
            return cached
        raise ModelError(_explain(repository, error)) from error


def _explain(repository: str, error: Exception) -> str:
    if isinstance(error, errors.GatedRepoError):
        return f"{repository} is gated: accept its terms on the hub, then run `hf auth login`."
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return (
            f"There is no file or folder {repository}, and no such model on the hub. A private "
            "one needs `hf auth login`."
        )
    return f"Cannot download {repository} ({_cause(error)}), and it is not cached."


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


def _cached_snapshot(repository: str) -> Path | None:
    try:
        # With no patterns, files that we never wanted would make the snapshot count as incomplete.
        return Path(str(snapshot_download(repository, local_files_only=True, allow_patterns=[])))
    except (OSError, errors.HFValidationError):
        return None


def _from_cache(repository: str, quantization: str | None) -> Path | None:
    if not (folder := _cached_snapshot(repository)):
        return None
    present = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
    try:
        return _model_path(folder, _choose(repository, present, quantization))
    except ModelError:
        return None


def _model_path(folder: Path, files: Sequence[str]) -> Path:
    return folder / files[0] if files[0].endswith(".gguf") else folder


def _choose(repository: str, files: Sequence[str], quantization: str | None) -> list[str]:
    folder_files = [name for name in files if _FOLDER_FILES.fullmatch(name)]
    if (whole := "model.safetensors") in files:  # no shard or variant beside it would be read
        folder_files = [name for name in folder_files if name == whole or "safetensors" not in name]
    if not quantization and any(name.endswith(".safetensors") for name in folder_files):
        return folder_files

    models: dict[str, list[str]] = {}
    for name in sorted(files):
        if name.endswith(".gguf") and not _is_side_file(name):
            part = PART_NAME.fullmatch(name)
            models.setdefault(part["stem"] if part else name.removesuffix(".gguf"), []).append(name)
    if not models:
        kinds = "GGUF files" if quantization else "safetensors or GGUF weights"
        raise ModelError(f"{repository} has no {kinds}.")
    if not quantization and len(models) == 1:
        return models.popitem()[1]

    tag = (quantization or _USUAL_QUANTIZATION).removesuffix(".gguf")
    tag = part["stem"] if (part := PART_NAME.fullmatch(f"{tag}.gguf")) else tag
    tagged = re.compile(rf"(^|[-._/]){re.escape(tag)}($|[-./])", re.IGNORECASE)
    if matches := [stem for stem in models if tagged.search(stem)]:
        return models[min(matches, key=len)]
    if not quantization and (known := [stem for stem in models if _QUANTIZATION.search(stem)]):
        nearest = min(known, key=_distance_from_usual)
        _log.warning("%s has no %s file, so taking the nearest: %s.", repository, tag, nearest)
        return models[nearest]
    raise ModelError(
        f"{repository} has no {tag} file; name one of these after a colon: {', '.join(models)}."
    )


def _is_side_file(name: str) -> bool:
    """A model that was quantized with an importance matrix can have "imatrix" in its name too."""
    file = name.rpartition("/")[2]
    is_matrix = "imatrix" in file.lower() and not _QUANTIZATION.search(file)
    return is_matrix or bool(_SIDE_FILE.search(name))


def _distance_from_usual(stem: str) -> tuple[float, int, str]:
    """In bits for each weight, roughly. A bit too few counts as two too many."""
    found = list(_QUANTIZATION.finditer(stem))[-1]
    bits = int(found["bits"]) + _EXTRA_BITS.get(found["variant"].upper(), 0.3)
    return (bits - _USUAL_BITS if bits > _USUAL_BITS else 2 * (_USUAL_BITS - bits)), len(stem), stem
