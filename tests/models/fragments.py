"""Generated texts, made of the things that tokenizers treat differently."""

import random

CASED_BEYOND_ASCII = ["é", "É", "naïve", "e\u0301", "жук", "Жук", "ЖУК"]
SPACING_MARKS = ["हिन्दी"]
FRAGMENTS = [
    *CASED_BEYOND_ASCII,
    *SPACING_MARKS,
    *("the", "The", "THE", "camelCase", "HTTPServer", "x", "I", "日本語", "ไทย"),
    *("'s", "'S", "'t", "'re", "'Ve", "'m", "'ll", "'LL", "'d", "'", "’s"),
    *("0", "12", "345", "6789", "1234567", "²", "½", "٣٤", "3.14", "🦊", "👩\u200d🚀", "€", "，"),
    *(".", "...", ",", "!?", "/", "//", "-", "_", "(", ")", "<", "$", "+=", "`", '"', "\\", "#"),
    *(" ", " ", " ", " ", "  ", "     ", "\t", "\n", "\n\n", "\r\n", " \n", "\xa0", "\u3000"),
]


def texts(fragments=FRAGMENTS, count=300, without=()):
    rng, kept = random.Random(0), [fragment for fragment in fragments if fragment not in without]
    return ["".join(rng.choices(kept, k=rng.randint(1, 24))) for _ in range(count)]
