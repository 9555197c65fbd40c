import threading

import pytest

from sayso.engine.request import Prompt, Request
from sayso.errors import EngineError
from sayso.loading.load import LoadSettings, load_model
from tests.support.gate import gated
from tests.support.serving import wait_until


def start(model, token, salt):
    return model.start(Request(prompts=(Prompt(tokens=(token,) * 100),), max_tokens=1, salt=salt))


def processed(run):
    return run.job.outcome.result(60).processed


def test_a_step_is_cut_short_only_if_all_of_its_requests_are_cancelled(quick):
    for cancelled, expected in ((1, [100, 100]), (2, [0, 0])):
        with gated(quick) as gate:
            opener = start(quick, 5, "opener")
            gate.wait_for_step()
            runs = [start(quick, token, f"{cancelled} cancelled") for token in (6, 7)]
            gate.advance()
            for run in runs[:cancelled]:
                run.job.cancel()

        assert list(map(processed, runs)) == expected and processed(opener) > 0
    assert processed(start(quick, 6, "2 cancelled")) == 100


def test_closing_cuts_a_step_short(tiny_folder):
    model = load_model(tiny_folder, LoadSettings(threads=2))
    interruptions, interrupt = [], model.engine.runtime.interrupt
    model.engine.runtime.interrupt = lambda wanted: (
        interrupt(wanted) or interruptions.append(wanted)
    )
    with gated(model) as gate:
        run = start(model, 5, "")
        gate.wait_for_step()
        (closing := threading.Thread(target=model.engine.close)).start()
        wait_until(lambda: interruptions[-1])
    closing.join()

    with pytest.raises(EngineError, match="has been closed"):
        list(run)
    assert run.job.report().processed == 0
