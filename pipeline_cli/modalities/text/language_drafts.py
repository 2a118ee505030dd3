"""What `pipe init --tokenizer` writes: the source of a corpus, and the steps from chats or texts to packed batches."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import SpecError, notices, refusal
from pipeline_cli.core.kinds import VALUE
from pipeline_cli.core.wording import counted, listing
from pipeline_cli.io.locations.access import size_of
from pipeline_cli.io.locations.addresses import plain_name
from pipeline_cli.io.locations.compression import open_text
from pipeline_cli.io.locations.failures import ignoring_bad_data
from pipeline_cli.io.locations.lookup_cache import lookup_cache
from pipeline_cli.io.tables.columns import Text, is_missing
from pipeline_cli.io.tables.table import Table
from pipeline_cli.io.tables.tensors import parse
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.modalities.text.chats.published import chat_templates
from pipeline_cli.modalities.text.encoders.published import PublishedTokenizer
from pipeline_cli.modalities.text.sources import PlainText
from pipeline_cli.modalities.text.supervision import is_free_text
from pipeline_cli.sources.base import ReadContext, parse_source, source_for_file
from pipeline_cli.sources.finding.paths import find_files
from pipeline_cli.sources.reading.table_source import UNDECODED
from pipeline_cli.steps.expressions.parse import field_term, presence_test

# In tokens, unless the model reads fewer.
_ROW_LENGTH = 2048
# In rows. With a usual vocabulary, the logits of each row take a gigabyte in training.
_BATCH_SIZE = 4
# So many files or more, none of them large, are taken to be a document each.
_FEWEST_DOCUMENTS = 10
_LARGEST_DOCUMENT_BYTES = 2**20
# So many characters at the start of a corpus tell whether it has paragraphs.
_CHARACTERS_SAMPLED = 2**18
# So many cells tell whether a column holds conversations.
_CELLS_SAMPLED = 64
# With fewer blank lines than one in this many, they are strays.
_LONGEST_PARAGRAPH_LINES = 200

# The usual names of columns, the likeliest first.
_CHATS = ("messages", "conversations", "conversation", "chosen")
_TEXTS = ("text", "content", "document", "body", "code")
_RESPONSES = ("response", "completion", "output", "solution", "answer", "chosen", "assistant", "summary", "target")
# All of these that a table has make up the prompt, in this order. A background alone asks for nothing.
_PROMPT_PARTS = (
    *("instruction", "context", "passage", "article", "document", "dialogue"),
    *("prompt", "question", "query", "problem", "user", "input"),
)
_BACKGROUNDS = ("context", "passage")
_SYSTEMS = ("system", "system_prompt")
# How pandas writes a list of messages to CSV.
_PRINTED_MESSAGES = re.compile(rb"\[\{'(role|content|from|value)': ")


def corpus_source(address: str) -> dict[str, Any] | None:
    """The `text` source for a file, a folder, a glob or an archive, unless most of it is other data."""
    files = find_files([address], ())
    texts = [file for file in files if plain_name(file).endswith(PlainText.suffixes)]
    # A corpus that is named outright may have any suffix, or none.
    if files == [address] and not source_for_file(address) and _is_plain_text(address):
        texts = files
    sizes = list(map(size_of, texts))
    # Text files are often only the notes on a table, or on many files of another kind.
    others = set(files).difference(texts)
    rivals = others if len(others) > len(texts) else filter(source_for_file, others)
    if not texts or sum(map(size_of, rivals)) > sum(sizes):
        return None
    if len(texts) >= _FEWEST_DOCUMENTS and max(sizes) <= _LARGEST_DOCUMENT_BYTES:
        unit = "file"
    else:
        unit = "paragraph" if _has_paragraphs(texts[int(np.argmax(sizes))]) else "line"
    return {"type": "text", "path": address, "unit": unit}


def _head(file: str) -> str:
    """Empty for a file that cannot be read, which the source will report."""
    with ignoring_bad_data(), open_text(file, "utf-8") as stream:
        return stream.read(_CHARACTERS_SAMPLED).strip()
    return ""


def _is_plain_text(file: str) -> bool:
    head = _head(file)
    return bool(head) and "\0" not in head and not UNDECODED.search(head)


def _has_paragraphs(file: str) -> bool:
    lines = _head(file).split("\n")
    return sum(not line.strip() for line in lines) * _LONGEST_PARAGRAPH_LINES >= len(lines)


def chat_columns(table: Table) -> list[str]:
    """The columns that hold conversations, those with a usual name first."""
    found = [name for name in table.fields if _roles_in(table, name)]
    return sorted(found, key=lambda name: (*_CHATS, name.lower()).index(name.lower()))


def _roles_in(table: Table, name: str) -> set[str]:
    """Who speaks in some of a column's cells. Empty unless they are lists of messages."""
    field, column = table.fields[name], table.columns[name]
    if not (isinstance(column, Text) and field.is_text and field.kind == VALUE) or len(field.shape or ()) > 1:
        return set()
    roles = set()
    for cell in column.take(np.arange(0, table.length, table.length // _CELLS_SAMPLED + 1)):
        try:
            # JSON Lines gives a list of objects as a list of JSON texts, and Parquet as one.
            items = cell if field.is_static else parse(cell)
            messages = list(map(json.loads, items)) if field.shape else json.loads(cell)
            roles |= {str(message.get("role") or message["from"]) for message in messages}
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            continue
    return roles


def add_language_steps(draft: SpecDraft, table: Table, tokenizer: str, written: str) -> None:
    """`written` is how the spec names the tokenizer. Raises PipeError if no column is known to be the text."""
    try:
        published = PublishedTokenizer.read(tokenizer)
        # This refuses one that cannot be loaded.
        published.ids()
    except SpecError as error:
        raise error.unlocated() from None
    length = min(_ROW_LENGTH, published.limit or _ROW_LENGTH)
    used, options = _chat_options(draft, table)
    if options:
        _warn_of_no_template(published)
        draft.add_step({"chat": options | {"tokenizer": written}}, "only the assistant's turns are learnt")
        draft.add_step({"pack": {"length": length, "mode": "best_fit"}}, "cuts only what is longer than a row")
    else:
        used = [_text_column(table)]
        _filter_blanks(draft, table, used[0])
        draft.add_step({"tokenize": {"field": used[0], "tokenizer": written}})
        draft.add_step({"pack": {"length": length}}, "the texts end to end, each with the end mark")
    _refuse_printed_chats(table, used)
    draft.add_step("shuffle", "all of train, anew in each epoch")
    draft.add_step({"batch": _BATCH_SIZE})
    draft.add_step("causal_lm", "input_ids, labels and position_ids")
    draft.learned_from = used
    if unused := [name for name in table.fields if name not in used]:
        message = f"The model learns from {listing(used, 5)}, and never sees {listing(unused, 20)}."
        draft.source_comments.append(message)
        notices.info("%s", message)
    if draft.source["type"] == "text":
        draft.option_comments["unit"] = "line, paragraph or file: no text attends to another"
    draft.heading = "Check with `pipe validate`, look with `pipe inspect`, count its tokens with `pipe count`."
    draft.untrained_comments = ('In your own loop: for batch in pipeline.loader(framework="torch"): model(**batch)',)
    draft.next_step = "Next: pipe inspect {spec}"


def _refuse_printed_chats(table: Table, used: list[str]) -> None:
    """They would pass for plain text, and a model would learn their brackets and quotes."""
    for name in filter(used.__contains__, _single_texts(table)):
        cells = table.columns[name].take(np.arange(0, table.length, table.length // _CELLS_SAMPLED + 1))
        if all(map(_PRINTED_MESSAGES.match, filter(None, cells))) and any(cells):
            message = f"'{name}' has messages as Python prints them, which is not JSON"
            hint = "Apply `json.dumps` to the column, or save it as JSON Lines."
            raise refusal("invalid-value", message, next(iter(table.inputs), None), hint=hint)


def _warn_of_no_template(published: PublishedTokenizer) -> None:
    """The spec is written all the same, since a base model is tuned with a template of the user's own."""
    try:
        chat_templates(published, None)
    except SpecError as error:
        notices.warning("warning[%s]: %s. %s", error.code, error.message, error.hint or "")


def _chat_options(draft: SpecDraft, table: Table) -> tuple[list[str], dict[str, str]]:
    """The columns that are read, and the options of `chat` for them. Both are empty if the table has no chats."""
    chats = chat_columns(table)
    whole = [name for name in chats if len(_roles_in(table, name)) > 1]
    parts, response = _prompt_and_response(table, chats)
    # A column such as `prompt` may hold earlier turns of both sides, with the answer to learn in another.
    if whole := [name for name in whole if name not in parts]:
        used, options = whole[:1], {"field": whole[0]}
    elif response:
        used, options = [*parts, response], {"prompt": parts[0], "response": response}
        if response not in chats:
            _filter_blanks(draft, table, response)
        if len(parts) > 1:
            options["prompt"] = "whole_prompt"
            draft.add_step({"map": {"fields": {"whole_prompt": _joined(parts)}}}, "with blank lines between")
    elif chats:
        message = f"'{chats[0]}' has only one side's messages, and no column such as `response` has the answers"
        raise refusal("invalid-value", message, next(iter(table.inputs), None))
    else:
        return [], {}
    if systems := _named(_single_texts(table), _SYSTEMS):
        options["system"] = systems[0]
    if "tools" in table.fields and table.fields["tools"].is_text:
        options["tools"] = "tools"
    return [*used, *(options[key] for key in ("system", "tools") if key in options)], options


def _prompt_and_response(table: Table, chats: list[str]) -> tuple[list[str], str | None]:
    """The columns that make up the prompt, and the one that answers it. Neither, unless the table has both."""
    texts = _single_texts(table)
    parts = _named(chats, _PROMPT_PARTS)[:1] or _named(texts, _PROMPT_PARTS)
    # An answer may be a number, or true or false. A `target` of those is more likely a label.
    others = [name for name, field in table.fields.items() if field.kind == VALUE and field.shape == ()]
    responses = _named([*texts, *chats], _RESPONSES) or _named(others, _RESPONSES[:-1])
    if not responses or all(name.lower() in _BACKGROUNDS for name in parts):
        return [], None
    return parts, responses[0]


def _joined(parts: Sequence[str]) -> str:
    """An expression for the texts with a blank line between them, where any of them may be empty."""
    first, *others = map(field_term, parts)
    terms, before = [first], [first]
    for part in others:
        terms.append(f'("\\n\\n" if {part} != "" and {" + ".join(before)} != "" else "") + {part}')
        before.append(part)
    return " + ".join(terms)


def _named(columns: Collection[str], names: Sequence[str]) -> list[str]:
    """Those of the columns that have these names in any case, in the order of the names."""
    return [column for name in names for column in columns if column.lower() == name]


def _single_texts(table: Table) -> list[str]:
    return [name for name, field in table.fields.items() if field.is_text and field.kind == VALUE and not field.shape]


def _text_column(table: Table) -> str:
    if named := _named(_single_texts(table), _TEXTS):
        return named[0]
    free = [name for name in _single_texts(table) if is_free_text(table.columns[name], np.arange(table.length))]
    if len(free) == 1:
        return free[0]
    message = f"it is not clear what a language model should learn from the fields {listing(list(table.fields), 10)}"
    hint = (
        "Name a column `text`, or two `prompt` and `response`. "
        "Or run init without --tokenizer, and add the step `chat: {prompt: FIELD, response: FIELD, tokenizer: NAME}`."
    )
    raise refusal("invalid-value", message, next(iter(table.inputs), None), hint=hint)


def _filter_blanks(draft: SpecDraft, table: Table, name: str) -> None:
    if not table.fields[name].is_text:
        # The step will ask for it as text, which some formats can give.
        table = parse_source(draft.source).read(ReadContext(lookup_cache().store, tolerant=True, texts=(name,)))
    if blanks := int(is_missing(table.columns[name], np.arange(table.length)).sum()):
        test = presence_test(name, is_text=table.fields[name].is_text)
        draft.add_step({"filter": test}, f"{counted(blanks, 'record')} with no {name}")


def tokenizer_hint(table: Table) -> str | None:
    """What to tell a user who has given chats, and no tokenizer."""
    if not (chat_columns(table) or _prompt_and_response(table, [])[1]):
        return None
    return "This looks like data for a language model. For its packed batches, run init with --tokenizer hf://NAME."
