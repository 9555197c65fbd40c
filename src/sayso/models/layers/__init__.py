"""The layers that families compose. Each appends its operations to the graph."""
