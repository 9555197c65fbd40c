"""How a chat template writes reasoning, content and calls: as data, as a grammar, as a parser."""
