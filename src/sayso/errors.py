"""Failures whose message is meant for the user, and needs no traceback."""


class SaysoError(Exception):
    """The base of every error that sayso raises on purpose."""


class ModelError(SaysoError):
    """A model cannot be found, read or run."""


class UnsupportedModel(ModelError):
    """A sound model that needs something the native kernels lack."""


class RequestError(SaysoError):
    """A request cannot be served as it stands. `param` names the field at fault."""

    def __init__(
        self, message: str, param: str | None = None, *, code: str | None = None, status: int = 400
    ) -> None:
        super().__init__(message)
        self.param = param
        self.code = code
        self.status = status


class ContextOverflow(RequestError):
    """A prompt leaves no room in the context for a reply."""

    def __init__(
        self,
        prompt_tokens: int,
        limit: int,
        param: str,
        at_least: bool = False,
        has_reply: bool = True,
    ) -> None:
        purpose = ", which must hold the prompt and the reply" * has_reply
        super().__init__(
            f"This model's maximum context length is {limit} tokens{purpose}, but "
            f"{param if '[' in param or not has_reply else 'the prompt'} has "
            f"{'at least ' * at_least}{prompt_tokens} tokens.",
            param,
            code="context_length_exceeded",
        )
        self.prompt_tokens = prompt_tokens
        self.limit = limit
        self.at_least = at_least


class EngineError(SaysoError):
    """A sound request failed while it was being computed."""


def without_message(error: BaseException) -> Exception:
    """For the log: its type and where it was raised. Its message could quote a client."""
    return Exception(type(error).__name__).with_traceback(error.__traceback__)
