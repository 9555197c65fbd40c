"""sayso serve"""

import gc
import logging
from typing import Annotated
from urllib.parse import urlsplit

from typer import Argument, Option

import sayso.limits as limits
from sayso.cli import options
from sayso.errors import SaysoError
from sayso.loading.load import DEFAULT_MODEL, LoadSettings, load_models
from sayso.server.app import create_app
from sayso.server.listener import HttpServer, bind, is_loopback, url_of
from sayso.server.logs import start_logging
from sayso.server.settings import ServerSettings, as_url

_log = logging.getLogger("sayso")


def serve(
    models: Annotated[
        list[str] | None,
        Argument(metavar="[MODEL]...", help=options.MODEL_HELP, show_default=DEFAULT_MODEL),
    ] = None,
    model: Annotated[
        str | None, Option("--model", "-m", "--hf-repo", "-hf", help="Another way to give MODEL.")
    ] = None,
    alias: Annotated[
        list[str] | None, Option("--alias", "-a", help="The name of each model, in replies.")
    ] = None,
    host: options.Host = "127.0.0.1",
    port: options.Port = 8000,
    context_size: options.ContextSize = None,
    threads: options.Threads = None,
    quantize: options.Quantize = "q8_0",
    memory: options.Memory = None,
    kv_memory: options.KvMemory = None,
    parallel: options.Parallel = None,
    runtime: options.Runtime = "auto",
    gpu_layers: options.GpuLayers = 0,
    tokenizer: options.Tokenizer = None,
    chat_template: options.ChatTemplate = None,
    chat_template_kwargs: options.ChatTemplateKwargs = None,
    reasoning: options.Reasoning = "auto",
    reasoning_budget: options.ReasoningBudget = -1,
    prefill_assistant: options.PrefillAssistant = False,
    speculation: options.Speculation = True,
    token_healing: options.TokenHealing = False,
    smartcontext: options.SmartContext = False,
    api_key: options.ApiKey = None,
    api_key_file: options.ApiKeyFile = None,
    allow_origin: options.AllowOrigin = None,
    max_requests: options.MaxRequests = limits.REQUESTS,
    log_format: options.LogFormat = "text",
    controller_address: Annotated[
        str | None, Option(help="A FastChat controller with which to register as a worker.")
    ] = None,
    worker_address: Annotated[
        str | None,
        Option(help="The URL at which FastChat reaches us.", show_default="the one we listen on"),
    ] = None,
    always_on: Annotated[  # what llama-server needs a switch for
        bool, Option("--jinja", "--metrics", "--embeddings", "--embedding", "-cb", hidden=True)
    ] = False,
) -> None:
    """Serve one or more models over HTTP."""
    start_logging(log_format)
    loading = LoadSettings(
        context_size=context_size,
        threads=None if threads == -1 else threads,
        quantize=quantize,
        memory=memory,
        kv_memory=kv_memory,
        parallel=None if parallel == -1 else parallel,
        runtime=runtime,
        gpu_layers=gpu_layers,
        tokenizer=tokenizer,
        chat_template=chat_template,
        chat_template_kwargs=options.read_variables(chat_template_kwargs),
        reasoning=reasoning,
        reasoning_budget=reasoning_budget,
        prefill_assistant=prefill_assistant,
        speculation=speculation,
        token_healing=token_healing,
        smartcontext=smartcontext,
    )
    names = models or [model or DEFAULT_MODEL]
    if models and model:
        raise SaysoError(f"Give the model once, not as {models[0]} and as --model {model}.")
    with bind(host, port) as listener:
        url = url_of(listener)
        own_address = as_url(worker_address or url, "--worker-address")
        settings = ServerSettings(
            api_keys=options.read_keys(api_key, api_key_file),
            allowed_origins=options.read_origins(allow_origin),
            is_loopback=is_loopback(listener),
            own_names=(host, urlsplit(own_address).hostname or ""),
            max_requests=max_requests,
            controller=controller_address and as_url(controller_address, "--controller-address"),
            worker_address=own_address,
        )
        with load_models(names, loading, alias or ()) as loaded:
            server = HttpServer(create_app(loaded, settings), [m.engine.close for m in loaded])
            # What exists now lives on, and a collection that walked it would pause every stream.
            gc.freeze()
            for each in loaded:
                _log.info("%s: %s", each.name, each.summary)
            if not settings.is_loopback and not settings.api_keys:
                _log.warning(options.OPEN_TO_ALL, url)
            server.run_until_signalled(listener, lambda: _log.info("Listening on %s/v1", url))
