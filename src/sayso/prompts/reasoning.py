"""From a request's reasoning settings to the variables that its template has for them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from sayso.engine.request import Notice
from sayso.prompts.conversation import ChatDefaults, Conversation, Reasoning
from sayso.prompts.formats.probes import Prober, user

# A variable, with its values for on and off.
_SWITCHES: tuple[tuple[str, Any, Any], ...] = (
    ("enable_thinking", True, False),
    ("thinking", True, False),
    ("reasoning", True, False),
    ("thinking_mode", "enabled", "disabled"),
    ("disable_reasoning", False, True),
    ("reasoning_effort", "high", "no_think"),
    ("reasoning_effort", "high", "none"),
    ("thinking_budget", -1, 0),
)
_EFFORT_VARIABLES = ("reasoning_effort", "thinking_effort", "reasoning_strength")
_EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")
_USUAL_EFFORTS = ("low", "medium", "high")
_NEUTRAL = (None, "medium", "auto")  # what OpenAI's API assumes anyway


class Settings(NamedTuple):
    variables: Mapping[str, Any]
    budget: int | None
    warnings: tuple[Notice, ...]


class ReasoningControls:
    def __init__(self, prober: Prober) -> None:
        self._names, source = prober.template.names, prober.template.source

        def render(**variables: Any) -> str:
            return prober.render([user()], has_tools=False, **variables)

        def is_quoted(value: str) -> bool:
            return f'"{value}"' in source or f"'{value}'" in source

        def switches(name: str, on: Any, off: Any) -> bool:
            if name not in self._names or (isinstance(off, str) and not is_quoted(off)):
                return False
            return len({render(**{name: on}), render(**{name: off}), ""}) == 3

        switch = next((switch for switch in _SWITCHES if switches(*switch)), None)
        self._switched = (
            {True: {switch[0]: switch[1]}, False: {switch[0]: switch[2]}} if switch else {}
        )
        self._effort = next((name for name in _EFFORT_VARIABLES if name in self._names), "")
        self._efforts = [
            effort
            for effort in _EFFORTS
            if self._effort and (effort in _USUAL_EFFORTS or is_quoted(effort))
            if render(**self._switched.get(True, {}) | {self._effort: effort})
        ]

    @property
    def switched_on(self) -> Mapping[str, Any]:
        return self._switched.get(True, {})

    def __str__(self) -> str:
        switch = [f"switched by {name}" for name in self.switched_on]
        return "; ".join(switch + [f"efforts {', '.join(self._efforts)}"] * bool(self._efforts))

    def settle(self, conversation: Conversation, defaults: ChatDefaults) -> Settings:
        """The request goes before the server, and in each a variable goes before a setting."""
        asked, usual = conversation.reasoning, defaults.reasoning
        if asked.is_opt_in and _is_on(asked) is None and _is_on(usual) is None:
            usual = replace(usual, enabled=False)
        unmet: list[str] = []
        variables = {
            **self._variables(usual, []),
            **defaults.variables,
            **self._variables(asked, unmet),
        }
        for name, value in {
            "reasoning_summary": asked.summary,
            "verbosity": conversation.verbosity,
        }.items():
            if value is not None and name in self._names:
                variables[name] = value
            elif value not in _NEUTRAL:
                unmet.append(f"This model's chat template has no {name}, so it has no effect.")

        budget = usual.budget if asked.budget is None else asked.budget
        if not self._switched and _is_on(usual if _is_on(asked) is None else asked) is False:
            budget = 0
        return Settings(
            variables | dict(conversation.variables),
            None if budget is None or budget < 0 else budget,
            tuple(Notice("setting_not_in_template", message) for message in unmet),
        )

    def _variables(self, reasoning: Reasoning, unmet: list[str]) -> Mapping[str, Any]:
        if (is_on := _is_on(reasoning)) is None:
            return {}
        variables, effort = self._switched.get(is_on, {}), reasoning.effort
        if not is_on and not variables:
            unmet.append(
                "This model's chat template cannot switch reasoning off, so any thought is closed "
                "as soon as it begins."
            )
            return {self._effort: self._efforts[0]} if self._efforts else {}
        if not is_on or effort is None:
            return variables
        if not self._efforts:
            if effort not in _NEUTRAL:
                unmet.append(
                    "This model's chat template has no levels of reasoning effort. A reasoning "
                    "budget limits the reasoning of any model."
                )
            return variables
        wanted = _EFFORTS.index(effort if effort in _EFFORTS else "medium")
        nearest = min(self._efforts[::-1], key=lambda level: abs(_EFFORTS.index(level) - wanted))
        if nearest != effort:
            levels = ", ".join(self._efforts)
            unmet.append(
                f"This model's levels of reasoning effort are {levels}; {nearest} is used."
            )
        return variables | {self._effort: nearest}


def _is_on(reasoning: Reasoning) -> bool | None:
    if reasoning.enabled is None and reasoning.effort is None:
        return None
    return reasoning.enabled is not False and reasoning.effort != "none"
