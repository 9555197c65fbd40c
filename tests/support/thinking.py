"""A template that begins a thought unless it is told not to, and that shows earlier ones."""

from sayso.prompts.chat import ChatPrompts

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "<think>{{ '</think>' if enable_thinking is false }}{% endif %}"
)


def make_think(model, monkeypatch, defaults=None):
    prompts = ChatPrompts(model.vocabulary, model.raw, {"default": TEMPLATE}, defaults)
    monkeypatch.setattr(model, "chat", prompts)
