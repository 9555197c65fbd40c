"""Writes heads.json: what transformers' own MTP layer computes from the catalog's weights.

It needs what record.py needs: PYTHONPATH=llama.cpp python -m tests.models.record_heads
"""

import json
import re
import tempfile
from pathlib import Path

import torch
from transformers.modeling_layers import MtpLayer

from tests.models import families, heads
from tests.models.catalog import FAMILIES
from tests.models.record import NEAR_TIE, Margins, loaded

PARTS = {
    "enorm": ("mtp.pre_fc_norm_embedding", "model.layers.3.enorm"),
    "hnorm": ("mtp.pre_fc_norm_hidden", "model.layers.3.hnorm"),
    "eh_proj": ("mtp.fc", "model.layers.3.eh_proj"),
    "post_norm": ("mtp.norm", "model.layers.3.shared_head.norm"),
}


def head_of(family, weights, folder):
    """Its block is loaded in the place of the model's last layer, which has the same shape."""
    [(own, last)] = [pair for pair in family.strays.items() if isinstance(pair[1], str)]
    swapped = {name: weights[re.sub(f"^{last}", own, name)] for name in weights}
    decoder = loaded(folder, family, family.config, swapped).get_decoder()
    head = MtpLayer(decoder.config, lambda *_: decoder.layers[-1], type(decoder.norm), 0)
    for part, names in PARTS.items():
        [values] = [weights[f"{name}.weight"] for name in names if f"{name}.weight" in weights]
        getattr(head, part).weight.copy_(torch.from_numpy(values))
    return head


def record(name, folder):
    family, weights = FAMILIES[name], families.tensors(name)
    model = loaded(folder / "model", family, family.config, weights)
    head, decoder = head_of(family, weights, folder / "head"), model.get_decoder()
    tokens = torch.tensor([families.TOKENS])
    true_states = decoder(input_ids=tokens, use_cache=False)[0]
    routed = []
    head.mtp_block.mlp.register_forward_pre_hook(lambda _, given: routed.append(given[0][:, -1:]))

    for length in heads.LENGTHS:
        states = true_states[:, : length - 1]
        for depth in range(heads.DEPTHS):
            count = states.shape[1]
            positions = torch.arange(1, count + 1)[None]
            axes = positions.expand(3, 1, -1) if "qwen3.5" in name else positions
            mask = torch.full((1, 1, count, count), -torch.inf).triu(1)
            embedded = decoder.embed_tokens(tokens[:, 1 : count + 1])
            state = head(embedded, states, decoder.rotary_emb(states, axes), mask, positions, None)
            with Margins() as margins:
                head.mtp_block.mlp(routed[-1])
            if min(margins.found, default=1) < NEAR_TIE:
                break
            logits = model.lm_head(state[0, -1])[heads.COLUMNS].tolist()
            yield [length, depth, *(round(logit, 4) for logit in logits)]
            states = torch.cat([states, state[:, -1:]], 1)


def main():
    torch.set_grad_enabled(False)
    lines = []
    for name in heads.WITH_HEADS:
        with tempfile.TemporaryDirectory() as folder:
            rows = list(record(name, Path(folder)))
        lines.append(f'"{name}":{json.dumps(rows, separators=(",", ":"))}')
    heads.RECORD.write_text("{" + ",\n".join(lines) + "}\n")


if __name__ == "__main__":
    main()
