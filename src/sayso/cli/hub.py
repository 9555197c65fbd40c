"""sayso pull and sayso list"""

import json
from datetime import date
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from sayso.cli.terminal import inert
from sayso.errors import SaysoError
from sayso.loading.budget import in_words
from sayso.weights.discover import models_in, weight_files
from sayso.weights.locate import HubId

_ID_HELP = "A hub id: owner/name[:Q8_0][@REVISION]."


def pull(
    model: Annotated[str, Argument(metavar="MODEL", help=_ID_HELP)],
    revision: Annotated[
        str | None, Option(metavar="NAME", help="A branch, a tag or a commit. [main]")
    ] = None,
) -> None:
    """Download a model into the Hugging Face cache, and print the id that pins it."""
    from sayso.weights.hub import commit_of, fetch  # the hub's client loads slowly

    if not (hub_id := HubId.read(model.strip())):
        raise SaysoError(f"{model} is not a hub id, which looks like owner/name.")
    if revision and hub_id.revision not in (None, revision):
        raise SaysoError(f"Give the revision once, not as @{hub_id.revision} and as {revision}.")
    if revision and not HubId.read(f"{hub_id.repository}@{revision}"):
        raise SaysoError(f"--revision is {revision!r}: name a branch, a tag or a commit.")
    path = fetch(
        hub_id.repository, hub_id.quantization, revision or hub_id.revision, with_projector=True
    )
    echo(hub_id._replace(revision=commit_of(path)))


def list_models(
    models_dir: Annotated[
        Path | None,
        Option(exists=True, file_okay=False, metavar="DIR", help="List this folder instead."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print a JSON array, with paths.")] = False,
) -> None:
    """List the models in the Hugging Face cache. It needs no network."""
    from sayso.weights.hub import cached_models, commit_of

    entries, rows = [], [("NAME", "SIZE", "REVISION", "MODIFIED")]
    for (name, *_), path in models_in(models_dir) if models_dir else cached_models():
        stats = [file.stat() for file in weight_files(path)]
        size, commit = sum(stat.st_size for stat in stats), commit_of(path)
        modified = max((str(date.fromtimestamp(stat.st_mtime)) for stat in stats), default="-")
        entries.append({"name": name, "size": size, "revision": commit, "path": str(path)})
        rows.append((inert(name), in_words(size), (commit or "-")[:12], modified))
    if as_json:
        echo(json.dumps(entries, indent=2))
    elif not entries:
        echo("There are no models. `sayso pull owner/name` downloads one.", err=True)
    else:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            echo("  ".join(map(str.ljust, row, widths)).rstrip())
