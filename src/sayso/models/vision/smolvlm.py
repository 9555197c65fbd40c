"""SmolVLM and Idefics3: SigLIP sees square tiles of the image, and then the whole of it, shrunk."""

import math
from functools import cache, partial

from PIL.Image import Image as Picture
from PIL.Image import Resampling

from sayso.models.vision.encoder import Layout, VisionEncoder
from sayso.models.vision.stage import Builder, Rows
from sayso.models.vision.tower import SIGLIP_NAMES, Tower, dense, grouped

_NAMES = SIGLIP_NAMES | {"connector.modality_projection.proj": "mm.model.fc"}
_TOKEN, _BORDER = "<image>", "<fake_token_around_image>"
_MOST_TILES_ALONG = 6  # the vocabulary names no more


def smolvlm(builder: Builder) -> VisionEncoder:
    model, settings = builder.model, builder.model.settings
    model.rename(_NAMES)
    # Published configs leave out whatever equals these defaults of transformers.
    settings.assume("num_hidden_layers", None, 12)
    settings.assume("hidden_size", None, 1152)
    settings.assume("num_attention_heads", None, 16)
    tower = Tower.read(model)
    side = settings.count("image_size", "vision.image_size")
    merged = settings.count("model.scale_factor", "vision.projector.scale_factor", 2)
    longest = settings.count("processor.size.longest_edge", "vision.preproc_image_size", 4 * side)
    splits = settings.get("processor.do_image_splitting", None, True)
    resampling = Resampling(settings.get("processor.resample", None, Resampling.LANCZOS))
    columns = side // tower.patch
    along = columns // merged  # tokens
    longest = min(longest, _MOST_TILES_ALONG * side)

    embedding, trunk = tower.embedding(builder, columns**2), tower.trunk(builder, columns**2)
    positions = cache(model.tensor("v.position_embd.weight", columns**2, tower.width).floats)
    inputs = tower.width * merged**2
    projector = builder.stage(
        along**2, inputs, partial(dense, "mm.model.fc", inputs, builder.width)
    )

    def sizes(width: int, height: int, most: int) -> tuple[tuple[int, int], tuple[int, int]]:
        """The size that it is scaled to, and its tiles across and down."""
        edge = longest
        while True:
            scaled = _scaled(width, height, edge)
            across, down = _tiles(*scaled, side) if splits else (1, 1)
            if across * down == 1 or (across * down + 1) * along**2 <= most:
                return scaled, (across, down)
            edge = (edge - 1) // side * side

    def lay_out(width: int, height: int, most: int) -> Layout:
        across, down = sizes(width, height, most)[1]
        whole = f"{_BORDER}<global-img>{_TOKEN}{_BORDER}"
        if across * down == 1:
            return Layout(whole, [(along, along)])
        lines = (
            "".join(f"{_BORDER}<row_{y + 1}_col_{x + 1}>{_TOKEN}" for x in range(across))
            for y in range(down)
        )
        return Layout("\n".join([*lines, "", whole]), [(along, along)] * (across * down + 1))

    def cut(picture: Picture, most: int) -> list[Picture]:
        scaled, (across, down) = sizes(*picture.size, most)
        picture = picture.resize(scaled, resampling).resize(
            (across * side, down * side), resampling
        )
        if across * down == 1:
            return [picture]
        corners = [(x * side, y * side) for y in range(down) for x in range(across)]
        tiles = [picture.crop((x, y, x + side, y + side)) for x, y in corners]
        return [*tiles, picture.resize((side, side), resampling)]

    def encode(tile: Picture) -> Rows:
        states = trunk(embedding(tower.patches(tile)) + positions())
        return projector(grouped(states, columns, merged).reshape(-1, inputs))

    return VisionEncoder(
        placeholder=_TOKEN,
        token=_TOKEN,
        closing=_BORDER,
        max_tokens=builder.max_tokens or (_MOST_TILES_ALONG**2 + 1) * along**2,
        lay_out=lay_out,
        cut=cut,
        encode=encode,
        stages=(embedding, trunk, projector),
    )


def _scaled(width: int, height: int, longest: int) -> tuple[int, int]:
    """Larger or smaller, with the shorter side made even."""
    aspect = width / height
    shorter = int(longest / aspect if width >= height else longest * aspect)
    shorter = max(shorter + shorter % 2, 1)
    return (longest, shorter) if width >= height else (shorter, longest)


def _tiles(width: int, height: int, side: int) -> tuple[int, int]:
    aspect, most = width / height, math.ceil(max(width, height) / side)
    shorter = int(most * side / aspect if width >= height else most * side * aspect)
    fewest = max(math.ceil(shorter / side), 1)
    return (most, fewest) if width >= height else (fewest, most)
