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
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from tests.models import families
from tests.models.catalog import FAMILIES
from tests.models.catalog.family import without
from tests.models.converter import conversion_record

ROUTERS = (".gate.weight", ".router.weight", ".router.layer.weight", ".router.proj.weight")
# Of the scores' spread. Rounding keys and values to 16 bits moves a score by a fifth of this.
NEAR_TIE = 0.012


def saved_tensors(family, folder):
    """Each one's shape, its neutral value, and which attempt at drawing it is kept."""
    config = without(family.config, "quantization_config")
    families.write_folder(folder, None, config, {"none": np.zeros(1)})
    model = _class_of(family.config)(transformers.AutoConfig.from_pretrained(folder))
    model.float().save_pretrained(folder, save_original_format=not family.fused)
    saved = load_file(folder / "model.safetensors")
    found = {name: [values.shape, int((values == 1).all()), 0] for name, values in saved.items()}
    for stray, like in family.strays.items():
        if isinstance(like, str):
            twins = [name for name in saved if name.startswith(like)]
            found |= {name.replace(like, stray): list(found[name]) for name in twins}
        else:
            found[stray] = [like, 0, 0]
    for name, how in found.items():
        how += [gain for ending, gain in family.gains.items() if name.endswith(ending)]
    return dict(sorted(found.items(), key=lambda item: (len(item[1][0]) > 1, item[0])))


def _class_of(config):
    return getattr(transformers, config["architectures"][0])


def loaded(folder, family, config, weights):
    weights = dict(weights)
    # Its own loader would do this, but to 16 bits, and only with more libraries.
    for name in [key.removesuffix("_blocks") for key in weights if key.endswith("_blocks")]:
        packed = (torch.from_numpy(weights.pop(f"{name}_{part}")) for part in ("blocks", "scales"))
        weights[name] = convert_moe_packed_tensors(*packed, dtype=torch.float32).numpy()
    families.write_folder(folder, None, without(config, "quantization_config"), weights)
    model, found = _class_of(config).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not found["missing_keys"], found
    assert all(name.startswith(tuple(family.strays)) for name in found["unexpected_keys"]), found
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
    published = families.as_published(family.config, weights)
    model = loaded(folder / "model", family, family.config, published).requires_grad_(False)
    routers = redraw_routers(model, drawing, weights)
    values = computed(model)
    published = families.as_published(family.config, weights)
    for mistake in family.mistakes:
        mistaken = families.mistaken(family.config, published, mistake)
        wrong = loaded(folder / "wrong", family, *mistaken)
        assert np.abs(computed(wrong) - values).max() > 0.11, f"{mistake} changes too little"
    quantization = {key: value for key, value in family.config.items() if "quantization" in key}
    return {
        "values": [round(value, 4) for value in values.tolist()],
        "routers": routers,
        "saved_config": json.loads(model.config.to_json_string()) | quantization,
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
