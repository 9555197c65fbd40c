"""Writes references.json. It needs PyTorch, transformers, pytest, ../shared and llama.cpp's source:

PYTHONPATH=llama.cpp/gguf-py:llama.cpp python -m tests.models.make_references
"""

import json
import tempfile
from base64 import b64encode
from pathlib import Path

import conversion
import gguf
import jinja2
import torch
import transformers
from transformers.utils.chat_template_utils import render_jinja_template

from tests.models import conversations, families
from tests.support.data import SHARED


def computed(folder, name):
    kind = transformers.AutoModel if name == "bert" else transformers.AutoModelForCausalLM
    model, found = kind.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not found["unexpected_keys"] and all("pooler" in key for key in found["missing_keys"])
    tokens = families.TOKENS
    result = model(torch.tensor([tokens]))[0][0]
    if name == "bert":
        pooled = result.mean(0)
        values = pooled / pooled.square().mean().sqrt()
    else:
        values = result.log_softmax(-1)[range(len(tokens) - 1), tokens[1:]]
    return {
        "values": [round(value, 4) for value in values.tolist()],
        "saved_config": json.loads(model.config.to_json_string()),
    }


def converted(folder, name):
    path = folder / "converted.gguf"
    kind = conversion.get_model_class(families.CONFIGS[name]["architectures"][0])
    model = kind(folder, gguf.LlamaFileType.ALL_F32, path, eager=True)
    # The converter knows only published vocabularies.
    model.set_vocab = lambda: families.add_vocabulary(model.gguf_writer)
    model.write()
    reader = gguf.GGUFReader(path)
    architecture = reader.fields["general.architecture"].contents()
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    return {
        "architecture": architecture,
        "settings": {
            key.removeprefix(f"{architecture}."): field.contents()
            for key, field in reader.fields.items()
            if key.startswith(f"{architecture}.")
        },
        "rope_tensors": {key: data.tolist() for key, data in tensors.items() if "rope" in key},
        "digest": families.digest(tensors),
    }


def family(name):
    with tempfile.TemporaryDirectory() as temporary:
        folder = families.write_folder(Path(temporary), name)
        return computed(folder, name) | {"gguf": converted(folder, name)}


def pooled_by_a_decoder():
    with tempfile.TemporaryDirectory() as temporary:
        folder = families.write_folder(Path(temporary), "qwen3")
        states = transformers.AutoModel.from_pretrained(folder)(torch.tensor([families.TOKENS]))
    starts = states[0][0][:, :16]
    rows = {"mean_tokens": starts.mean(0), "cls_token": starts[0], "lasttoken": starts[-1]}
    return {key: [round(x, 5) for x in (row / row.norm()).tolist()] for key, row in rows.items()}


def rendered(template, messages, chat_template_kwargs=None, **options):
    """None if the template refuses the chat."""
    options.setdefault("add_generation_prompt", not options.get("continue_final_message"))
    options |= conversations.SPECIAL_TOKENS | (chat_template_kwargs or {})
    try:
        [prompt], _ = render_jinja_template([messages], chat_template=template, **options)
    except (jinja2.TemplateError, TypeError, ValueError):
        return None
    return conversations.fingerprint(prompt)


def embedded(text):
    tokens = transformers.AutoTokenizer.from_pretrained(conversations.ENCODER)(text).input_ids
    model = transformers.AutoModel.from_pretrained(conversations.ENCODER)
    pooled = model(torch.tensor([tokens]))[0][0].mean(0)
    packed = (pooled / pooled.norm()).numpy().astype("<f2").tobytes()
    return {"tokens": len(tokens), "float16": b64encode(packed).decode()}


def main():
    torch.set_grad_enabled(False)
    chats, templates = conversations.CHATS, sorted(SHARED.glob("data/templates/*.jinja"))
    sections = {
        "families": {name: family(name) for name in families.CONFIGS},
        "pooled": pooled_by_a_decoder(),
        "templates": {
            path.stem: {key: rendered(path.read_text(), **chat) for key, chat in chats.items()}
            for path in templates
        },
        "embeddings": dict(enumerate(map(embedded, conversations.SENTENCES))),
    }
    # One entry to a line, so that a change shows which entries it touched.
    blocks = [
        f'"{title}": {{\n' + ",\n".join(f'"{k}": {json.dumps(v)}' for k, v in entries.items()) + "}"
        for title, entries in sections.items()
    ]
    families.REFERENCES.write_text("{" + ",\n".join(blocks) + "}\n")


if __name__ == "__main__":
    main()
