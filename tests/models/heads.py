"""Which logits of the catalog's MTP heads are compared with those of transformers."""

import json
from pathlib import Path

RECORD = Path(__file__).with_name("heads.json")
WITH_HEADS = ("qwen3-next", "qwen3.5", "qwen3.5-moe", "glm4-moe-lite", "deepseek-v3")
LENGTHS = range(56, 70)  # of the text when a head begins to guess; they cross into a second page
DEPTHS = 2
COLUMNS = slice(0, None, 75)


def recorded_logits(name):
    """By length and depth. Those are left out for which the head's router has a near tie."""
    rows = json.loads(RECORD.read_text())[name]
    return {(length, depth): logits for length, depth, *logits in rows}
