"""Writes references.json. It needs PyTorch, transformers, pytest and ../shared:

python -m tests.models.make_references
"""

import json
import tempfile
from base64 import b64encode
from pathlib import Path

import jinja2
import torch
import transformers
from transformers.utils.chat_template_utils import render_jinja_template

from tests.models import conversations, families
from tests.support.data import SHARED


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
