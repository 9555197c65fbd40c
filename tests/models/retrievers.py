"""Tiny embedders and rerankers in each layout that they are published in, and texts for them.

`python -m tests.models.record_retrieval` records what their authors' libraries compute.
"""

import json
import string
from functools import cache
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save_file

from tests.models import families
from tests.models.catalog.family import VOCABULARY_SIZE, WIDTH, without
from tests.support.data import STORY

RECORD = Path(__file__).with_name("retrieval.json")
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "How many people live in Berlin?"
DOCUMENTS = [
    "Berlin is well known for its museums.",
    "Berlin had 3,520,031 registered inhabitants in an area of 891.82 square kilometres.",
    "Café owners in 北京 charged $4.50.",
    "",
]
TEXTS = ["A Red Fox.", "The lamp failed, and he carried a candle to the top."]
LONG = STORY * 8  # 402 tokens of MiniLM's
# Each is too long for a reranker: by its document, by its query, and by both.
LONG_PAIRS = [(QUERY, STORY * 12), (STORY * 12, DOCUMENTS[0]), (STORY * 7, STORY * 6)]
INSTRUCTION = "Find the figure"
LOADING = {"threads": 1, "quantize": "none"}

_PROMPTS = {"prompts": {"query": "Query: ", "passage": "Text: "}}
_DENSE = {"in_features": WIDTH, "out_features": 48, "bias": True}
_LINEAR = {"in_features": 48, "out_features": 24, "bias": False}
_LINEAR |= {"activation_function": "torch.nn.modules.linear.Identity"}
_MEAN = ("Pooling", {"pooling_mode_mean_tokens": True})
_POOLINGS = ("cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
# The family, its modules after the transformer, and its other settings.
EMBEDDERS = {
    **{
        mode: ("xlm-roberta", [("Pooling", {"pooling_mode": mode}), ("Dense", _DENSE)], {})
        for mode in _POOLINGS
    },
    "dense": (
        "xlm-roberta",
        [_MEAN, ("Dense", _DENSE), ("Normalize", None), ("Dense", _LINEAR | {"bias": True})],
        {},
    ),
    "no bias": ("xlm-roberta", [_MEAN, ("Dense", _DENSE), ("Dense", _LINEAR)], {}),
    "default prompt": ("xlm-roberta", [_MEAN], {"default_prompt_name": "passage"}),
    "prompt left out": (
        "xlm-roberta",
        [("Pooling", {"pooling_mode": "mean", "include_prompt": False})],
        {},
    ),
    "lower case": ("xlm-roberta", [_MEAN], {"do_lower_case": True}),
    "short": ("xlm-roberta", [_MEAN], {"max_seq_length": 20}),
    "qwen3": ("qwen3", [("Pooling", {"pooling_mode_lasttoken": True}), ("Normalize", None)], {}),
}

_CHAT_TEMPLATE = """\
{%- macro text(role) %}{{ messages|selectattr("role", "eq", role)|map(attribute="content")|first }}
{%- endmacro -%}
<|im_start|>{{ text("system") }} Q: {{ text("query") }}
D: {{ text("document") }}<|im_end|>"""
_LOGITS = {"method": "forward", "method_output_name": "logits"}
_AS_MESSAGES = {"transformer_task": "text-generation", "module_output_name": "causal_logits"}
_AS_MESSAGES["modality_config"] = {"text": _LOGITS, "message": _LOGITS | {"format": "flat"}}


@cache
def recorded():
    return json.loads(RECORD.read_text())


def _drawn(**shapes):
    return {name: families.draw(name, shape, 0, 0) for name, shape in shapes.items()}


def _write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))


def _write_tokenizer(folder, tokenizer, added, single, pair):
    """`added` has each token's id, and `single` and `pair` the order of tokens and texts."""

    def template(parts):
        kinds = ("SpecialToken" if part in added else "Sequence" for part in parts)
        return [{kind: {"id": part, "type_id": 0}} for kind, part in zip(kinds, parts, strict=True)]

    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    listed = [
        flags | {"id": id, "content": token, "special": token.startswith("<")}
        for token, id in added.items()
    ]
    processor = {"type": "TemplateProcessing", "single": template(single), "pair": template(pair)}
    processor["special_tokens"] = {
        token: {"id": token, "ids": [id], "tokens": [token]} for token, id in added.items()
    }
    own = {"version": "1.0", "added_tokens": listed, "post_processor": processor}
    _write_json(folder / "tokenizer.json", tokenizer | own)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": next(iter(added))}
    settings |= {"eos_token": single[-1]} if single[-1] in added else {}
    settings |= {"model_input_names": ["input_ids", "attention_mask"]}
    _write_json(folder / "tokenizer_config.json", settings)


