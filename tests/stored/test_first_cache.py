"""Entries that an earlier release has written to --cache-dir."""

import tomllib
from pathlib import Path
from queue import SimpleQueue

import numpy as np

from sayso.cache.cache import PrefixCache
from sayso.cache.disk.folder import Folder
from sayso.cache.disk.tier import DiskTier
from sayso.cache.layout import Layout


def test_the_first_form_of_a_page_and_a_checkpoint(tmp_path):
    def copy(sources, targets):
        memory[targets] = memory[sources]

    folder = Folder(tmp_path, 1 << 20)
    folder.create()
    for name, text in tomllib.loads(Path(__file__).with_name("cache-1.toml").read_text()).items():
        (folder.path / name).write_bytes(bytes.fromhex(text))
    layout, memory = Layout(8, 1, 1, 1, window=2, page_tokens=4), np.zeros((16, 8), np.uint8)
    cache = PrefixCache(layout, 16, copy, 8, disk=DiskTier(folder, b"a model", layout, memory))
    prompt, posted = [11, 12, 13, 14, 15, 70000, 16], SimpleQueue()
    cache.restore(prompt, 6, "a salt", posted.put)
    posted.get(timeout=30)()
    sequence = cache.open(prompt, 6, "a salt")
    cache.shut_down()

    assert sequence.length == 6
    assert memory[sequence.blocks.all()].tobytes() == bytes(range(32))
