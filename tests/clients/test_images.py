"""The trained SmolVLM, unquantized, against transformers 5.27.1 in float32."""

import base64
import io

import anthropic
import numpy as np
import ollama
import pytest
from openai import OpenAI
from PIL import Image

QUESTION = "What shapes and colours do you see?"
# What transformers gives for this picture and question, greedily.
PROMPT_TOKENS = 348
ANSWER = "The shapes and colors are circles and squares."
LOGPROBS = [-0.0891, -1.077, -0.0514, -0.629, -0.812, -0.8356, -0.1646, -0.6421, -0.0118]


def disc_and_square():
    """A PNG in base64: a red disc on the left and a blue square on the right, on white."""
    y, x = np.indices((100, 400))
    pixels = np.full((100, 400, 3), 255, np.uint8)
    pixels[np.hypot(x - 100, y - 50) < 40] = 220, 20, 20
    pixels[(abs(x - 300) < 36) & (abs(y - 50) < 36)] = 20, 40, 220
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


@pytest.fixture(scope="module")
def seeing(serve):
    return serve("HuggingFaceTB/SmolVLM-256M-Instruct", "--quantize", "none")


def test_openais_sdk_gets_the_answer_of_transformers(seeing):
    with OpenAI(base_url=f"{seeing}/v1", api_key="none", max_retries=0) as client:
        image = {"url": f"data:image/png;base64,{disc_and_square()}"}
        content = [{"type": "image_url", "image_url": image}, {"type": "text", "text": QUESTION}]
        messages = [{"role": "user", "content": content}]
        reply = client.chat.completions.create(
            model="any", messages=messages, temperature=0, logprobs=True
        )
    [choice] = reply.choices

    assert (reply.usage.prompt_tokens, choice.message.content.strip()) == (PROMPT_TOKENS, ANSWER)
    scores = [token.logprob for token in choice.logprobs.content]
    assert scores[: len(LOGPROBS)] == pytest.approx(LOGPROBS, abs=0.01)


def test_anthropics_sdk_gets_it_too(seeing):
    source = {"type": "base64", "media_type": "image/png", "data": disc_and_square()}
    content = [{"type": "image", "source": source}, {"type": "text", "text": QUESTION}]
    with anthropic.Anthropic(base_url=seeing, api_key="none", max_retries=0) as client:
        reply = client.messages.create(
            model="any",
            max_tokens=24,
            messages=[{"role": "user", "content": content}],
            extra_body={"temperature": 0},
        )

    assert reply.content[0].text.strip() == ANSWER


def test_ollamas_sdk_gets_it_too(seeing):
    message = {"role": "user", "content": QUESTION, "images": [disc_and_square()]}
    reply = ollama.Client(seeing).chat("any", [message], options={"temperature": 0})

    assert (reply.prompt_eval_count, reply.message.content.strip()) == (PROMPT_TOKENS, ANSWER)
