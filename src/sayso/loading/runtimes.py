"""Choosing a runtime for a checkpoint."""

import logging
from dataclasses import replace

from sayso.errors import ModelError, UnsupportedModel
from sayso.loading.libllama import NO_GPU, has_gpu, plan_libllama
from sayso.loading.metadata import check_metadata
from sayso.loading.native import plan_native
from sayso.loading.plan import Plan
from sayso.loading.settings import LoadSettings
from sayso.weights.checkpoint import Checkpoint

_log = logging.getLogger("sayso")

_POSITION_TABLES = ("wpe.weight", "position_embd.weight")


def plan_runtime(checkpoint: Checkpoint, settings: LoadSettings) -> Plan:
    check_metadata(checkpoint)
    wanted = settings.context_size or 0
    # Learned positions end where their table does. Rotary ones go on.
    for name, table in checkpoint.tensors.items():
        if name.endswith(_POSITION_TABLES) and table.rows < wanted:
            settings = replace(settings, context_size=table.rows)
    plan = _choose(checkpoint, settings)
    if wanted > (given := plan.footprint.context_size):
        _log.warning("The context size is %d, not %d: the model has no more.", given, wanted)
    elif given > plan.trained_context:
        _log.warning(
            "The context size is %d, but the model was trained for %d: beyond that, expect "
            "poor replies.",
            given,
            plan.trained_context,
        )
    if settings.cache_dir and plan.graph is None:
        _log.warning("--cache-dir has no effect on this model, since it runs on libllama.")
    return plan


def _choose(checkpoint: Checkpoint, settings: LoadSettings) -> Plan:
    if settings.runtime == "llamacpp":
        return _on_libllama(checkpoint, settings, "It was asked for.")
    if settings.gpu_layers and has_gpu():
        return _on_libllama(checkpoint, settings, "GPU layers were asked for.")
    if settings.gpu_layers:  # as llama-server does, since people pass -ngl by habit
        _log.warning("Running on the CPU: %s", NO_GPU)
        settings = replace(settings, gpu_layers=0)
    try:
        return plan_native(checkpoint, settings)
    except UnsupportedModel as error:
        if settings.runtime == "native" or checkpoint.format != "gguf":
            raise
        return _on_libllama(checkpoint, settings, str(error))


def _on_libllama(checkpoint: Checkpoint, settings: LoadSettings, reason: str) -> Plan:
    if settings.adapters:
        raise ModelError(
            f"Adapters need sayso's own kernels, but the model would run on libllama. {reason}"
        )
    if settings.mmproj:
        raise ModelError(
            f"Images need sayso's own kernels, but the model would run on libllama. {reason}"
        )
    return plan_libllama(checkpoint, settings, reason)
