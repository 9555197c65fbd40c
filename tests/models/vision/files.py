"""Writes the tiny models that see, as a transformers folder or as a GGUF file with its projector.

`recorded/` is as for the text models, with the converter's projector too.
"""

import json
from functools import cache
from pathlib import Path

from tests.models import families
from tests.models.vision.catalog import VISION_FAMILIES
from tests.support.pictures import blotches

RECORDED = Path(__file__).with_name("recorded")
# One is scaled down and one up. Text follows each, and its positions depend on them.
QUESTION = ("Is ", blotches(1, 85, 45), " like ", blotches(2, 15, 25), "?")
# The reply is forced to be this token so many times, and the likeliest ones are scored beside it.
FORCED, STEPS, ALTERNATIVES = 55, 6, 10

_TEMPLATE = (
    "{% for message in messages %}{{ message.role[0] }}:"
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}{{ part.text if part.type == 'text' else 'PLACEHOLDER' }}"
    "{% endfor %}{% endif %};{% endfor %}{{ 'a:' if add_generation_prompt }}"
)


@cache
def recorded(name):
    return json.loads((RECORDED / f"{name}.json").read_text())


def tensors(name):
    return {key: families.draw(key, *how) for key, how in recorded(name)["tensors"].items()}


def template(name):
    return _TEMPLATE.replace("PLACEHOLDER", VISION_FAMILIES[name].placeholder)


def write_folder(folder, name, config=None, weights=None):
    family = VISION_FAMILIES[name]
    families.write_folder(
        folder, None, config or family.config, weights or tensors(name), family.added
    )
    (folder / "preprocessor_config.json").write_text(json.dumps(family.processor))
    (folder / "chat_template.jinja").write_text(template(name))
    return folder


def write_gguf(folder, name):
    """Returns the model's file. Its projector lies beside it."""
    family, record, weights = VISION_FAMILIES[name], recorded(name), tensors(name)

    def add_vocabulary(writer):
        families.add_vocabulary(writer, family.added)
        writer.add_chat_template(template(name))

    write = families.write_converted
    write(folder / "mmproj-F32.gguf", family.config, weights, record["projector"], lambda _: None)
    return write(folder / "tiny-F32.gguf", family.config, weights, record["text"], add_vocabulary)
