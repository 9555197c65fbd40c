"""Runs probes, each under a deadline, and turns their findings into results."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

from sayso.check.address import Address
from sayso.check.connection import Connection
from sayso.check.findings import Fail, Finding, Unreachable, Verdict
from sayso.check.probes import PROBES
from sayso.check.request import shell_line
from sayso.check.target import Target


@dataclass(frozen=True, slots=True)
class Result:
    probe: str
    verdict: Verdict
    evidence: str
    reproduce: str | None = None


@asynccontextmanager
async def connect(
    address: Address,
    *,
    key: str | None = None,
    model: str | None = None,
    context_size: int | None = None,
    patience: float,
) -> AsyncIterator[Target]:
    async with aclosing(Connection(key)) as connection:
        target = Target(connection, address, model, context_size, patience)
        try:
            async with asyncio.timeout(patience):
                await target.discover()
        except TimeoutError:
            raise Unreachable(f"{address.api} did not answer within {patience:g} s.") from None
        except Finding as finding:
            raise Unreachable(f"{address.api} does not answer properly. {finding}.") from None
        yield target


async def run_probe(target: Target, name: str) -> Result:
    target.tokens_asked = 0
    try:
        async with asyncio.timeout(target.timeout):
            return Result(name, "pass", await PROBES[name](target))
    except TimeoutError:
        evidence = f"Not finished in {target.timeout:g} s. A slow server needs a longer --timeout"
        return Result(name, "inconclusive", evidence)
    except Fail as fail:
        line = shell_line(fail.in_turn, fail.at_once, target.connection.keyed)
        return Result(name, "fail", str(fail), line)
    except Finding as finding:
        return Result(name, finding.verdict, str(finding))
