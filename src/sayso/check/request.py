"""A request as data, which can be sent or written as a shell command."""

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

KEY_VARIABLE = "SAYSO_API_KEY"
# Two words, so at least two tokens. A command writes a long run of it as a loop.
FILLER = "x 7 "


@dataclass(frozen=True, slots=True)
class Request:
    url: str
    body: Json | None = None  # None makes it a GET

    def but(self, **fields: Any) -> "Request":
        return Request(self.url, (self.body or {}) | fields)

    def field(self, name: str) -> Any:
        return (self.body or {}).get(name)

    @property
    def is_chat(self) -> bool:
        return self.url.endswith("/chat/completions")

    @property
    def content(self) -> str:
        """Printable ASCII, whatever text of the server's the body holds."""
        return json.dumps(self.body, separators=(",", ":"))


def shell_line(in_turn: Sequence[Request], at_once: Sequence[Request], keyed: bool) -> str:
    """One line that sends some requests one after another, and then others all together."""
    commands = [_curl(request, keyed) for request in in_turn]
    if at_once:
        commands.append(" & ".join(_curl(request, keyed) for request in at_once) + "; wait")
    return "; ".join(commands)


def _curl(request: Request, keyed: bool) -> str:
    command = f"curl -sSg -w ' %{{http_code}}\\n' {shlex.quote(request.url)}"
    if keyed:
        command += f' -H "Authorization: Bearer ${KEY_VARIABLE}"'
    command += " -H 'Content-Type: application/json'"
    content = request.content
    if not (run := re.search(f"(?:{FILLER}){{50,}}", content)):
        return f"{command} -d {shlex.quote(content)}"
    before, after = shlex.quote(content[: run.start()]), shlex.quote(content[run.end() :])
    loop = f"printf '{FILLER}%.0s' $(seq {len(run[0]) // len(FILLER)})"
    return f"{{ printf %s {before}; {loop}; printf %s {after}; }} | {command} -d @-"
