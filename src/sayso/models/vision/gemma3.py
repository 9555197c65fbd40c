"""Gemma 3: SigLIP sees the image stretched to a square, and squares of patches are averaged."""

import math
from functools import cache

from PIL.Image import Image as Picture
from PIL.Image import Resampling

from sayso.models.graph import Buffer
from sayso.models.layers.norm import Norm
from sayso.models.module import Module
from sayso.models.vision.encoder import Layout, VisionEncoder
from sayso.models.vision.stage import Builder, Rows
from sayso.models.vision.tower import SIGLIP_NAMES, Tower, dense, grouped

_NAMES = SIGLIP_NAMES | {
    "multi_modal_projector.mm_input_projection_weight": "mm.input_projection.weight",
    "multi_modal_projector.mm_soft_emb_norm": "mm.soft_emb_norm",
}
# Its own token for an image's rows is missing from some GGUF vocabularies, and is never read.
_OPENING, _TOKEN, _CLOSING = "<start_of_image>", "<pad>", "<end_of_image>"


def gemma3(builder: Builder) -> VisionEncoder:
    model, settings = builder.model, builder.model.settings
    model.rename(_NAMES)
    model.weights.ignore(r"^head\.")
    settings.require("processor.do_pan_and_scan", None, False)
    tower = Tower.read(model)
    side = settings.count("image_size", "vision.image_size")
    columns = side // tower.patch
    along = math.isqrt(settings.count("model.mm_tokens_per_image", None, 256))  # tokens
    if settings.is_gguf:
        along = columns // settings.count(None, "vision.projector.scale_factor", 4)
    resampling = Resampling(settings.get("processor.resample", None, Resampling.BILINEAR))
    norm = Norm(tower.norm.epsilon, offset=0 if settings.is_gguf else 1)  # the converter adds it

    def project(model: Module, pooled: Buffer) -> Buffer:
        name = "mm.input_projection"
        stored = model.tensor(f"{name}.weight", tower.width, builder.width)
        model.put(f"{name}.weight", stored.transposed())
        normed = norm(model, "mm.soft_emb_norm", pooled)
        return dense(name, tower.width, builder.width, model, normed)

    embedding, trunk = tower.embedding(builder, columns**2), tower.trunk(builder, columns**2)
    positions = cache(model.tensor("v.position_embd.weight", columns**2, tower.width).floats)
    projector = builder.stage(along**2, tower.width, project)

    def encode(tile: Picture) -> Rows:
        states = trunk(embedding(tower.patches(tile)) + positions())
        return projector(grouped(states, columns, columns // along).mean(1))

    return VisionEncoder(
        placeholder=_OPENING,
        token=_TOKEN,
        closing=_CLOSING,
        max_tokens=along**2,
        lay_out=lambda *_: Layout(f"\n\n{_OPENING}{_TOKEN}{_CLOSING}\n\n", [(along, along)]),
        cut=lambda picture, _: [picture.resize((side, side), resampling)],
        encode=encode,
        stages=(embedding, trunk, projector),
    )
