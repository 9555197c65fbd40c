"""sayso run"""

import contextlib
import sys
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo, secho

from sayso.api.images import in_base64
from sayso.api.model import Model
from sayso.cli import options
from sayso.cli.progress import note, showing_prefill, showing_the_log
from sayso.cli.terminal import inert
from sayso.engine.engine import Engine
from sayso.engine.report import Report
from sayso.errors import RequestError, SaysoError
from sayso.loading.load import DEFAULT_MODEL, LoadSettings, load_model
from sayso.loading.settings import named_template

_KEYS = "Ctrl-C stops a reply, /clear starts a new chat, and /exit or Ctrl-D leaves."
_IMAGE_KEY = " /image FILE adds an image to the next question."
_USUAL_TEMPERATURE = 0.7
_Reply = partial(Option, rich_help_panel="Replies")


def run(
    model: Annotated[
        str | None, Argument(metavar="[MODEL]", help=options.MODEL_HELP, show_default=DEFAULT_MODEL)
    ] = None,
    prompt: Annotated[
        str | None, Argument(metavar="[PROMPT]", help="Answer this, and exit. Piped text follows.")
    ] = None,
    system: Annotated[str | None, _Reply(metavar="TEXT", help="A system prompt.")] = None,
    image: Annotated[
        list[Path] | None, _Reply(metavar="FILE", help="Show it with the first question.")
    ] = None,
    temperature: Annotated[
        float | None,
        _Reply("--temperature", "--temp", metavar="X", help="0 is greedy. [the model's, or 0.7]"),
    ] = None,
    seed: Annotated[int | None, _Reply(metavar="N", help="For the same reply again.")] = None,
    max_tokens: Annotated[
        int | None, _Reply("--max-tokens", "-n", metavar="N", help="[until the context is full]")
    ] = None,
    sampling_defaults: options.SamplingDefaults = "model",
    context_size: options.ContextSize = None,
    threads: options.Threads = None,
    quantize: options.Quantize = "q8_0",
    model_draft: options.ModelDraft = None,
    mmproj: options.Mmproj = None,
    no_mmproj: options.NoMmproj = False,
    image_max_tokens: options.ImageMaxTokens = None,
    lora: options.Lora = None,
    memory: options.Memory = None,
    runtime: options.Runtime = "auto",
    gpu_layers: options.GpuLayers = 0,
    tokenizer: options.Tokenizer = None,
    chat_template: options.ChatTemplate = None,
    chat_template_kwargs: options.ChatTemplateKwargs = None,
    reasoning: options.Reasoning = "auto",
    reasoning_budget: options.ReasoningBudget = -1,
) -> None:
    """Chat with a model in the terminal. A model with no chat template continues the text."""
    if model and prompt is None and len(model.split()) > 1 and not _may_be_a_file(model):
        model, prompt = None, model
    is_chat = sys.stdin.isatty() and prompt is None
    question = "" if is_chat else _question(prompt)
    images = [in_base64(path) for path in image or ()]
    settings = LoadSettings(
        context_size=context_size,
        threads=threads,
        quantize=quantize,
        model_draft=model_draft,
        mmproj=options.read_mmproj(mmproj, no_mmproj),
        image_max_tokens=image_max_tokens,
        adapters=options.read_adapters(lora),
        memory=memory,
        runtime=runtime,
        gpu_layers=gpu_layers,
        tokenizer=tokenizer,
        chat_template=named_template(chat_template),
        chat_template_kwargs=options.read_variables(chat_template_kwargs),
        reasoning=reasoning,
        reasoning_budget=reasoning_budget,
        smartcontext=True,
        sampling_defaults=sampling_defaults,
    )
    with showing_the_log():
        loaded = load_model(model or DEFAULT_MODEL, settings)
    with Model(loaded) as ready:
        asked = {"temperature": temperature, "seed": seed, "max_tokens": max_tokens}
        fields = {"temperature": _USUAL_TEMPERATURE, **loaded.request_defaults}
        fields |= {name: value for name, value in asked.items() if value is not None}
        chat = _Chat(
            ready, loaded.engine, system, fields, has_template=loaded.chat.source is not None
        )
        chat.images += images
        if is_chat:
            note(f"{loaded.name}: {loaded.summary}\n{_KEYS}{_IMAGE_KEY * loaded.chat.sees}")
            _converse(chat)
        else:
            chat.answer(question)


