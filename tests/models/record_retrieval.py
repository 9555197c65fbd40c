"""Writes retrieval.json. It needs what record.py needs, and sentence-transformers:

PYTHONPATH=llama.cpp python -m tests.models.record_retrieval
"""

import json
import tempfile
from pathlib import Path

import conversion
import gguf
import numpy as np
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

from tests.models import families, retrievers
from tests.models.conversations import ENCODER
from tests.models.retrievers import DOCUMENTS, QUERY

PAIRS = [(QUERY, document) for document in DOCUMENTS]
USUAL_INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"


def rounded(values):
    return np.asarray(values, float).round(4).tolist()


def embedded(folder):
    """Without a name for the prompt, and with each of the usual two."""
    model = SentenceTransformer(str(folder))
    options = {"truncate_dim": 12, "normalize_embeddings": True}
    names = {"default": None, "query": "query", "document": "passage"}
    return {
        key: rounded(model.encode(retrievers.TEXTS, prompt_name=name, **options))
        for key, name in names.items()
    }


def classified(name, pairs):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    batch = tokenizer(pairs, padding=True, truncation=True, return_tensors="pt")
    return rounded(model(**batch).logits[:, 0])


def judged(folder, template):
    """The logit of yes less that of no."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    prompts = (template.format(query=query, document=document) for query, document in PAIRS)
    rows = [model(**tokenizer(prompt, return_tensors="pt")).logits[0, -1] for prompt in prompts]
    return rounded([row[retrievers.YES] - row[retrievers.NO] for row in rows])


def converted(folder, head):
    """The converter's metadata, once it is seen to write the head as the tests do."""
    architecture = json.loads((folder / "config.json").read_text())["architectures"][0]
    path = folder / "converted.gguf"
    model = conversion.get_model_class(architecture)(folder, gguf.LlamaFileType.ALL_F32, path)
    model.set_vocab = lambda: families.add_vocabulary(model.gguf_writer)
    model.write()
    reader = gguf.GGUFReader(path)
    found = {each.name: each.data for each in reader.tensors}
    assert "output.weight" not in found
    assert {name for name in found if name.startswith("cls")} == set(head)
    assert all(np.array_equal(found[name].ravel(), head[name].ravel()) for name in head)
    return {key: field.contents() for key, field in reader.fields.items()}


def record(parent):
    xlm = retrievers.write_xlm_reranker(parent / "xlm")
    converted(xlm, retrievers.ROBERTA_GGUF_HEAD)
    qwen = retrievers.write_qwen3_reranker(parent, "language model")
    metadata = converted(qwen, {"cls.output.weight": retrievers.qwen3_answers()})
    template = metadata["tokenizer.chat_template.rerank"]
    cross_encoder = CrossEncoder(str(retrievers.write_qwen3_reranker(parent, "cross encoder")))
    return {
        "ms-marco": classified(retrievers.RERANKER, PAIRS),
        "ms-marco cut": classified(retrievers.RERANKER, retrievers.LONG_PAIRS),
        "minilm cut": rounded(SentenceTransformer(ENCODER).encode(retrievers.LONG)),
        "xlm-roberta reranker": classified(xlm, PAIRS),
        "gguf template": template,
        "qwen3 reranker": judged(qwen, template),
        "qwen3 instructed": judged(
            qwen, template.replace(USUAL_INSTRUCTION, retrievers.INSTRUCTION)
        ),
        "cross encoder": rounded(cross_encoder.predict(PAIRS, activation_fn=torch.nn.Identity())),
    } | {
        case: embedded(retrievers.write_embedder(parent / case, case))
        for case in retrievers.EMBEDDERS
    }


def main():
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as folder:
        sections = record(Path(folder))
    lines = [
        f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in sections.items()
    ]
    retrievers.RECORD.write_text("{" + ",\n".join(lines) + "}\n")


if __name__ == "__main__":
    main()
