"""The vocabulary of a transformers folder."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from sayso.errors import ModelError
from sayso.text.tokenizer_lexicon import TokenizerLexicon
from sayso.text.vocabulary import Conventions, Vocabulary
from sayso.weights.folder import read_json

_ROLES = ("bos", "eos", "unk", "pad", "cls", "sep", "mask")


def read_folder_vocabulary(folder: Path, name: str = "tokenizer.json") -> Vocabulary:
    path = folder / name
    try:
        tokenizer = Tokenizer.from_str(path.read_text("utf-8-sig"))
        tokenizer.padding = tokenizer.truncation = None
        as_shipped = tokenizer.compile()
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot read the vocabulary {path}: {error}.") from error

    settings = read_json(folder / "special_tokens_map.json")
    settings |= read_json(folder / "tokenizer_config.json")
    config = read_json(folder / "config.json")
    lexicon = TokenizerLexicon(tokenizer, as_shipped.added_tokens.values())

    def is_token(id: Any) -> bool:
        return type(id) is int and 0 <= id < len(lexicon.pieces)

    named = {}
    for role in _ROLES:
        token = settings.get(f"{role}_token")
        spelling = token.get("content") if isinstance(token, dict) else token
        id = as_shipped.token_to_id(str(spelling)) if spelling else config.get(f"{role}_token_id")
        if id is not None and is_token(id):
            named[role] = id

    ends = [named["eos"]] if "eos" in named else []
    for source in (config, read_json(folder / "generation_config.json")):
        listed = source.get("eos_token_id")
        ends += filter(is_token, listed if isinstance(listed, list) else [listed])

    wrapped = as_shipped.encode("a").ids
    bare = as_shipped.encode("a", add_special_tokens=False).ids
    start = wrapped.index(bare[0]) if bare else len(wrapped)
    pair = as_shipped.encode(("a", "a"))
    second_end = len(pair.ids) - (len(wrapped) - start - len(bare))
    conventions = Conventions(
        named=named,
        ends=ends,
        prefix=wrapped[:start],
        suffix=wrapped[start + len(bare) :],
        between=pair.ids[start + len(bare) : second_end - len(bare)],
        has_segments=any(pair.type_ids),
        prefixes_chats=False,  # in transformers, a chat has only what its template writes
        templates=_templates(folder, settings.get("chat_template")),
    )
    return Vocabulary(lexicon, conventions)


def _templates(folder: Path, configured: Any) -> dict[str, str]:
    if isinstance(configured, list):
        if not all(isinstance(entry, dict) for entry in configured):
            raise ModelError(
                f"The chat templates in {folder} must each have a name and a template."
            )
        templates = {str(entry.get("name")): str(entry.get("template")) for entry in configured}
    else:
        templates = {"default": str(configured)} if configured else {}
    files = {path.stem: path for path in folder.glob("additional_chat_templates/*.jinja")}
    if (default := folder / "chat_template.jinja").exists():
        files["default"] = default
    return templates | {name: read_template(path) for name, path in files.items()}


def read_template(path: Path) -> str:
    try:
        source = path.read_text("utf-8-sig")
    except OSError as error:
        raise ModelError(f"Cannot read the chat template {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise ModelError(f"The chat template {path} must be saved as UTF-8.") from error
    if not source.strip():
        raise ModelError(f"The chat template {path} is empty.")
    return source