def _may_be_a_file(text: str) -> bool:
    with contextlib.suppress(OSError):  # a sentence can be too long for a name
        return text.endswith((".gguf", ".safetensors", ".st")) or Path(text).expanduser().exists()
    return False


def _question(prompt: str | None) -> str:
    try:
        piped = "" if sys.stdin.isatty() else sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeError as error:
        raise SaysoError("The piped input is not text in UTF-8.") from error
    parts = (prompt or "", piped.replace("\r\n", "\n"))
    if not (question := "\n\n".join(part.strip() for part in parts if part.strip())):
        raise SaysoError("There is nothing to answer: give a PROMPT, or pipe one in.")
    return question


class _Chat:
    def __init__(
        self,
        model: Model,
        engine: Engine,
        system: str | None,
        fields: dict[str, Any],
        has_template: bool,
    ) -> None:
        if system and not has_template:
            raise SaysoError("--system needs a chat template, and this model has none.")
        self._model = model
        self._engine = engine
        self._opening = [{"role": "system", "content": system}] if system else []
        self._fields = fields
        self._has_template = has_template
        self.turns: list[dict[str, Any]] = []
        self.images: list[str] = []  # for the next question, in base64

    def answer(self, question: str) -> Report | None:
        """What was shown of an interrupted reply stays in the chat."""
        images, self.images = self.images, []
        if images and not self._has_template:
            raise RequestError("Images need a chat template, and this model has none.")
        parts = [{"type": "image", "image": image} for image in images]
        asked = {"role": "user", "content": [*parts, {"type": "text", "text": question}]}
        # Earlier turns may be dropped, with a warning, but never a part of the question.
        outputs = self._model.stream(
            [*self._opening, *self.turns, asked] if self._has_template else question,
            **self._fields,
            truncation="auto" if self._has_template else "disabled",
        )
        reply = {"role": "assistant", "content": ""}
        self.turns += [asked, reply]
        report = None
        try:
            with showing_prefill(self._engine):
                first = next(outputs)
            for output in chain([first], outputs):
                if output.reasoning and sys.stdout.isatty():
                    secho(inert(output.reasoning, "\n\t"), nl=False, dim=True)
                shown = inert(output.text, "\n\t") if sys.stdout.isatty() else output.text
                print(shown, end="", flush=True)
                reply["content"] += output.text
                report = output.report
        except RequestError:  # such as a damaged image, which would fail every later turn too
            del self.turns[-2:]
            raise
        finally:
            del outputs  # cancels it
            echo()
        if report:
            _note_ending(report)
        return report


def _converse(chat: _Chat) -> None:
    import readline  # noqa: F401 (gives input() editing and a history)

    while True:
        try:
            line = input(">>> ").strip()
            if line in ("/exit", "/quit", "/bye"):
                return None
            if line == "/clear":
                chat.turns, chat.images = [], []
            elif line.startswith("/image "):
                chat.images.append(in_base64(Path(line.removeprefix("/image ").strip(" '\""))))
            elif line and (report := chat.answer(line)):
                note(str(report))
        except EOFError:
            return echo()
        except KeyboardInterrupt:
            echo()
        except RequestError as error:
            note(str(error))


def _note_ending(report: Report) -> None:
    for warning in report.warnings:
        note(f"Warning: {warning.message}")
    if report.stops[0].cause == "context_full":
        note(f"Warning: the reply was cut off, as the context of {report.limit} tokens is full.")
