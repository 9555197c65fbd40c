"""Writes recorded/NAME.json for the named families, or for all.

It needs PyTorch, transformers, and llama.cpp's source with its gguf-py installed:

PYTHONPATH=llama.cpp python -m tests.models.record [NAME ...]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.numpy import load_file

from tests.models import families
from tests.models.catalog import FAMILIES
from tests.models.converter import conversion_record

ROUTERS = (".gate.weight", ".router.weight", ".router.layer.weight", ".router.proj.weight")
# Of the scores' spread. Rounding keys and values to 16 bits moves a score by a fifth of this.
NEAR_TIE = 0.012


def saved_tensors(family, folder):
    """Each one's shape, its neutral value, and which attempt at drawing it is kept."""
    families.write_folder(folder, None, family.config, {"none": np.zeros(1)})
    model = _class_of(family.config)(transformers.AutoConfig.from_pretrained(folder))
    model.float().save_pretrained(folder, save_original_format=not family.fused)
    saved = load_file(folder / "model.safetensors")
    found = {name: [values.shape, int((values == 1).all()), 0] for name, values in saved.items()}
    found |= _mtp_tensors(family.config, found) if family.mtp else {}
    return dict(sorted(found.items(), key=lambda item: (len(item[1][0]) > 1, item[0])))


def _mtp_tensors(config, found):
    text = config.get("text_config", config)
    width, last = text["hidden_size"], f".layers.{text['num_hidden_layers'] - 1}."
    layer = {name.partition(last)[2]: how for name, how in found.items() if last in name}
    own = {f"layers.0.{name}": list(how) for name, how in layer.items()}
    norms = ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")
    own |= {f"{name}.weight": [(width,), 0, 0] for name in norms}
    own["fc.weight"] = [(width, 2 * width), 0, 0]
    return {f"mtp.{name}": how for name, how in own.items()}


def _class_of(config):
    return getattr(transformers, config["architectures"][0])


def loaded(folder, config, weights):
    families.write_folder(folder, None, config, weights)
    model, found = _class_of(config).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not found["missing_keys"] and not found["unexpected_keys"], found
    return model


def computed(model):
    tokens = families.TOKENS
    result = model(input_ids=torch.tensor([tokens]), use_cache=False)[0][0]
    if not model.can_generate():
        pooled = result.mean(0)
        return (pooled / pooled.square().mean().sqrt()).numpy()
    return result.log_softmax(-1)[range(len(tokens) - 1), tokens[1:]].numpy()


class Margins(torch.overrides.TorchFunctionMode):
    """By how much the last winner of each choice of experts beats the first loser."""

    def __init__(self):
        self.found = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if function in (torch.topk, torch.Tensor.topk) and arguments[0].ndim == 2:
            scores, count = arguments[0].numpy(), result[0].shape[-1]
            scores = np.log(scores) if np.allclose(scores.sum(-1), 1) else scores
            ranked = -np.sort(-scores)
            if count < ranked.shape[-1]:
                gaps = ranked[:, count - 1] - ranked[:, count]
                self.found.append(gaps.min() / ranked[:, : 2 * count].std())
        return result


def redraw_routers(model, drawing, weights):
    """At a near tie between two experts, rounding alone would change the routing."""
    routers = []
    for parameter in model.parameters():
        for name, values in weights.items():
            if name.endswith(ROUTERS) and np.array_equal(parameter.numpy(), values):
                routers.append((name, parameter))
    for number, (name, parameter) in enumerate(routers):
        while True:
            with Margins() as margins:
                computed(model)
            if np.reshape(margins.found, (len(routers), -1))[number].min() > NEAR_TIE:
                break
            drawing[name][2] += 1
            weights[name] = families.draw(name, *drawing[name])
            parameter.copy_(torch.from_numpy(weights[name]))
    return len(routers)


def record(family, folder):
    drawing = saved_tensors(family, folder / "saved")
    weights = {name: families.draw(name, *how) for name, how in drawing.items()}
    model = loaded(folder / "model", family.config, weights).requires_grad_(False)
    routers = redraw_routers(model, drawing, weights)
    values = computed(model)
    for mistake in family.mistakes:
        wrong = loaded(folder / "wrong", *families.mistaken(family.config, weights, mistake))
        assert np.abs(computed(wrong) - values).max() > 0.11, f"{mistake} changes too little"
    return {
        "values": [round(value, 4) for value in values.tolist()],
        "routers": routers,
        "saved_config": json.loads(model.config.to_json_string()),
        **conversion_record(family, weights, folder / "converted"),
        "tensors": drawing,
    }


def main(names):
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    for name in names or FAMILIES:
        with tempfile.TemporaryDirectory() as folder:
            sections = record(FAMILIES[name], Path(folder))
        lines = [f'"{k}":{json.dumps(v, separators=(",", ":"))}' for k, v in sections.items()]
        (families.RECORDED / f"{name}.json").write_text("{" + ",\n".join(lines) + "}\n")
        print(name)


if __name__ == "__main__":
    main(sys.argv[1:])
