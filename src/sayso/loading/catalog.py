"""The models that a server lists. A request's `model` is looked up here, and is never a path."""

import asyncio
import logging
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

from sayso.errors import ModelError, RequestError, SaysoError
from sayso.loading.listed import Header, Listed
from sayso.loading.load import Names, find_named
from sayso.loading.loaded import LoadedModel
from sayso.loading.pool import Pool
from sayso.loading.profile import Profile
from sayso.loading.settings import LoadSettings
from sayso.models.readout import Purpose
from sayso.weights.discover import models_in
from sayso.weights.locate import Found, HubId, find, without_host
from sayso.weights.ollama_store import is_ollama_store

_log = logging.getLogger("sayso")

Result = TypeVar("Result")

_MOST_NAMES = 32  # in a message
# For a request with no name, the best first. Of a model that has not been read, we know none.
_SUITED: dict[Purpose, tuple[Purpose | None, ...]] = {
    "generate": ("generate", None, "embed", "rerank"),
    "embed": ("embed", None, "generate", "rerank"),
    "rerank": ("rerank", None, "embed", "generate"),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class CatalogSettings:
    folder: Path | None = None
    downloads: tuple[str, ...] = ()  # patterns of the hub's repositories that clients may pull
    most_loaded: float = math.inf
    idle_seconds: float = math.inf
    autoloads: bool = True  # whether a request loads its model


class Catalog:
    def __init__(
        self, named: Sequence[Listed], pool: Pool, loading: LoadSettings, settings: CatalogSettings
    ) -> None:
        self.models = self._named = tuple(named)  # replaced whole, so any thread may look
        self.pool, self.settings, self._loading = pool, settings, loading
        self.is_fixed = not (settings.folder or settings.downloads)
        # Whether `defaults_for` may read files.
        self.reads_defaults = loading.sampling_defaults == "model"
        self._stamps: dict[Listed, object] = {}
        self._scanning = threading.Lock()
        # One at a time, since a vocabulary can take hundreds of megabytes.
        self._reader = ThreadPoolExecutor(1, "sayso-headers")

    def named(self, name: str) -> Listed | None:
        """The model that has this name, or an adapter of this name."""
        return match[0] if (match := self._match(name)) else None

    def adapter_named(self, name: str) -> str | None:
        return match[1] if (match := self._match(name)) and match[1] not in match[0].names else None

    def as_named(self, listed: Listed, name: str | None) -> LoadedModel:
        """A model that is held, with the adapters that a request means by this name."""
        assert listed.model
        if not listed.adapter_names:
            return listed.model
        if name and (adapter := self.adapter_named(name)):
            return listed.model.with_adapter(adapter)
        model = listed.model.with_scales(listed.scales)
        return model.in_place_of(name) if name and not self.named(name) else model

    def _match(self, name: str) -> tuple[Listed, str] | None:
        """Ollama's clients take a name to be the same in any case, and with `:latest` or not."""
        bare = without_host(name.strip()).removesuffix(":latest")
        for fold in (str, str.lower):
            for spelling in map(fold, (name, bare, f"{bare}:latest", bare.removesuffix(".gguf"))):
                for listed in self.models:
                    for own in (*listed.names, *listed.adapter_names):
                        if spelling == fold(own):
                            return listed, own
        return None

    async def listing(self) -> Sequence[Listed]:
        if not self.is_fixed:
            await asyncio.to_thread(self.refresh)
        return self.models

    async def look_up(self, name: str) -> Listed | None:
        """Its files may have come since the last look."""
        if not self.named(name):
            await self.listing()
        return self.named(name)

    async def find(self, name: str | None = None, purpose: Purpose = "generate") -> Listed:
        return await self.look_up(name or "") or self._choose(name, purpose)

    async def header(self, listed: Listed) -> Header:
        return listed.header or await self._read(listed, listed.read_header)

    async def profile(self, listed: Listed) -> Profile:
        if model := listed.model:
            return model.profile()
        return listed.profile or await self._read(listed, listed.read_profile)

    def defaults_for(self, name: Any) -> Mapping[str, Any]:
        """Of the fields that a request leaves out. If there is no such model, it fails later."""
        name = name if isinstance(name, str) else None
        if self.reads_defaults and name and not self.named(name):
            self.refresh()
        with suppress(SaysoError):
            listed = self._choose(name if name and self.named(name) else None)
            if header := listed.header:
                return header.request_defaults
            if self.reads_defaults:
                return self._reader.submit(listed.read_header).result().request_defaults
        return self._loading.request_defaults

    def check_autoload(self, listed: Listed, asked: str | None) -> None:
        """`asked` is llama-server's `?autoload=`. A model that sleeps always wakes."""
        autoloads = asked.lower() in ("true", "1") if asked else self.settings.autoloads
        if not autoloads and self.pool.status(listed) == "unloaded":
            message = f"{listed.name} is not loaded, and autoload is off: POST /models/load first."
            raise RequestError(message, "model", code="model_not_loaded")

    def may_download(self, hub_id: HubId) -> bool:
        repository = hub_id.repository.lower()
        return any(fnmatchcase(repository, each.lower()) for each in self.settings.downloads)

    def refresh(self) -> None:
        """A model whose files have gone stays listed for as long as it is in memory."""
        with self._scanning:
            known = {listed.name: listed for listed in self.models}
            models = list(self._named)
            taken = {name for listed in models for name in listed.names + listed.adapter_names}
            named_paths = {listed.path.resolve() for listed in models}
            for names, path in self._discover():
                names = (names[0] + path.suffix * (names[0] in taken), *names[1:])
                if names[0] not in taken and path.resolve() not in named_paths:
                    listed = known.get(names[0]) or Listed(names, path, self._loading)
                    listed.names = tuple(name for name in names if name not in taken)
                    listed.path = path
                    models.append(listed)
                    taken.update(names)
            in_use = (m for m in self.models if self.pool.status(m) in ("loading", "loaded"))
            models += [listed for listed in in_use if listed not in models]
            self._stamps = {listed: self._stamp(listed) for listed in models}
            self.models = self.pool.candidates = tuple(models)

    def close(self) -> None:
        self.pool.close()

    def _discover(self) -> Iterator[Found]:
        if self.settings.folder:
            yield from models_in(self.settings.folder)
        if self.settings.downloads:
            from sayso.weights.hub import cached_models  # the hub's client loads slowly

            for found in cached_models():
                if (hub_id := HubId.read(found.names[0])) and self.may_download(hub_id):
                    yield found

    def _stamp(self, listed: Listed) -> object:
        """What has been read of files that have since changed is forgotten."""
        stamp, path = None, listed.path
        with suppress(OSError):
            files = sorted(path.iterdir()) if path.is_dir() else [path]
            stamp = [(file, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
        earlier = self._stamps.get(listed, stamp)
        if listed.model:
            return earlier
        if stamp != earlier:
            listed.forget()
        return stamp

    def _choose(self, name: str | None, purpose: Purpose = "generate") -> Listed:
        models = self.models
        if name and (listed := self.named(name)):
            return listed
        if len(models) == 1 and (self.is_fixed or not name):
            return models[0]
        used = sorted((each for each in models if each.used_at), key=lambda each: -each.used_at)
        if not name and (usual := [*self._named, *used]):
            return min(usual, key=lambda m: _SUITED[purpose].index(m.profile and m.profile.purpose))
        names = ", ".join(each.name for each in models[:_MOST_NAMES]) or "none"
        listing = f"there are: {names}{', and more' * (len(models) > _MOST_NAMES)}."
        if not name:
            raise RequestError(f"Name a model; {listing}", "model", code="model_required")
        message = f"There is no model {name[:200]!r}; {listing}"
        raise RequestError(message, "model", code="model_not_found", status=404)

    async def _read(self, listed: Listed, read: Callable[[], Result]) -> Result:
        try:
            return await asyncio.wrap_future(self._reader.submit(read))
        except ModelError as error:
            if listed.failure != str(error):  # front ends ask again every few seconds
                listed.failure = str(error)
                _log.error("%s", error, extra={"facts": {"model": listed.name}})
            raise


def open_catalog(
    models: Sequence[str],
    aliases: Sequence[Names],
    loading: LoadSettings,
    settings: CatalogSettings = CatalogSettings(),
) -> Catalog:
    """`models` differ from a folder's only in that they are loaded now, and stand first."""
    if settings.folder and not settings.folder.is_dir():
        raise ModelError(f"--models-dir is {settings.folder}, which is not a folder.")
    if settings.folder and is_ollama_store(settings.folder):
        _log.warning(
            "Of Ollama's models only the GGUF files are used, not a Modelfile's TEMPLATE, SYSTEM, "
            "MESSAGE or PARAMETER. One with an ADAPTER is not listed."
        )
    found = find_named(models, aliases, loading)
    if loading.model_draft and not found:
        raise ModelError("--model-draft drafts for the first MODEL, but none is named.")
    if loading.mmproj and not found:
        raise ModelError("--mmproj is for the first MODEL, but none is named.")
    if loading.adapters and not found:
        raise ModelError("--lora adapts the first MODEL, but none is named.")
    if loading.model_draft and loading.speculation:  # once, so that no later load downloads it
        loading = replace(loading, model_draft=find(loading.model_draft))
    first, loading = loading, replace(loading, model_draft=None, adapters=())
    loading = replace(loading, mmproj=None) if loading.mmproj else loading
    named = [Listed(*each, loading if number else first) for number, each in enumerate(found)]
    pool = Pool(loading, settings.most_loaded, settings.idle_seconds)
    try:
        catalog = Catalog(named, pool, loading, settings)
        catalog.refresh()
        pool.preload(named)
    except BaseException:
        pool.close()
        raise
    return catalog
