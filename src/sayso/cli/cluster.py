"""sayso cluster"""

import logging
import os
import signal
import threading
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from sayso.cli import options
from sayso.cli.launch import launch_of
from sayso.cluster.settings import ClusterSettings
from sayso.errors import SaysoError
from sayso.loading.inspection import inspect_model
from sayso.loading.settings import DEFAULT_MODEL
from sayso.server.listener import bind, url_of
from sayso.server.logs import start_logging

_log = logging.getLogger("sayso")


_Cluster = partial(Option, rich_help_panel="Cluster")


def cluster(
    context: Context,
    named: Annotated[str | None, Argument(metavar="[MODEL]", help=options.MODEL_HELP)] = None,
    replicas: Annotated[int, _Cluster(min=1, metavar="N", help="Copies of the model. [1]")] = 1,
    max_replicas: Annotated[
        int | None, _Cluster(min=1, metavar="N", help="Let Ray add replicas under load, up to N.")
    ] = None,
    address: Annotated[
        str | None, _Cluster(metavar="HOST:PORT|auto", help="A Ray to join. [start a local one]")
    ] = None,
    threads: Annotated[
        int | None, _Cluster("--threads", "-t", metavar="N", help="For each one. [a fair share]")
    ] = None,
    alias: Annotated[
        str | None, _Cluster("--alias", "-a", metavar="NAMES", help="The model's, with commas.")
    ] = None,
    host: options.Host = "127.0.0.1",
    port: options.Port = 8000,
    context_size: options.ContextSize = None,
    quantize: options.Quantize = "q8_0",
    model_draft: options.ModelDraft = None,
    mmproj: options.Mmproj = None,
    no_mmproj: options.NoMmproj = False,
    image_max_tokens: options.ImageMaxTokens = None,
    memory: options.Memory = None,
    kv_memory: options.KvMemory = None,
    cache_dir: options.CacheDir = None,
    cache_dir_size: options.CacheDirSize = None,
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
    sampling_defaults: options.SamplingDefaults = "standard",
    config: options.Config = None,
    model: Annotated[str, Option("--model", "-m", hidden=True)] = DEFAULT_MODEL,
) -> None:
    """Serve replicas of a model on Ray Serve. A file must be at the same path on every machine."""
    if not find_spec("ray"):
        raise SaysoError('A cluster needs Ray: in sayso\'s folder, run: pip install ".[ray]"')
    if max_replicas and max_replicas < replicas:
        raise SaysoError("--max-replicas is less than --replicas.")
    start_logging("text")
    launch, model = launch_of(context), named or model
    launch.log_ignored()
    settings = ClusterSettings.read(
        {
            "model": _for_workers(model),
            "alias": alias,
            "replicas": replicas,
            "max_replicas": max_replicas,
            "threads": threads,
            "context_size": context_size,
            "quantize": quantize,
            "model_draft": model_draft and _for_workers(model_draft),
            "mmproj": options.read_mmproj(mmproj, no_mmproj),
            "image_max_tokens": image_max_tokens,
            "memory": memory,
            "kv_memory": kv_memory,
            "cache_dir": cache_dir,
            "cache_dir_size": cache_dir_size,
            "tokenizer": tokenizer and tokenizer.absolute(),
            "chat_template": chat_template and Path(chat_template).absolute(),
            "chat_template_kwargs": options.read_variables(chat_template_kwargs),
            "reasoning": reasoning,
            "reasoning_budget": reasoning_budget,
            "prefill_assistant": prefill_assistant,
            "speculation": speculation,
            "token_healing": token_healing,
            "smartcontext": smartcontext,
            "sampling_defaults": sampling_defaults,
            "request_defaults": launch.request_defaults,
            "host": host,
            "api_keys": options.read_keys(api_key, api_key_file),
            "allowed_origins": options.read_origins(allow_origin),
        }
    )
    # Ray would take a minute to report a busy port or a missing model, and bury it in its log.
    with bind(host, port) as listener:
        url, port = url_of(listener), listener.getsockname()[1]
    if address is None:
        inspect_model(settings.model, settings.for_loading())
    os.environ.setdefault("RAY_DEDUP_LOGS", "0")  # read at import; it would hide requests
    from sayso.cluster.launch import running

    with running(settings, address, port):
        if not settings.for_server().is_loopback and not settings.api_keys:
            _log.warning(options.OPEN_TO_ALL, url)
        stopping = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stopping.set())
        _log.info("Listening on %s/v1", url)
        stopping.wait()


def _for_workers(model: str) -> str:
    """They start in another folder."""
    return str(Path(model).absolute()) if Path(model).exists() else model
