"""The settings that a peer is tried with, likeliest winner first: later ones can be cut short."""


def needs_draft(settings: str) -> bool:
    return "draft-simple" in settings


def _either_attention(*settings: str) -> tuple[str, ...]:
    return tuple(f"{flags} -fa {state}" for flags in settings for state in ("on", "off"))


def _separate(slots: int) -> str:
    # Fresh text never comes back, so saving finished prompts would only cost the peer time.
    return f"-np {slots} -no-kvu --cache-ram 0"


def _unified(slots: int) -> str:
    # Here the prompt cache stays on, since it also clears idle slots out of the shared buffer.
    return f"-np {slots} -kvu"


def _forgetful(*settings: str) -> tuple[str, ...]:
    # For a state or a window it stops to make checkpoints, which only a shared prefix repays.
    return tuple(f"{flags} -ctxcp 0" for flags in settings)


def _drafting(lookup: int, draft: int) -> str:
    sizes = f"--spec-ngram-simple-size-n {lookup} --spec-ngram-simple-size-m {draft}"
    return f"{_separate(1)} --spec-type ngram-simple {sizes}"


ONE_USER = _either_attention(*_forgetful(_separate(1)))
DEEP = _either_attention(_separate(1))
# A larger step gives each expert more rows.
PREFILL = _either_attention(*_forgetful(_separate(1), f"{_separate(1)} -ub 2048"))
CROWD = _either_attention(*_forgetful(_separate(16), _unified(16), _separate(1)))
SHARED = _either_attention(_separate(1), _unified(16), _separate(16))
# llama-server refuses an `n` above its number of slots.
FANOUT = _either_attention(_unified(8), _separate(8))
EDIT = _either_attention(_drafting(4, 16), _drafting(12, 48), _separate(1))
# `draft-simple` is given the same draft model as sayso.
ANSWERS = tuple(
    f"{_separate(1)} {drafting}".strip()
    for drafting in (
        "--spec-type draft-simple",
        "--spec-type draft-simple --spec-draft-n-max 8 --spec-draft-p-min 0.6",
        "--spec-type draft-simple --spec-draft-n-max 2",
        "--spec-type draft-simple -fa off",
        "",
    )
)
# The unrelated request takes a second slot, or sends the chat to the prompt cache. With `-cms 0`
# each of the user's messages keeps a checkpoint, so that an edit resumes from there.
AGENT = _either_attention(f"{_separate(2)} -cms 0", "-np 1 -cms 0", _separate(2))
# llama-cpp-python spends its time sorting logits in Python, which none of its settings changes.
SCORE = ("--flash_attn true --verbose false",)
