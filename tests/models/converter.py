"""Finds out what llama.cpp's converter does to a model, so that the tests can do it again.

It converts the model as it is, and again with each weight replaced by its own position. The second
file says where each value of the first came from.
"""

import conversion
import gguf
import numpy as np
from conversion.base import get_model_architecture

from tests.models import families
from tests.models.catalog.family import without


def convert(family, config, weights, folder, is_projector):
    path = families.write_folder(folder, None, config, weights, family.controls) / "converted.gguf"
    part = conversion.ModelType.MMPROJ if is_projector else conversion.ModelType.TEXT
    usual = conversion.get_model_class(get_model_architecture(family.config, part), is_projector)
    kind = type(usual.__name__, (usual,), {"model_arch": usual.model_arch} | family.converter)
    given = {"hparams": dict(config)} if family.raw_config else {}
    model = kind(folder, gguf.LlamaFileType.ALL_F32, path, eager=True, **given)
    model = getattr(model, "impl", model)  # Mistral 3's class hands its work on
    # The converter knows only published vocabularies.
    model.set_vocab = lambda: families.add_vocabulary(model.gguf_writer)
    vars(model).update(family.converter)
    model.write()
    reader = gguf.GGUFReader(path)
    fields = {
        key: [field.contents(), *(kind.name for kind in field.types)]
        for key, field in reader.fields.items()
    }
    return fields, {tensor.name: np.array(tensor.data) for tensor in reader.tensors}


def positions(weights):
    numbered, start = {}, 1
    for name, values in weights.items():
        own = np.arange(start, start + values.size, dtype=np.float32).reshape(values.shape)
        numbered[name] = np.log(own) if name.endswith("A_log") else own
        start += values.size
    assert start < 2**24, "float32 cannot count this far"
    return numbered


def views(places):
    """Covers a list of positions with strided views, each as large as it can be."""
    found = []
    while len(places):
        size, axes = 1, []
        while 2 * size <= len(places):
            blocks = places[: len(places) // size * size].reshape(-1, size)
            stride = int(blocks[1, 0] - blocks[0, 0])
            fits = (blocks == blocks[0] + stride * np.arange(len(blocks))[:, None]).all(1)
            count = len(fits) if fits.all() else int(fits.argmin())
            if count == 1:
                break
            size, axes = size * count, [count, stride, *axes]
        found.append([int(places[0]), *axes])
        places = places[size:]
    return found


def recipe(name, values, traced, pool):
    if np.array_equal(values, traced):
        return [values.shape, "constant", values.tolist()]
    for how, change in families.MAPS.items():
        places = np.abs(traced).round().astype(int).ravel() - 1 - (how == "plus one")
        if np.allclose(change(pool[places]), values.ravel(), rtol=3e-7, atol=0):
            return [values.shape, how, views(places)]
    raise AssertionError(f"The converter does something new to {name}.")


def conversion_record(family, weights, folder, is_projector=False):
    published = families.as_published(family.config, weights)
    fields, tensors = convert(family, family.config, published, folder, is_projector)
    plain = without(family.config, "quantization_config")
    _, floats = convert(family, plain, weights, folder, is_projector)
    _, traced = convert(family, plain, positions(weights), folder, is_projector)
    pool = np.concatenate([values.ravel() for values in weights.values()])
    recipes = {name: recipe(name, values, traced[name], pool) for name, values in floats.items()}
    digest, architecture = families.digest(tensors), fields["general.architecture"][0]
    assert families.digest(families.rearranged(family.config, weights, recipes)) == digest
    return {
        "gguf": {"architecture": architecture, "digest": digest},
        "gguf_settings": {
            key.removeprefix(f"{architecture}."): typed
            for key, typed in fields.items()
            if key.startswith(f"{architecture}.")
        },
        "gguf_tensors": recipes,
    }
