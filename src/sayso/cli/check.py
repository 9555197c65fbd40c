"""sayso check"""

import asyncio
import json
import re
from collections import Counter
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict
from typing import Annotated, get_args

from typer import Argument, BadParameter, Exit, Option, echo, style

from sayso.check.address import parse_address
from sayso.check.findings import Unreachable, Verdict
from sayso.check.probes import PROBES
from sayso.check.request import KEY_VARIABLE
from sayso.check.run import Result, connect, run_probe
from sayso.check.target import Target
from sayso.cli.terminal import inert
from sayso.errors import SaysoError

_FAILED, _MISUSED, _UNREACHABLE = 1, 2, 3
_COLOURS = {"pass": "green", "fail": "red", "unsupported": "blue", "inconclusive": "yellow"}


def check(
    url: Annotated[
        str, Argument(metavar="URL", help="The server, such as localhost:8000 or https://host/v1.")
    ],
    model: Annotated[
        str | None, Option("--model", "-m", show_default="the only one that the server lists")
    ] = None,
    api_key: Annotated[
        str | None, Option(envvar=KEY_VARIABLE, help="Sent as a bearer token, and never printed.")
    ] = None,
    context_size: Annotated[
        int | None,
        Option(
            "--context-size",
            "-c",
            min=1,
            help="The server's, in tokens, for the overflow probe.",
            show_default="what the server says",
        ),
    ] = None,
    timeout: Annotated[float, Option(help="Seconds that each probe may take.")] = 60,
    only: Annotated[
        list[str] | None,
        Option(metavar="PROBES", help=f"Run just these, with commas between: {', '.join(PROBES)}."),
    ] = None,
    skip: Annotated[list[str] | None, Option(metavar="PROBES", help="Leave these out.")] = None,
    strict: Annotated[
        bool, Option("--strict", help="Exit with 1 for unsupported and inconclusive too.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Try any OpenAI-compatible server for known faults.

    Exits with 1 if a probe fails, 2 for a bad option, and 3 if the server cannot be reached.
    """
    chosen, skipped = _names(only, "--only") or PROBES, _names(skip, "--skip")
    if not (names := [name for name in PROBES if name in chosen and name not in skipped]):
        raise BadParameter("No probe is left to run.", param_hint="--skip")
    if not timeout > 0:
        raise BadParameter("It must be more than 0.", param_hint="--timeout")
    key = (api_key or "").strip()
    if not re.fullmatch(r"[ -~]*", key):
        raise BadParameter("It must be printable ASCII.", param_hint="--api-key")
    try:
        address = parse_address(url)
    except SaysoError as error:
        raise BadParameter(str(error), param_hint="URL") from error

    printer = _JsonPrinter(address.api) if as_json else _TextPrinter()
    session = connect(address, key=key, model=model, context_size=context_size, patience=timeout)
    results: list[Result] = []
    try:
        asyncio.run(_run(session, names, results, printer))
    except SaysoError as error:
        printer.end(results, str(error))
        echo(f"sayso: {inert(str(error))}", err=True)
        raise Exit(_UNREACHABLE if isinstance(error, Unreachable) else _MISUSED) from error
    printer.end(results, None)
    if any(r.verdict == "fail" or (strict and r.verdict != "pass") for r in results):
        raise Exit(_FAILED)


def _names(lists: list[str] | None, option: str) -> list[str]:
    names = [name.strip() for listed in lists or [] for name in listed.split(",")]
    for name in names:
        if name not in PROBES:
            raise BadParameter(f"{name!r} is not one of {', '.join(PROBES)}.", param_hint=option)
    return names


async def _run(
    session: AbstractAsyncContextManager[Target],
    names: list[str],
    results: list[Result],
    printer: "_TextPrinter | _JsonPrinter",
) -> None:
    async with session as target:
        printer.begin(target)
        for name in names:
            results.append(await run_probe(target, name))
            printer.result(results[-1])


class _TextPrinter:
    def begin(self, target: Target) -> None:
        model = f", model {target.model}" if target.model else ""
        echo(inert(f"Checking {target.address.api}{model}") + "\n")

    def result(self, result: Result) -> None:
        verdict = style(f"{result.verdict:12}", fg=_COLOURS[result.verdict])
        echo(f"{verdict}  {result.probe:14}  {inert(result.evidence)}")
        if result.reproduce:
            echo(f"    {result.reproduce}")

    def end(self, results: list[Result], error: str | None) -> None:
        if results:
            counts = _counts(results).items()
            echo("\n" + ", ".join(f"{count} {verdict}" for verdict, count in counts))


class _JsonPrinter:
    def __init__(self, url: str) -> None:
        self._heading: dict[str, str | None] = {"url": url, "model": None}

    def begin(self, target: Target) -> None:
        self._heading["model"] = target.model

    def result(self, result: Result) -> None:
        """Results wait for the end, so that the output is one object."""

    def end(self, results: list[Result], error: str | None) -> None:
        listed = [asdict(result) for result in results]
        report = self._heading | {"error": error, "counts": _counts(results), "results": listed}
        echo(json.dumps(report, indent=2))


def _counts(results: list[Result]) -> dict[str, int]:
    counted = Counter(result.verdict for result in results)
    return {verdict: counted[verdict] for verdict in get_args(Verdict)}