_UNIGRAM_CONTROLS = {"<pad>": 1, "<s>": 0, "</s>": 2, "<unk>": 3}
_PIECES = ["▁", *string.printable[:94], "▁Berlin", "▁Ber", "lin", "in", "▁in", "▁the", "he", "▁a"]
_UNIGRAMS = [(token, 0.0) for token in sorted(_UNIGRAM_CONTROLS, key=_UNIGRAM_CONTROLS.get)]
_UNIGRAMS += [(piece, -3 - number / 64) for number, piece in enumerate(_PIECES)]


def _write_unigrams(folder):
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
    splits = {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, spaces]}
    model = {"type": "Unigram", "unk_id": 3, "vocab": _UNIGRAMS}
    tokenizer = {"model": model, "pre_tokenizer": splits, "decoder": spaces}
    single, pair = ("<s>", "A", "</s>"), ("<s>", "A", "</s>", "</s>", "B", "</s>")
    _write_tokenizer(folder, tokenizer, _UNIGRAM_CONTROLS, single, pair)


def _add_unigrams(writer):
    writer.add_tokenizer_model("t5")
    writer.add_token_list([piece for piece, _ in _UNIGRAMS])
    writer.add_token_scores([score for _, score in _UNIGRAMS])
    writer.add_token_types([3, 3, 3, 2] + [1] * len(_PIECES))
    writer.add_add_space_prefix(True)
    writer.add_remove_extra_whitespaces(True)
    writer.add_token_type_count(1)
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(True)
    writer.add_add_eos_token(True)


_BYTES = list(gguf.vocab.bytes_to_unicode().values())
_QWEN_ADDED = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "yes", "no"]
_QWEN_TOKENS = [*_BYTES, "in", *_QWEN_ADDED]
YES, NO = map(_QWEN_TOKENS.index, ("yes", "no"))


def _write_bytes(folder, single):
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    ids = {token: id for id, token in enumerate(_QWEN_TOKENS)}
    model = {"type": "BPE", "vocab": without(ids, *_QWEN_ADDED), "merges": ["i n"]}
    tokenizer = {"model": model, "pre_tokenizer": bytewise, "decoder": bytewise}
    _write_tokenizer(folder, tokenizer, {token: ids[token] for token in _QWEN_ADDED}, single, "AB")


def _add_bytes(writer):
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(_QWEN_TOKENS + [f"[PAD{id}]" for id in range(NO + 1, VOCABULARY_SIZE)])
    writer.add_token_types([1] * 257 + [3, 3, 3, 4, 4] + [5] * (VOCABULARY_SIZE - NO - 1))
    writer.add_token_merges(["i n"])
    writer.add_eos_token_id(_QWEN_TOKENS.index("<|endoftext|>"))


def _write_modules(folder, modules):
    listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for number, (kind, config) in enumerate(modules, 1):
        path = folder / f"{number}_{kind}"
        package = "cross_encoder.modules" if kind == "LogitScore" else "models"
        listed.append({"path": path.name, "type": f"sentence_transformers.{package}.{kind}"})
        if config:
            width = {"word_embedding_dimension": WIDTH} if kind == "Pooling" else {}
            _write_json(path / "config.json", config | width)
        if kind == "Dense":
            outputs = config["out_features"]
            shapes = {"linear.weight": (outputs, config["in_features"])}
            shapes |= {"linear.bias": (outputs,)} if config["bias"] else {}
            save_file(_drawn(**shapes), path / "model.safetensors")
    numbered = [each | {"idx": number, "name": str(number)} for number, each in enumerate(listed)]
    _write_json(folder / "modules.json", numbered)


_QWEN = families.CONFIGS["qwen3"] | {"max_position_embeddings": 1024}


