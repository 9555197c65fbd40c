"""sayso serve"""

import gc
import logging
import math
from contextlib import closing
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from typer import Argument, Context, Option

import sayso.limits as limits
from sayso.cli import options
from sayso.cli.launch import launch_of
from sayso.errors import SaysoError
from sayso.loading.catalog import CatalogSettings, open_catalog
from sayso.loading.load import DEFAULT_MODEL, LoadSettings
from sayso.loading.settings import named_pooling, named_template
from sayso.server.app import create_app
from sayso.server.listener import HttpServer, bind, is_loopback, url_of
from sayso.server.logs import start_logging
from sayso.server.settings import ServerSettings, as_url

_log = logging.getLogger("sayso")

_USUAL_MODELS = 4  # in memory at once, as in llama-server


def serve(
    context: Context,
    models: Annotated[
        list[str] | None, Argument(metavar="[MODEL]...", help=options.MODEL_HELP)
    ] = None,
    alias: options.Alias = None,
    context_size: options.ContextSize = None,
    quantize: options.Quantize = "q8_0",
    model_draft: options.ModelDraft = None,
    lora: options.Lora = None,
    tokenizer: options.Tokenizer = None,
    chat_template: options.ChatTemplate = None,
    pooling: options.Pooling = None,
    models_dir: options.ModelsDir = None,
    allow_download: options.AllowDownload = None,
    host: options.Host = "127.0.0.1",
    port: options.Port = 8000,
    api_key: options.ApiKey = None,
    api_key_file: options.ApiKeyFile = None,
    allow_origin: options.AllowOrigin = None,
    max_requests: options.MaxRequests = limits.REQUESTS,
    webui: options.WebUi = True,
    log_format: options.LogFormat = "text",
    controller_address: options.ControllerAddress = None,
    threads: options.Threads = None,
    memory: options.Memory = None,
    kv_memory: options.KvMemory = None,
    cache_dir: options.CacheDir = None,
    cache_dir_size: options.CacheDirSize = None,
    models_max: options.ModelsMax = None,
    sleep_idle_seconds: options.SleepIdleSeconds = -1,
    parallel: options.Parallel = None,
    runtime: options.Runtime = "auto",
    gpu_layers: options.GpuLayers = 0,
    speculation: options.Speculation = True,
    sampling_defaults: options.SamplingDefaults = "standard",
    chat_template_kwargs: options.ChatTemplateKwargs = None,
    reasoning: options.Reasoning = "auto",
    reasoning_budget: options.ReasoningBudget = -1,
    prefill_assistant: options.PrefillAssistant = False,
    token_healing: options.TokenHealing = False,
    smartcontext: options.SmartContext = False,
    config: options.Config = None,
    help_peers: options.PeerHelp = False,
    version: options.Version = False,
    # Other servers', which --help-peers lists
    model: Annotated[str | None, Option("--model", "-m", "--hf-repo", "-hf", hidden=True)] = None,
    hf_file: Annotated[str | None, Option(hidden=True)] = None,
    mmproj: Annotated[Path | None, Option("--mmproj", "-mm", hidden=True)] = None,
    no_mmproj: options.NoMmproj = False,
    image_max_tokens: Annotated[int | None, Option(hidden=True)] = None,
    slots: Annotated[bool, Option(hidden=True)] = True,
    reasoning_effort: Annotated[str | None, Option(hidden=True)] = None,
    sse_ping_interval: Annotated[int, Option(hidden=True)] = limits.KEEP_ALIVE_SECONDS,
    models_autoload: Annotated[bool, Option(hidden=True)] = True,
    lora_init_without_apply: options.LoraInitWithoutApply = False,
    loramult: Annotated[float, Option(hidden=True)] = 1.0,
    worker_address: Annotated[str | None, Option(hidden=True)] = None,
    register: Annotated[bool, Option(hidden=True)] = True,
    log_file: Annotated[Path | None, Option(hidden=True)] = None,
) -> None:
    """Serve one or more models over HTTP."""
    start_logging(log_format)
    if log_file:
        _also_log_to(log_file)
    launch = launch_of(context)
    launch.log_ignored()
    names = list(models or ())
    if names[1:] and names[-1].isdecimal() and not Path(names[-1]).exists():
        port = _as_port(names.pop())  # KoboldCpp's way
    names = _one_source(context, names, model)
    if not (names or models_dir or allow_download):
        names = [DEFAULT_MODEL]
    if hf_file and names:
        names[0] = f"{names[0].partition(':')[0]}:{hf_file}"
    loading = LoadSettings(
        context_size=context_size,
        threads=None if threads in (-1, 0) else threads,
        quantize=quantize,
        model_draft=model_draft,
        mmproj=options.read_mmproj(mmproj, no_mmproj),
        image_max_tokens=image_max_tokens,
        adapters=options.read_adapters(lora, loramult),
        applies_adapters=not lora_init_without_apply,
        memory=memory,
        kv_memory=kv_memory,
        cache_dir=cache_dir,
        cache_dir_size=cache_dir_size,
        parallel=None if parallel == -1 else parallel,
        runtime=runtime,
        gpu_layers=gpu_layers,
        tokenizer=tokenizer,
        chat_template=named_template(chat_template),
        chat_template_kwargs=options.read_variables(chat_template_kwargs),
        reasoning=reasoning,
        reasoning_effort=None if reasoning_effort == "default" else reasoning_effort,
        reasoning_budget=reasoning_budget,
        prefill_assistant=prefill_assistant,
        speculation=speculation,
        token_healing=token_healing,
        smartcontext=smartcontext,
        pooling=named_pooling(pooling),
        sampling_defaults=sampling_defaults,
        request_defaults=launch.request_defaults,
    )
    if not (sleep_idle_seconds > 0 or sleep_idle_seconds == -1):
        raise SaysoError("--sleep-idle-seconds must be more than 0, or -1 for never.")
    most_loaded = max(_USUAL_MODELS, len(names)) if models_max is None else models_max
    listing = CatalogSettings(
        folder=models_dir and models_dir.expanduser(),
        downloads=options.read_downloads(allow_download),
        most_loaded=most_loaded or math.inf,
        idle_seconds=math.inf if sleep_idle_seconds == -1 else sleep_idle_seconds,
        autoloads=models_autoload,
    )
    aliases = [options.split_commas([each]) for each in alias or ()]
    with bind(host, port) as listener:
        url = url_of(listener)
        own_address = as_url(worker_address or url, "--worker-address")
        settings = ServerSettings(
            api_keys=options.read_keys(api_key, api_key_file),
            allowed_origins=options.read_origins(allow_origin),
            is_loopback=is_loopback(listener),
            own_names=(host, urlsplit(own_address).hostname or ""),
            max_requests=max_requests,
            ping_seconds=sse_ping_interval,
            has_playground=webui,
            has_slots=slots,
            controller=as_url(controller_address, "--controller-address")
            if controller_address and register
            else None,
            worker_address=own_address,
        )
        with closing(open_catalog(names, aliases, loading, listing)) as catalog:
            server = HttpServer(create_app(catalog, settings), [catalog.close])
            # What exists now lives on, and a collection that walked it would pause every stream.
            gc.freeze()
            if not catalog.is_fixed:
                listed = ", ".join(each.name for each in catalog.models)
                _log.info("Models, which load on demand: %s.", listed or "none yet")
            if not settings.is_loopback and not settings.api_keys:
                _log.warning(options.OPEN_TO_ALL, url)
            server.run_until_signalled(listener, lambda: _log.info("Listening on %s/v1", url))


def _one_source(context: Context, models: list[str], model: str | None) -> list[str]:
    """MODEL and --model are one setting, so the command line goes before a variable or a file."""
    sources = [context.get_parameter_source(name) for name in ("models", "model")]
    has_argument, has_flag = (source and source.name == "COMMANDLINE" for source in sources)
    if has_argument and has_flag:
        raise SaysoError(f"Give the model once, not as {models[0]} and as --model {model}.")
    return [model] if model and not has_argument else models


def _as_port(text: str) -> int:
    if len(text) > 5 or int(text) > 65535:
        raise SaysoError(f"{text} is neither a model nor a port.")
    return int(text)


def _also_log_to(path: Path) -> None:
    try:
        handler = logging.FileHandler(path, encoding="utf-8")
    except OSError as error:
        raise SaysoError(f"Cannot write the log to {path}: {error.strerror}.") from error
    handler.setFormatter(logging.root.handlers[0].formatter)
    logging.root.addHandler(handler)
