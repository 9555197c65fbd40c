"""Records what PEFT computes with a seeded adapter on SmolLM2: python -m tests.models.record_peft

It needs torch, transformers and peft, and no sayso.
"""

import json
import tempfile
from pathlib import Path

from tests.support import adapters

RECORD = Path(__file__).with_name("peft.json")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "The ferry left at dawn with three passengers, a goat, and a crate of lemons on board."
_WIDTH, _KV_WIDTH, _INNER, _TOKENS = 576, 192, 1536, 49152
_SHAPES = {
    **dict.fromkeys(("self_attn.q_proj", "self_attn.o_proj"), (_WIDTH, _WIDTH)),
    **dict.fromkeys(("self_attn.k_proj", "self_attn.v_proj"), (_KV_WIDTH, _WIDTH)),
    **dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (_INNER, _WIDTH)),
    "mlp.down_proj": (_WIDTH, _INNER),
}


def write_adapter(folder):
    """For every matrix, with both uses of the tied embeddings."""
    shapes = {
        f"model.layers.{n}.{part}.weight": _SHAPES[part] for n in range(30) for part in _SHAPES
    }
    shapes |= {"model.embed_tokens.weight": (_WIDTH, _TOKENS), "lm_head.weight": (_TOKENS, _WIDTH)}
    pairs = adapters.draw(shapes, rank=8, gain=0.1)
    pairs["model.embed_tokens.weight"][0][:] *= 30
    targets = sorted({name.split(".")[-2] for name in shapes})
    scaling = {"r": 8, "use_rslora": True, "alpha_pattern": {"v_proj": 2}}
    return adapters.write_peft(folder, pairs, target_modules=targets, **scaling)


def record():
    import torch
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids
    base = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    with tempfile.TemporaryDirectory() as folder:
        model = PeftModel.from_pretrained(base, write_adapter(Path(folder)))

    def logprobs():
        with torch.no_grad():
            rows = model(tokens).logits[0, :-1].log_softmax(-1)
        return [round(value, 5) for value in rows.gather(1, tokens[0, 1:, None])[:, 0].tolist()]

    adapted = logprobs()
    with model.disable_adapter():
        found = {"tokens": tokens[0].tolist(), "adapted": adapted, "plain": logprobs()}
    RECORD.write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    record()
