"""Qwen2 and Qwen2.5: biases on queries, keys and values, and perhaps a window in later layers."""

from sayso.models.decoder import Decoder


class Qwen2(Decoder):
    def read_windows(self) -> list[int]:
        settings = self.settings
        window = (
            settings.count("sliding_window", None, 4096)
            if settings.get("use_sliding_window")
            else 0
        )
        first = settings.size("max_window_layers", None, 28)
        return self.listed_windows(window, [window * (n >= first) for n in range(self.layers)])
