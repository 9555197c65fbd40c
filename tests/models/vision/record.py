"""Writes recorded/NAME.json for the named models that see, or for all.

It needs what tests/models/record.py does, and Pillow:

PYTHONPATH=llama.cpp python -m tests.models.vision.record [NAME ...]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

from tests.models import families
from tests.models.catalog.family import Family
from tests.models.converter import conversion_record
from tests.models.record import loaded, saved_tensors
from tests.models.vision import files
from tests.models.vision.catalog import VISION_FAMILIES

# It would round some tensors of a projector to 16 bits, which hides where their values came from.
_CONVERTER = {"no_mtp": True, "tensor_force_quant": lambda *_: False}

_CENTRES = {"_min": -1.5, "_max": 1.5, "std_scale": 1}


def inputs_of(name, folder):
    """Qwen's and Gemma 4's whole processors need torchvision, so their one line is repeated."""
    family = VISION_FAMILIES[name]
    kind = getattr(transformers, family.processor["image_processor_type"] + "Pil")
    processor = kind.from_pretrained(folder)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    pictures = [part for part in files.QUESTION if not isinstance(part, str)]
    parts = (part if isinstance(part, str) else family.placeholder for part in files.QUESTION)
    text = f"u:{''.join(parts)};a:" + tokenizer.decode(files.FORCED) * (files.STEPS - 1)
    if name == "smolvlm":
        whole = transformers.Idefics3Processor(processor, tokenizer, image_seq_len=16)
        return whole(text=text, images=pictures, return_tensors="pt")
    if name == "gemma3":
        _, tokenizer.image_token, tokenizer.boi_token, tokenizer.eoi_token = family.added
        tokenizer.image_token_id = family.config["image_token_index"]
        tokenizer.boi_token_id = family.config["boi_token_index"]
        whole = transformers.Gemma3Processor(processor, tokenizer, image_seq_length=25)
        return whole(text=text, images=pictures, return_tensors="pt")

    inputs = dict(processor(pictures, return_tensors="pt"))
    if name == "qwen3.5":
        counts = (inputs["image_grid_thw"].prod(1) // 4).tolist()
        written = [f"<|vision_start|>{'<|image_pad|>' * n}<|vision_end|>" for n in counts]
    else:
        counts = inputs.pop("num_soft_tokens_per_image")
        written = [f"<|image>{'<|image|>' * int(n)}<image|>" for n in counts]
    ids = tokenizer(text.replace(family.placeholder, "{}").format(*written), return_tensors="pt")
    is_image = ids["input_ids"] == family.config["image_token_id"]
    return inputs | {"input_ids": ids["input_ids"], "mm_token_type_ids": is_image.int()}


def computed(model, inputs):
    steps = model(**inputs, use_cache=False).logits[0, -files.STEPS :].log_softmax(-1)
    return torch.cat([steps[:, [files.FORCED]], steps.topk(files.ALTERNATIVES)[0]], 1).numpy()


def record(name, folder):
    seeing = VISION_FAMILIES[name]
    family = Family(seeing.config, gains=seeing.gains, converter=_CONVERTER, controls=seeing.added)
    drawing = saved_tensors(family, folder / "saved")
    if name == "gemma3":  # as it was published, which is how the converter knows it
        drawing = {
            key.replace("tower.", "tower.vision_model."): how for key, how in drawing.items()
        }
    for tensor, how in drawing.items():
        how[1] = next((value for end, value in _CENTRES.items() if tensor.endswith(end)), how[1])
    weights = {tensor: families.draw(tensor, *how) for tensor, how in drawing.items()}
    inputs = inputs_of(name, files.write_folder(folder / "model", name, weights=weights))
    assert (inputs["input_ids"][0, 1 - files.STEPS :] == files.FORCED).all()
    values = computed(loaded(folder / "loaded", family, family.config, weights), inputs)
    for mistake in seeing.mistakes:
        mistaken = families.mistaken(family.config, weights, mistake)
        change = np.abs(computed(loaded(folder / "wrong", family, *mistaken), inputs) - values)
        assert change.max() > 0.05, f"{mistake} changes too little: {change.max()}"
    return {
        "prompt_tokens": inputs["input_ids"].shape[1] - (files.STEPS - 1),
        "values": values.astype(float).round(4).tolist(),
        "text": conversion_record(family, weights, folder / "model"),
        "projector": conversion_record(family, weights, folder / "model", is_projector=True),
        "tensors": drawing,
    }


def main(names):
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    for name in names or VISION_FAMILIES:
        with tempfile.TemporaryDirectory() as folder:
            sections = record(name, Path(folder))
        lines = [f'"{k}":{json.dumps(v, separators=(",", ":"))}' for k, v in sections.items()]
        (files.RECORDED / f"{name}.json").write_text("{" + ",\n".join(lines) + "}\n")
        print(name)


if __name__ == "__main__":
    main(sys.argv[1:])
