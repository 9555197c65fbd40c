"""Qwen3: Qwen2 with a norm on each query and key."""

from sayso.models.qwen2 import Qwen2


class Qwen3(Qwen2):
    normalizes_heads = True
