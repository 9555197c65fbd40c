"""A model that requests may name, whether or not it is in memory."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sayso.loading.card import Card, read_card
from sayso.loading.load import Names, Prepared, naming, prepare
from sayso.loading.loaded import LoadedModel
from sayso.loading.profile import Profile
from sayso.loading.recommended import recommended_sampling
from sayso.loading.settings import LoadSettings
from sayso.weights.locate import read_checkpoint


class Header(NamedTuple):
    card: Card
    file_name: str
    recommended_sampling: Mapping[str, Any]
    request_defaults: Mapping[str, Any]


class Listed:
    def __init__(self, names: Names, path: Path, settings: LoadSettings) -> None:
        self.names, self.path, self.settings = tuple(names), path, settings
        self.name = names[0]
        self.adapter_names = tuple(adapter.name for adapter in settings.adapters)
        self.scales = settings.usual_scales()  # for a request that chooses no adapter
        self.created = int(time.time())
        # Each is None until the files have been read that far.
        self.header: Header | None = None
        self.profile: Profile | None = None

        # The pool keeps these up to date.
        self.model: LoadedModel | None = None
        self.used_at = 0.0  # by the monotonic clock
        self.keep_alive: float | None = None  # seconds, where a request has said
        self.is_asleep = False  # it was unloaded for being idle
        self.progress = 0.0  # the share of its weights that has been read
        self.failure: str | None = None  # of its last load
        self.loads = self.failed_loads = 0

    def prepare(self) -> Prepared:
        return prepare(self.name, self.path, self.settings)

    def read_header(self) -> Header:
        if not (header := self.header):
            with naming(self.name):
                checkpoint = read_checkpoint(self.path)
                card, recommended = read_card(checkpoint), recommended_sampling(checkpoint)
            defaults = self.settings.defaults_beside(recommended)
            file_name = checkpoint.files[0].name
            self.header = header = Header(card, file_name, recommended, defaults)
        return header

    def read_profile(self) -> Profile:
        """It reads the vocabulary, but no weights."""
        self.profile = profile = self.profile or self.prepare().profile()
        return profile

    def learn_from(self, model: LoadedModel) -> None:
        sampling = model.recommended_sampling, model.request_defaults
        self.header, self.profile = Header(model.card, model.file_name, *sampling), model.profile()

    def forget(self) -> None:
        """Its files have changed."""
        self.header = self.profile = self.failure = None
