"""lm-eval slices logprobs unchecked: an entry out of place gives wrong scores and no error."""

import math

import pytest
from datasets import Dataset, DatasetDict
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager

QUESTIONS = [
    {"text": "The capital of France is", "choices": ["Lima", "Paris", "a bowl of soup"], "gold": 1},
    {"text": "January, February, March, April,", "choices": ["May", "Tuesday", "渡轮"], "gold": 0},
    # Marked wrongly on purpose, so that the accuracy is not the trivial one.
    {"text": "one, two, three,", "choices": ["four, five", "green"], "gold": 1},
]
PASSAGES = [
    {"text": "The ferry left at dawn. By noon the island was a grey line."},
    {"text": "A café by the quay sold crêpes ⛴ and 茶."},
]


def task(name, documents, **settings):
    return {
        "task": name,
        "custom_dataset": lambda **_: DatasetDict(test=Dataset.from_list(documents)),
        "test_split": "test",
        **settings,
    }


@pytest.fixture(params=[("huggingface", 1), ("remote", 4)], ids=lambda param: param[0])
def evaluate(request, url, model):
    backend, batch_size = request.param

    def evaluate(task):
        """The task's metrics, and the model's responses for each document."""
        results = simple_evaluate(
            model="local-completions",
            model_args={
                "base_url": f"{url}/v1/completions",
                "model": model,
                "tokenizer_backend": backend,
            },
            batch_size=batch_size,
            tasks=[task],
            task_manager=TaskManager(include_defaults=False),
            bootstrap_iters=0,
        )
        samples = sorted(results["samples"][task["task"]], key=lambda sample: sample["doc_id"])
        return results["results"][task["task"]], [sample["filtered_resps"] for sample in samples]

    return evaluate


@pytest.fixture
def score(post):
    def score(context, continuation):
        """The logprob, and whether it is the greedy text. By generating, with no use of `echo`."""
        start = post("/tokenize", prompt=context)["tokens"]
        ids = post("/tokenize", prompt=context + continuation)["tokens"]
        assert ids[: len(start)] == start
        total, is_greedy = 0.0, True
        for position in range(len(start), len(ids)):
            forced = {"prompt": ids[:position], "logit_bias": {ids[position]: 1000}}
            reply = post("/v1/completions", **forced, max_tokens=1, logprobs=1)
            logprobs = reply["choices"][0]["logprobs"]
            total += logprobs["token_logprobs"][0]
            is_greedy &= len(logprobs["top_logprobs"][0]) == 1
        return total, is_greedy

    return score


def test_multiple_choice_scores_are_those_of_generating_each_choice(evaluate, score):
    metrics, responses = evaluate(
        task(
            "choices",
            QUESTIONS,
            output_type="multiple_choice",
            doc_to_text="text",
            doc_to_choice="choices",
            doc_to_target="gold",
            metric_list=[{"metric": "acc"}],
        )
    )

    expected = [[score(q["text"], f" {choice}") for choice in q["choices"]] for q in QUESTIONS]
    assert responses == expected
    assert {is_greedy for scores in expected for _, is_greedy in scores} == {True, False}
    assert metrics["acc,none"] == pytest.approx(2 / 3)


def test_perplexity_is_that_of_generating_each_passage(evaluate, score, http):
    metrics, responses = evaluate(
        task(
            "passages",
            PASSAGES,
            output_type="loglikelihood_rolling",
            doc_to_text="",
            doc_to_target="text",
            metric_list=[{"metric": "byte_perplexity"}],
        )
    )

    bos = http.get("/tokenizer_info").json()["bos_token"]
    expected = [score(bos, passage["text"])[0] for passage in PASSAGES]
    size = sum(len(passage["text"].encode()) for passage in PASSAGES)
    assert [logprob for (logprob,) in responses] == expected
    assert metrics["byte_perplexity,none"] == pytest.approx(math.exp(-sum(expected) / size))


def test_generation_takes_more_stops_than_openai_does(evaluate):
    _, responses = evaluate(
        task(
            "lists",
            QUESTIONS[1:],
            output_type="generate_until",
            doc_to_text="text",
            doc_to_target="text",
            generation_kwargs={"until": ["\n", ".", "?", "!", ","], "max_gen_toks": 8},
            metric_list=[{"metric": "exact_match"}],
        )
    )

    assert responses == [[" May"], [" four"]]
