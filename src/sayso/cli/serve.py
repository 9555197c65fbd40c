"""sayso serve"""

import gc
import logging
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from sayso.api.loading import DEFAULT_MODEL, LoadSettings, load_models
from sayso.server.app import create_app
from sayso.server.listener import bind, http_server, url_of

_log = logging.getLogger("sayso")


def serve(
    models: Annotated[
        list[str] | None,
        Argument(
            metavar="[MODEL]...",
            help="GGUF files, folders of safetensors, or hub ids (owner/name[:QUANTIZATION]).",
            show_default=DEFAULT_MODEL,
        ),
    ] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    context_size: Annotated[
        int | None,
        Option(
            "--context-size",
            "-c",
            help="Tokens in a prompt and its reply.",
            show_default="the model's, at most 32768",
        ),
    ] = None,
    threads: Annotated[int | None, Option("--threads", "-t", show_default="one per core")] = None,
    quantize: Annotated[
        Literal["q8_0", "none"],
        Option(case_sensitive=False, help="What to do with safetensors. GGUF is run as it is."),
    ] = "q8_0",
    runtime: Annotated[
        Literal["auto", "native", "llamacpp"],
        Option(case_sensitive=False, help="auto takes native wherever it can run the model."),
    ] = "auto",
    gpu_layers: Annotated[
        int,
        Option("--gpu-layers", "-ngl", help="Layers to put on a GPU, through libllama; -1 is all."),
    ] = 0,
    tokenizer: Annotated[
        Path | None,
        Option(help="A tokenizer.json or RWKV World vocabulary to use instead of the model's."),
    ] = None,
    speculation: Annotated[
        bool,
        Option(help="Check guesses at the next tokens in the same step. Replies do not change."),
    ] = True,
    chat_template: Annotated[
        Path | None, Option(help="A Jinja file to use instead of the model's template.")
    ] = None,
    token_healing: Annotated[
        bool, Option("--token-healing", help="Heal prompts unless a request says otherwise.")
    ] = False,
) -> None:
    """Serve one or more models over HTTP."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    _log.setLevel(logging.INFO)
    settings = LoadSettings(
        context_size=context_size,
        threads=threads,
        quantize=quantize,
        runtime=runtime,
        gpu_layers=gpu_layers,
        tokenizer=tokenizer,
        speculation=speculation,
        chat_template=chat_template,
        token_healing=token_healing,
    )
    with bind(host, port) as listener, load_models(models or [DEFAULT_MODEL], settings) as loaded:
        server = http_server(create_app(loaded))
        # What exists now lives on, and a collection that walked it would pause every stream.
        gc.freeze()
        for model in loaded:
            _log.info("%s: %s", model.name, model.summary)
        _log.info("Listening on %s/v1", url_of(listener))
        server.run([listener])
