"""One workload from start to finish: the peer's trial, then alternating rounds."""

import sys
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from bench import openvino_peer, servers
from bench.calls import Call, Unit
from bench.candidates import needs_draft
from bench.client import PATIENCE_SECONDS, Client, Timing, TooSlowError
from bench.errors import BenchError
from bench.prose import Prose
from bench.results import Result
from bench.workloads import Round, Workload, warm_up

# Worker threads spin for a moment after a reply, which would be taken from the other server.
SETTLE_SECONDS = 0.25

Contender = Client | openvino_peer.Pipeline


@dataclass(frozen=True, slots=True, kw_only=True)
class Lineup:
    """The programs that compete, and what they are all given."""

    model: Path
    threads: int
    draft: Path | None = None
    # llama-server, or with `openvino` a Python that has it. With none, sayso without drafts.
    peer_program: Path | None
    score_python: Path | None = None
    openvino: Path | None = None  # an exported model

    def sayso(self, workload: Workload) -> servers.Server:
        is_alone = self.peer_program is None
        draft = self.draft if is_alone or workload.uses_draft_model else None
        drafts = is_alone or workload.drafts
        return servers.sayso(self.model, self.threads, workload.context, drafts, draft)

    def candidates(self, workload: Workload) -> list[str]:
        if self.peer_program is None:
            return ["--no-speculation"]
        return [each for each in workload.candidates if self.draft or not needs_draft(each)]

    def peer(self, workload: Workload, settings: str) -> AbstractContextManager[Contender]:
        if self.peer_program is None:
            plain = servers.sayso(self.model, self.threads, workload.context)
            return servers.running(replace(plain, name="sayso without drafts"))
        if self.openvino:
            return openvino_peer.running(self.peer_program, self.openvino, self.threads)
        given = (self.model, self.threads, workload.context, settings)
        if not workload.needs_echo:
            return servers.running(servers.llama_server(self.peer_program, *given, self.draft))
        if self.score_python is None:
            raise BenchError("This workload needs --score-peer.")
        return servers.running(servers.llama_cpp_python(self.score_python, *given))


def measure(lineup: Lineup, workload: Workload, rounds: int, settings: str | None) -> Result:
    """Race newly started servers. Without `settings`, a trial finds the peer's best."""
    trial: dict[str, float | None] = {}
    with servers.running(lineup.sayso(workload)) as sayso:
        prose = Prose(sayso.count_tokens)
        opener = warm_up(prose)
        if lineup.openvino:
            settings = openvino_peer.SETTINGS
        elif settings is None:
            trial = _try_candidates(lineup, workload, opener, workload.build(prose))
            settings = max(trial, key=lambda candidate: trial[candidate] or 0)
        with lineup.peer(workload, settings) as peer:
            plan = [workload.build(prose) for _ in range(rounds)]
            rates = _alternate((sayso, peer), workload, opener, plan)
    return Result(
        workload=workload.name,
        unit=workload.unit,
        sayso_rates=rates[sayso],
        peer_rates=rates[peer],
        peer=peer.name,
        settings=settings,
        trial=trial,
    )


def _try_candidates(
    lineup: Lineup, workload: Workload, opener: Call, round_: Round
) -> dict[str, float | None]:
    """Each candidate's rate on the same round, or None once it was sure to lose."""
    trial: dict[str, float | None] = dict.fromkeys(lineup.candidates(workload))
    if len(trial) == 1:
        return trial
    fastest = PATIENCE_SECONDS
    for settings in trial:
        with lineup.peer(workload, settings) as peer:
            peer.run([opener], Unit.OUTPUT_TOKENS)
            try:
                timing = _play(peer, round_, workload.unit, patience=fastest)
            except TooSlowError:
                _announce(workload, f"trial of {settings}: slower, cut short")
                continue
        fastest = min(fastest, timing.seconds)
        trial[settings] = timing.rate
        _announce(workload, f"trial of {settings}: {timing.rate:.2f}")
    return trial


def _alternate(
    clients: tuple[Contender, Contender], workload: Workload, opener: Call, plan: list[Round]
) -> dict[Contender, list[float]]:
    rates: dict[Contender, list[float]] = {client: [] for client in clients}
    for client in clients:
        client.run([opener], Unit.OUTPUT_TOKENS)
    for number, round_ in enumerate(plan, start=1):
        # The lead changes hands, so that a drift in the machine's speed favours neither.
        for client in clients if number % 2 else reversed(clients):
            rate = _play(client, round_, workload.unit).rate
            rates[client].append(rate)
            _announce(workload, f"round {number}, {client.name}: {rate:.2f}")
    return rates


def _play(
    client: Contender, round_: Round, unit: Unit, patience: float = PATIENCE_SECONDS
) -> Timing:
    client.run(round_.untimed, unit)
    time.sleep(SETTLE_SECONDS)
    return client.run(round_.calls, unit, round_.users, patience)


def _announce(workload: Workload, news: str) -> None:
    print(f"{workload.name}: {news}", file=sys.stderr)
