"""Downloading from the Hugging Face hub, or finding an earlier download in its cache."""

import glob
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import httpx2
from huggingface_hub import HfApi, constants, errors, scan_cache_dir, snapshot_download
from huggingface_hub.utils.tqdm import tqdm

from sayso.errors import ModelError
from sayso.weights.gguf import PART_NAME
from sayso.weights.gguf_names import gguf_models, projector_for, quantization_in
from sayso.weights.locate import Found, HubId

_log = logging.getLogger("sayso")

_FOLDER_FILES = re.compile(
    r"model[^/]*\.safetensors(\.index\.json)?|(generation_|tokenizer_|sentence_bert_)?config\.json"
    r"|tokenizer\.json|special_tokens_map\.json|modules\.json|config_sentence_transformers\.json"
    r"|\d+_(Pooling|Dense|LogitScore)/config\.json|\d+_Dense/model\.safetensors"
    r"|(pre)?processor_config\.json"
    r"|chat_template\.jinja|additional_chat_templates/[^/]*\.jinja"
)
# llama.cpp's choice, where a repository has several GGUF files and none is named.
_USUAL_QUANTIZATION, _USUAL_BITS = "Q4_K_M", 4.8
_EXTRA_BITS = {"_K_XL": 1, "_K_L": 0.9, "_K_M": 0.8, "_K": 0.8, "_K_S": 0.6, "_0": 0.5, "_1": 0.5}

Progress = Callable[
    [int, int], None
]  # is told the bytes so far, and the total as far as it is known


def fetch(
    repository: str,
    quantization: str | None,
    revision: str | None = None,
    progress: Progress | None = None,
    with_projector: bool = False,
) -> Path:
    """The local folder of a safetensors model, or the first file of a GGUF one.

    `progress` takes the place of the bars, and can end the download by raising.
    """
    try:
        # Unlike the call that lists files, this one fails at once when there is no network.
        latest = HfApi().model_info(repository, revision=revision, timeout=30)
        offered = [file.rfilename for file in latest.siblings or []]
        files = _choose(repository, offered, quantization)
        if with_projector and files[0].endswith(".gguf"):
            files += filter(None, [projector_for(files[0], offered)])
        # The client would show a progress bar even with nothing to download.
        folder = _cached_snapshot(repository, revision)
        if not folder or folder.name != latest.sha or not all((folder / f).exists() for f in files):
            downloaded = snapshot_download(
                repository,
                revision=revision,
                allow_patterns=[glob.escape(name) for name in files],
                tqdm_class=_bar_for(progress) if progress else None,
            )
            folder = Path(str(downloaded))
        return _model_path(folder, files)
    except (errors.HFValidationError, httpx2.HTTPError, OSError) as error:
        if cached := _from_cache(repository, quantization, revision):
            if not isinstance(error, errors.OfflineModeIsEnabled):
                _log.warning("Using the cached copy of %s (%s).", repository, _cause(error))
            return cached
        raise ModelError(_explain(repository, error)) from error


def cached_models(cache: Path | None = None) -> Iterator[Found]:
    """Each is named by the hub ids that would fetch it."""
    try:
        repositories = scan_cache_dir(cache or constants.HF_HUB_CACHE).repos
    except (errors.CacheNotFound, OSError):
        return
    for repository in sorted(repositories, key=lambda each: each.repo_id):
        snapshots = repository.revisions if repository.repo_type == "model" else ()
        for snapshot in sorted(snapshots, key=lambda s: ("main" not in s.refs, s.commit_hash)):
            revisions: list[str | None] = [None] * ("main" in snapshot.refs)
            revisions += [*sorted(snapshot.refs), snapshot.commit_hash]
            for path, tags in _tags_in(snapshot.snapshot_path).items():
                ids = (HubId(repository.repo_id, tag, at) for at in revisions for tag in tags)
                yield Found(tuple(map(str, ids)), path)


def commit_of(model: Path) -> str | None:
    """Of a path in the hub's cache."""
    return next((p.name for p in (model, *model.parents) if p.parent.name == "snapshots"), None)


