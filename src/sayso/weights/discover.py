"""The models in a folder, found by their files' names alone."""

from collections.abc import Iterator
from pathlib import Path

from sayso.weights.gguf_names import gguf_models, projector_folders, projector_for
from sayso.weights.locate import Found
from sayso.weights.ollama_store import is_ollama_store, stored_models

_DEEPEST = 3  # LM Studio has owner/repository/file. A limit also ends a loop of links


def models_in(folder: Path) -> Iterator[Found]:
    if any(folder.glob("models--*")):
        from sayso.weights.hub import cached_models  # the hub's client loads slowly

        yield from cached_models(folder)
    if is_ollama_store(folder):
        yield from stored_models(folder)
    yield from _below(folder, ())


def weight_files(model: Path) -> list[Path]:
    if model.is_dir():
        files = list(model.glob("model*.safetensors"))
    else:
        groups = gguf_models(path.name for path in model.parent.iterdir()).values()
        names = next((parts for parts in groups if model.name in parts), [model.name])
        files = [model.with_name(name) for name in names]
    return [file for file in files if file.is_file()]


def projector_beside(model: Path) -> Path | None:
    model = model.absolute()
    files = [
        str(file) for folder in projector_folders(model) for file in Path(folder).glob("*.gguf")
    ]
    return Path(found) if (found := projector_for(str(model), files)) else None


def _below(folder: Path, place: tuple[str, ...]) -> Iterator[Found]:
    """A model that has a folder to itself takes the folder's name."""
    try:
        # A name that cannot be printed could forge a line of the log.
        paths = sorted(path for path in folder.iterdir() if path.name.isprintable())
        paths = [path for path in paths if not path.name.startswith((".", "models--"))]
        folders = [path for path in paths if path.is_dir()]
        # A broken link is listed, so that its requests say what is wrong.
        files = [path.name for path in paths if path.is_file() or not path.exists()]
    except OSError:  # such as lost+found
        return
    ggufs = {stem: folder / parts[0] for stem, parts in gguf_models(files).items()}
    singles = [folder / name for name in files if name.endswith((".safetensors", ".st"))]
    is_one_model = bool(singles) and "config.json" in files
    own = list(ggufs.items()) + ([] if is_one_model else [(path.stem, path) for path in singles])
    if is_one_model:
        yield Found(("/".join(place) or folder.resolve().name,), folder)
    for stem, path in own:
        is_alone = place and len(own) == 1 and not is_one_model
        yield Found(("/".join(place if is_alone else (*place, stem)),), path)
    if len(place) < _DEEPEST and not is_one_model:
        for inner in folders:
            yield from _below(inner, (*place, inner.name))
