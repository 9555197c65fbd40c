"""Drafting that follows no clock."""

from sayso.engine.drafts.costs import RowPrices, StepTimes


def at_no_cost(monkeypatch):
    """A draft model or a head then guesses as far as it may, whenever it may."""
    monkeypatch.setattr(RowPrices, "of", lambda *_: 0)
    monkeypatch.setattr(RowPrices, "token_seconds", lambda *_: 1000)
    monkeypatch.setattr(RowPrices, "take_plain_turn", lambda *_: False)
    monkeypatch.setattr(StepTimes, "of", lambda *_: 0)
    monkeypatch.setattr(StepTimes, "row", 1e-6, raising=False)
    monkeypatch.setattr(StepTimes, "__init__", lambda *_: None)
    monkeypatch.setattr(StepTimes, "record", lambda *_: 0)


def record_feeds(runtime):
    """The list grows by the feeds of each step."""
    steps, step = [], runtime.step

    def recording(feeds):
        steps.append(feeds)
        return step(feeds)

    runtime.step = recording
    return steps


def draft_runtime(model):
    return model._loaded.engine.speculator.drafter.reader.runtime
