import pytest

from tests.support.data import MONTHS, QUESTION
from tests.support.serving import events


@pytest.fixture
def complete(http):
    def complete(prompt=MONTHS, **fields):
        body = {"prompt": prompt, "temperature": 0, "max_tokens": 6} | fields
        response = http.post("/v1/completions", json=body)
        assert response.status_code == 200, response.text
        return events(response) if fields.get("stream") else response.json()

    return complete


@pytest.fixture
def chat(client):
    def chat(messages=QUESTION, **fields):
        return client.chat.completions.create(
            model="m", messages=messages, **{"temperature": 0} | fields
        )

    return chat


@pytest.fixture
def prompts(quick, monkeypatch):
    """The text of each prompt that reaches the quick model's engine."""
    seen, submit = [], quick.engine.submit

    def record(request):
        seen.extend(quick.vocabulary.decode(prompt.tokens) for prompt in request.prompts)
        return submit(request)

    monkeypatch.setattr(quick.engine, "submit", record)
    return seen
