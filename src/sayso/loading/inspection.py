"""What a model is and what it would need, without reading its matrices."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

from sayso.errors import UnsupportedModel
from sayso.loading.budget import plan_budget
from sayso.loading.card import read_card
from sayso.loading.drafts import plan_with_draft
from sayso.loading.load import naming
from sayso.loading.native import quantizes
from sayso.loading.plan import Plan
from sayso.loading.recommended import recommended_sampling
from sayso.loading.settings import LoadSettings
from sayso.models.graph import NO_LIMIT
from sayso.models.vision.encoder import VisionEncoder
from sayso.prompts.chat import FormatSummary, summarize_format
from sayso.text.gguf_vocabulary import read_templates
from sayso.weights.checkpoint import Checkpoint
from sayso.weights.locate import find, locate


@dataclass(frozen=True, slots=True, kw_only=True)
class Needs:
    """What the headers do not tell, or what has no limit, is None."""

    runtime: str | None
    reason: str
    trained_context: int | None = None
    context_size: int | None = None
    kv_bytes: int | None = None  # for one full context
    least_memory: int | None = None  # for the whole process, with one full context
    most_memory: int | None = None  # once its cache is full
    shortage: str | None = None  # why it would not fit
    sees_images: bool = False
    chat_template: str | None = None
    chat_format: FormatSummary | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Inspection:
    name: str
    format: str
    architecture: str
    parameters: int
    weight_types: str
    quantized_at_load: bool
    weight_bytes: int  # in memory
    recommended_sampling: dict[str, Any]
    needs: Needs


def inspect_model(model: str | PathLike[str], settings: LoadSettings) -> Inspection:
    """It plans the model just as serving does, so the two agree."""
    name, checkpoint = locate(find(model, with_projector=settings.mmproj is None))
    card, tensors = read_card(checkpoint), checkpoint.tensors.values()
    with naming(name):
        recommended = recommended_sampling(checkpoint)
        try:
            plan = plan_with_draft(checkpoint, settings)
        except UnsupportedModel as error:
            needs, weights = Needs(runtime=None, reason=str(error)), sum(t.size for t in tensors)
        else:
            needs, weights = _needs(checkpoint, plan, settings), plan.footprint.weights
    return Inspection(
        name=name,
        format=checkpoint.format,
        architecture=checkpoint.architecture,
        parameters=card.parameters,
        weight_types=" and ".join(card.weight_types),
        quantized_at_load=quantizes(checkpoint, settings),
        weight_bytes=weights,
        recommended_sampling=recommended,
        needs=needs,
    )


def _needs(checkpoint: Checkpoint, plan: Plan, settings: LoadSettings) -> Needs:
    vocabulary, budget = plan.vocabulary, plan_budget([plan.footprint], settings)
    own = vocabulary.conventions.templates if vocabulary else read_templates(checkpoint.settings)
    templates = settings.own_templates() or own
    return Needs(
        runtime=plan.runtime,
        reason=plan.reason,
        trained_context=_limit(plan.trained_context),
        context_size=_limit(plan.footprint.context_size),
        kv_bytes=plan.footprint.least_cache or None,
        least_memory=budget.least,
        most_memory=budget.most,
        shortage=budget.shortage(),
        sees_images=isinstance(plan.vision, VisionEncoder),
        chat_template=templates.get("default"),
        chat_format=summarize_format(vocabulary, templates) if vocabulary else None,
    )


def _limit(tokens: int) -> int | None:
    return None if tokens == NO_LIMIT else tokens
