"""An LLM inference server that does what the request says, and says what it did.

The names exported here are the whole Python API. The packages below are internal.
"""

from sayso.api.fields.reranking import Ranking
from sayso.api.likelihood import Likelihood
from sayso.api.load import load
from sayso.api.model import Model
from sayso.engine.report import Report
from sayso.engine.run import Output, Reply, ToolCall
from sayso.errors import ContextOverflow, EngineError, ModelError, RequestError, SaysoError

__all__ = [
    "ContextOverflow",
    "EngineError",
    "Likelihood",
    "Model",
    "ModelError",
    "Output",
    "Ranking",
    "Reply",
    "Report",
    "RequestError",
    "SaysoError",
    "ToolCall",
    "load",
]
