"""Downloading from the Hugging Face hub, or finding an earlier download in its cache."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

import httpx2
from huggingface_hub import HfApi, errors, snapshot_download

from sayso.errors import ModelError
from sayso.weights.gguf import PART_NAME

_FOLDER_FILES = re.compile(
    r"model[^/]*\.safetensors(\.index\.json)?|(generation_|tokenizer_|sentence_bert_)?config\.json"
    r"|tokenizer\.json|special_tokens_map\.json|modules\.json|\d+_Pooling/config\.json"
    r"|chat_template\.jinja|additional_chat_templates/[^/]*\.jinja"
)
# llama.cpp's choice, where a repository has several GGUF files and none is named.
_USUAL_QUANTIZATION = "Q4_K_M"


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
    except errors.GatedRepoError as error:
        raise ModelError(
            f"{repository} is gated: accept its terms on the hub, then run `hf auth login`."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise ModelError(
            f"There is no file or folder {repository}, and no such model on the hub."
        ) from error
    except (httpx2.HTTPError, OSError) as error:
        if cached := _from_cache(repository, quantization):
            return cached
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise ModelError(
            f"Cannot download {repository} ({cause}), and it is not cached."
        ) from error


def _cached_snapshot(repository: str) -> Path | None:
    try:
        # With no patterns, files that we never wanted would make the snapshot count as incomplete.
        return Path(str(snapshot_download(repository, local_files_only=True, allow_patterns=[])))
    except OSError:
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
        if name.endswith(".gguf") and "mmproj" not in name.lower():
            part = PART_NAME.fullmatch(name)
            models.setdefault(part["stem"] if part else name.removesuffix(".gguf"), []).append(name)
    if not models:
        kinds = "GGUF files" if quantization else "safetensors or GGUF weights"
        raise ModelError(f"{repository} has no {kinds}.")
    if not quantization and len(models) == 1:
        return models.popitem()[1]

    tag = (quantization or _USUAL_QUANTIZATION).removesuffix(".gguf")
    tagged = re.compile(rf"(^|[-._/]){re.escape(tag)}($|[-./])", re.IGNORECASE)
    if matches := [stem for stem in models if tagged.search(stem)]:
        return models[min(matches, key=len)]
    raise ModelError(
        f"{repository} has no {tag} file; name one of these after a colon: {', '.join(models)}."
    )