def _tags_in(snapshot: Path) -> dict[Path, list[str | None]]:
    """The models of a snapshot, with the quantizations that choose each, shortest first."""
    files = _files_in(snapshot)
    stems = gguf_models(files)
    short = [found[0].upper() for stem in stems if (found := quantization_in(stem))]
    tags: dict[Path, list[str | None]] = {}
    for tag in dict.fromkeys([*short, *stems, *(parts[0] for parts in stems.values()), None]):
        if path := _in_snapshot(snapshot, files, tag):
            tags.setdefault(path, []).append(tag)
    return tags


def _bar_for(progress: Progress) -> type[tqdm]:
    class Bar(tqdm):
        """The client makes several, of which one counts the bytes of all files."""

        def __init__(self, *arguments: Any, name: str | None = None, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]
            self._counts_bytes = name == "huggingface_hub.snapshot_download"

        def update(self, n: float | None = 1) -> None:
            if self._counts_bytes:
                self.n += int(n or 0)
                progress(self.n, self.total)

    return Bar


def _explain(repository: str, error: Exception) -> str:
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{repository} has no such revision: name a branch, a tag or a commit."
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


def _cached_snapshot(repository: str, revision: str | None) -> Path | None:
    try:
        # With no patterns, files that we never wanted would make the snapshot count as incomplete.
        folder = snapshot_download(
            repository, revision=revision, local_files_only=True, allow_patterns=[]
        )
    except (OSError, errors.HFValidationError):
        return None
    return Path(str(folder))


def _from_cache(repository: str, quantization: str | None, revision: str | None) -> Path | None:
    folder = _cached_snapshot(repository, revision)
    return folder and _in_snapshot(folder, _files_in(folder), quantization)


def _files_in(snapshot: Path) -> list[str]:
    return [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*")]


def _in_snapshot(folder: Path, files: Sequence[str], quantization: str | None) -> Path | None:
    try:
        return _model_path(folder, _choose("", files, quantization, is_quiet=True))
    except ModelError:
        return None


def _model_path(folder: Path, files: Sequence[str]) -> Path:
    return folder / files[0] if files[0].endswith(".gguf") else folder


def _choose(
    repository: str, files: Sequence[str], quantization: str | None, is_quiet: bool = False
) -> list[str]:
    folder_files = [name for name in files if _FOLDER_FILES.fullmatch(name)]
    if (whole := "model.safetensors") in files:  # no shard or variant beside it would be read
        folder_files = [n for n in folder_files if n == whole or not n.startswith("model")]
    if not quantization and any(re.fullmatch(r"model.*\.safetensors", n) for n in folder_files):
        return folder_files

    if not (models := gguf_models(files)):
        kinds = "GGUF files" if quantization else "safetensors or GGUF weights"
        raise ModelError(f"{repository} has no {kinds}.")
    if not quantization and len(models) == 1:
        return models.popitem()[1]

    tag = (quantization or _USUAL_QUANTIZATION).removesuffix(".gguf")
    tag = part["stem"] if (part := PART_NAME.fullmatch(f"{tag}.gguf")) else tag
    tagged = re.compile(rf"(^|[-._/]){re.escape(tag)}($|[-./])", re.IGNORECASE)
    if matches := [stem for stem in models if tagged.search(stem)]:
        return models[min(matches, key=len)]
    if not quantization and (known := [stem for stem in models if quantization_in(stem)]):
        nearest = min(known, key=_distance_from_usual)
        if not is_quiet:
            _log.warning("%s has no %s file, so taking the nearest: %s.", repository, tag, nearest)
        return models[nearest]
    raise ModelError(
        f"{repository} has no {tag} file; name one of these after a colon: {', '.join(models)}."
    )


def _distance_from_usual(stem: str) -> tuple[float, int, str]:
    """In bits for each weight, roughly. A bit too few counts as two too many."""
    found = quantization_in(stem)
    assert found
    bits = int(found["bits"]) + _EXTRA_BITS.get(found["variant"].upper(), 0.3)
    return (bits - _USUAL_BITS if bits > _USUAL_BITS else 2 * (_USUAL_BITS - bits)), len(stem), stem
