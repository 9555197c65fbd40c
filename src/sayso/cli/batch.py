"""sayso batch"""

import asyncio
import logging
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from sayso.batch.lines import read_lines
from sayso.batch.results import open_results
from sayso.cli import options
from sayso.cli.launch import launch_of
from sayso.cli.progress import note, showing, showing_the_log
from sayso.errors import SaysoError
from sayso.loading.catalog import open_catalog
from sayso.loading.load import DEFAULT_MODEL, LoadSettings
from sayso.loading.settings import named_pooling, named_template

_INTERRUPTED = 130


def batch(
    context: Context,
    source: Annotated[
        Path, Argument(metavar="IN", help="A request on each line, in OpenAI's batch format.")
    ],
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="FILE", help="For the results. If it has some, resume."),
    ],
    model: Annotated[
        list[str] | None,
        Option("--model", "-m", metavar="MODEL", help="As for serve. It may be repeated."),
    ] = None,
    alias: options.Alias = None,
    context_size: options.ContextSize = None,
    quantize: options.Quantize = "q8_0",
    model_draft: options.ModelDraft = None,
    mmproj: options.Mmproj = None,
    no_mmproj: options.NoMmproj = False,
    image_max_tokens: options.ImageMaxTokens = None,
    lora: options.Lora = None,
    lora_init_without_apply: options.LoraInitWithoutApply = False,
    tokenizer: options.Tokenizer = None,
    chat_template: options.ChatTemplate = None,
    pooling: options.Pooling = None,
    threads: options.Threads = None,
    memory: options.Memory = None,
    kv_memory: options.KvMemory = None,
    cache_dir: options.CacheDir = None,
    cache_dir_size: options.CacheDirSize = None,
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
    config: options.Config = None,
) -> None:
    """Answer a file of requests, with no server."""
    from sayso.batch.work import Work  # httpx2 loads slowly

    launch = launch_of(context)
    settings = LoadSettings(
        context_size=context_size,
        quantize=quantize,
        model_draft=model_draft,
        mmproj=options.read_mmproj(mmproj, no_mmproj),
        image_max_tokens=image_max_tokens,
        adapters=options.read_adapters(lora),
        applies_adapters=not lora_init_without_apply,
        tokenizer=tokenizer,
        chat_template=named_template(chat_template),
        pooling=named_pooling(pooling),
        threads=None if threads in (-1, 0) else threads,
        memory=memory,
        kv_memory=kv_memory,
        cache_dir=cache_dir,
        cache_dir_size=cache_dir_size,
        parallel=None if parallel == -1 else parallel,
        runtime=runtime,
        gpu_layers=gpu_layers,
        speculation=speculation,
        sampling_defaults=sampling_defaults,
        request_defaults=launch.request_defaults,
        chat_template_kwargs=options.read_variables(chat_template_kwargs),
        reasoning=reasoning,
        reasoning_budget=reasoning_budget,
        prefill_assistant=prefill_assistant,
        token_healing=token_healing,
    )
    aliases = [options.split_commas([each]) for each in alias or ()]
    if source.exists() and output.exists() and source.samefile(output):
        raise SaysoError(f"{output} is both the input and the output.")
    with read_lines(source) as lines, open_results(output, lines.all) as results:
        if results:
            note(f"Resuming: {output} has {len(results)} of {len(lines.all)} results.")
        with showing_the_log():
            launch.log_ignored()
            catalog = open_catalog(model or [DEFAULT_MODEL], aliases, settings)
        # The results tell what became of each request, so only a crash is worth a line.
        logging.getLogger("sayso.requests").setLevel(logging.ERROR)
        work = Work(catalog, lines, results)
        try:
            with closing(catalog), showing(lambda: [str(work)]):
                asyncio.run(work.run())
        except KeyboardInterrupt:
            note(f"Stopped at {work}. Run the same command again to resume.")
            raise Exit(_INTERRUPTED) from None
        note(f"{work}.")