def write_embedder(folder, case):
    family, modules, settings = EMBEDDERS[case]
    if family == "qwen3":  # as Qwen3-Embedding-8B: the base model's names, and no head to tie
        weights = without(families.tensors(family), "lm_head.weight")
        bare = {name.removeprefix("model."): values for name, values in weights.items()}
        families.write_folder(folder, None, _QWEN | {"tie_word_embeddings": False}, bare)
        _write_bytes(folder, ("A", "<|endoftext|>"))
    else:
        _write_unigrams(families.write_folder(folder, family))
    _write_modules(folder, modules)
    default = {"default_prompt_name": settings.get("default_prompt_name")}
    _write_json(folder / "config_sentence_transformers.json", _PROMPTS | default)
    own = {"max_seq_length": 256} | without(settings, "default_prompt_name")
    _write_json(folder / "sentence_bert_config.json", own)
    return folder


def write_qwen3_embedder_gguf(path):
    def vocabulary(writer):
        _add_bytes(writer)
        writer.add_add_eos_token(True)

    return families.write_gguf(path, "qwen3", {"pooling_type": 3}, vocabulary)


_ROBERTA_HEAD = _drawn(
    **{
        "classifier.dense.weight": (WIDTH, WIDTH),
        "classifier.dense.bias": (WIDTH,),
        "classifier.out_proj.weight": (1, WIDTH),
        "classifier.out_proj.bias": (1,),
    }
)
ROBERTA_GGUF_HEAD = {
    name.replace("classifier.dense", "cls").replace("classifier.out_proj", "cls.output"): values
    for name, values in _ROBERTA_HEAD.items()
}
_ONE_LABEL = {"id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0}}


def write_xlm_reranker(folder):
    config = families.CONFIGS["xlm-roberta"] | _ONE_LABEL
    config["architectures"] = ["XLMRobertaForSequenceClassification"]
    weights = without(families.tensors("xlm-roberta"), "pooler.dense.weight", "pooler.dense.bias")
    weights = {f"roberta.{name}": values for name, values in weights.items()} | _ROBERTA_HEAD
    _write_unigrams(families.write_folder(folder, None, config, weights))
    return folder


def write_xlm_reranker_gguf(path, head=ROBERTA_GGUF_HEAD):
    return families.write_gguf(path, "xlm-roberta", None, _add_unigrams, head)


def qwen3_answers():
    weights = families.tensors("qwen3")
    return weights.get("lm_head.weight", weights["model.embed_tokens.weight"])[[YES, NO]]


def write_qwen3_reranker(parent, layout):
    """As a language model, a classifier or a CrossEncoder; and in the converter's GGUF, as it is
    written now and as it was before the converter knew of rerankers."""
    if layout == "older gguf":
        path, changes = parent / "Qwen3-Reranker-tiny.F32.gguf", {"context_length": 1024}
        return families.write_gguf(path, "qwen3", changes, _add_bytes)
    if layout == "gguf":

        def vocabulary(writer):
            _add_bytes(writer)
            writer.add_classifier_output_labels(["yes", "no"])
            writer.add_chat_template([{"name": "rerank", "template": recorded()["gguf template"]}])

        changes = {"pooling_type": 4, "context_length": 1024}
        head = {"cls.output.weight": qwen3_answers()}
        return families.write_gguf(parent / "model.gguf", "qwen3", changes, vocabulary, head)
    config, weights = _QWEN, families.tensors("qwen3")
    if layout == "classifier":
        config = config | _ONE_LABEL | {"architectures": ["Qwen3ForSequenceClassification"]}
        head = {"score.weight": -np.diff(qwen3_answers(), axis=0)}
        weights = without(weights, "lm_head.weight") | head
    folder = parent / ("Qwen3-Reranker-tiny" if layout == "language model" else "model")
    _write_bytes(families.write_folder(folder, None, config, weights), "A")
    if layout == "cross encoder":
        _write_modules(folder, [("LogitScore", {"true_token_id": YES, "false_token_id": NO})])
        (folder / "chat_template.jinja").write_text(_CHAT_TEMPLATE)
        own = {"model_type": "CrossEncoder", "default_prompt_name": "query"}
        _write_json(folder / "config_sentence_transformers.json", _PROMPTS | own)
        _write_json(folder / "sentence_bert_config.json", _AS_MESSAGES)
    return folder
