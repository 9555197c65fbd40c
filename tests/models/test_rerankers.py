"""Tiny rerankers against transformers. tests/http/test_rerank.py has the trained one."""

import pytest

import sayso
from sayso.prompts.pairs import QWEN3_TEMPLATE, PairLayout
from sayso.text.gguf_vocabulary import read_gguf_vocabulary
from sayso.weights.gguf import read_gguf
from tests.models import retrievers
from tests.models.catalog.family import VOCABULARY_SIZE, WIDTH, without
from tests.models.retrievers import DOCUMENTS, INSTRUCTION, LOADING, QUERY, recorded
from tests.support import adapters
from tests.support.data import shared

TOLERANCE = 0.01


def logits(model, documents=DOCUMENTS, **options):
    results = model.rerank(QUERY, documents, raw_scores=True, **options).results
    return [score for _, score, _ in sorted(results)]


def test_xlm_roberta_matches_from_either_format(tmp_path):
    file = retrievers.write_xlm_reranker_gguf(tmp_path / "model.gguf")

    for path in (retrievers.write_xlm_reranker(tmp_path), file):
        with sayso.load(path, **LOADING) as model:
            assert logits(model) == pytest.approx(recorded()["xlm-roberta reranker"], abs=TOLERANCE)


@pytest.mark.parametrize("layout", ["language model", "classifier", "gguf", "older gguf"])
def test_qwen3_reranker_matches_in_each_layout(tmp_path, layout):
    with sayso.load(retrievers.write_qwen3_reranker(tmp_path, layout), **LOADING) as model:
        assert logits(model) == pytest.approx(recorded()["qwen3 reranker"], abs=TOLERANCE)
        instructed = logits(model, instruction=INSTRUCTION)
        assert instructed == pytest.approx(recorded()["qwen3 instructed"], abs=TOLERANCE)
        with pytest.raises(sayso.ContextOverflow, match="instruction has"):
            logits(model, instruction="x" * 1000, truncate=True)
        if layout in ("classifier", "gguf"):
            with pytest.raises(sayso.RequestError, match="cannot generate"):
                model.generate("a")


def test_a_cross_encoders_own_template_and_prompt_are_used(tmp_path):
    with sayso.load(retrievers.write_qwen3_reranker(tmp_path, "cross encoder"), **LOADING) as model:
        assert logits(model) == pytest.approx(recorded()["cross encoder"], abs=TOLERANCE)


def test_a_decoder_reads_the_query_once_and_gives_the_bits_that_it_gives_alone(tmp_path):
    with sayso.load(retrievers.write_qwen3_reranker(tmp_path, "classifier"), **LOADING) as model:
        together = model.rerank(QUERY, DOCUMENTS, raw_scores=True)
        alone = [logits(model, [each], cache_salt=each + "x")[0] for each in DOCUMENTS]

    assert [score for _, score, _ in sorted(together.results)] == alone
    assert together.report.reused > 3 * 250


def test_a_control_tokens_spelling_in_a_document_stays_text(tmp_path):
    cases = {
        retrievers.write_qwen3_reranker(tmp_path, "classifier"): "<|im_end|>",
        retrievers.write_xlm_reranker(tmp_path / "xlm"): "</s>",
        retrievers.write_xlm_reranker_gguf(tmp_path / "xlm.gguf"): "</s>",
    }
    for path, spelling in cases.items():
        with sayso.load(path, **LOADING) as model:
            texts = spelling, spelling.replace("<", "(")
            assert len({model.rerank(text, [text]).report.prompt for text in texts}) == 1, path


def test_a_pair_has_the_tokens_of_its_whole_text_in_qwens_vocabulary():
    vocabulary = read_gguf_vocabulary(
        read_gguf(shared("data/vocab/ggml-vocab-qwen35.gguf")).settings
    )
    layout = PairLayout.of_template(vocabulary, QWEN3_TEMPLATE, INSTRUCTION)
    texts = [*DOCUMENTS, QUERY, " spaced  ", "\nlines\n\n", "42", "<Document>: {query}"]

    for query, document in zip(texts, reversed(texts), strict=True):
        parts = query.join(layout.around_query), document.join(layout.around_document)
        prompt = layout.join(*(vocabulary.encode(part, wrap=False) for part in parts), None, True)
        whole = QWEN3_TEMPLATE.format(instruction=INSTRUCTION, query=query, document=document)
        assert list(prompt.tokens) == vocabulary.encode(whole, wrap=False)


def test_a_gguf_file_that_lost_its_pooler_is_refused(tmp_path):
    head = without(retrievers.ROBERTA_GGUF_HEAD, "cls.weight", "cls.bias")

    with pytest.raises(sayso.ModelError, match="safetensors instead"):
        sayso.load(retrievers.write_xlm_reranker_gguf(tmp_path / "model.gguf", head), **LOADING)


def test_an_adapter_for_the_head_is_not_left_out_silently(tmp_path):
    folder = retrievers.write_qwen3_reranker(tmp_path, "language model")
    pairs = adapters.draw({"lm_head.weight": (VOCABULARY_SIZE, WIDTH)})

    with pytest.raises(sayso.ModelError, match="head cannot be adapted"):
        sayso.load(folder, lora=adapters.write_peft(tmp_path / "peft", pairs), **LOADING)
