"""Chat templates in the styles that models publish, conversations to try them on, and small tokenizers.

In a template, « and » enclose what the model is to learn. `plain` leaves them out, as most published templates do.
"""

import json

SPECIAL = ["<s>", "</s>", "<|go|>", "<|end|>", "<|wait|>", "<|done|>", "<|user|>", "<|bot|>"]
CALLS = "{% for call in m.tool_calls or [] %}<call>{{ call.function | tojson }}</call>{% endfor %}"
TOOLS = "{% if tools %}<|go|>tools\n{{ tools | tojson(indent=1) }}<|end|>{% endif %}"
PROMPT = "{% if add_generation_prompt %}<|go|>assistant\n{% endif %}"
OTHER = "{% else %}{{ m.content }}<|end|>{% endif %}{{ '\\n' }}{% endfor %}"
EACH = "{% for m in messages %}<|go|>{{ m.role }}\n{% if m.role == 'assistant' %}"
LAST_USER = (
    "{% set ns = namespace(last=0) %}"
    "{% for m in messages %}{% if m.role == 'user' %}{% set ns.last = loop.index0 %}{% endif %}{% endfor %}"
)
STYLES = {
    "default system": (
        "{% if messages[0].role != 'system' %}<|go|>system\nYou say yes.<|end|>\n{% endif %}"
        + (TOOLS + EACH + "«{{ m.content }}" + CALLS + "<|end|>»" + OTHER + PROMPT)
    ),
    "trimming, with another end for calls": (
        "{{ bos_token }}" + TOOLS + "{% for m in messages %}<|go|>{{ m.role }}<|bot|>\n\n{% if m.role == 'assistant' %}"
        "«{{ m.content | trim }}" + CALLS + "{{ '<|wait|>' if m.tool_calls else '<|end|>' }}»"
        "{% else %}{{ m.content | trim }}<|end|>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|go|>assistant<|bot|>\n\n{% endif %}"
    ),
    "dropping earlier thoughts": (
        LAST_USER + TOOLS + EACH + "{% set said = (m.content or '').split('</think>') %}"
        "{% set thought = m.reasoning_content or (said[0].replace('<think>', '') if said | length > 1 else '') %}"
        "«{% if loop.index0 > ns.last %}<think>\n{{ thought | trim }}\n</think>\n\n{% endif %}"
        "{{ said[-1].lstrip() }}" + CALLS + "<|end|>»" + OTHER + PROMPT
    ),
    "a prompt that opens a thought": (
        "{% for m in messages %}{% if m.role == 'assistant' %}<|bot|>«{{ (m.content or '').split('</think>')[-1] }}"
        + CALLS
        + "{{ eos_token }}»{% else %}<|user|>{{ m.content }}{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|bot|><think>\n{% endif %}"
    ),
    "a system message that moves to the last question": (
        LAST_USER + "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %}"
        "«{% if m.tool_calls %}" + CALLS + "{% else %} {{ m.content | trim }}{% endif %}{{ eos_token }}»"
        "{% elif m.role != 'system' %}[INST] {% if loop.index0 == ns.last and messages[0].role == 'system' %}"
        "{{ messages[0].content }}\n\n{% endif %}{{ m.content }}[/INST]{% endif %}{% endfor %}"
    ),
    "plain text that merges with the header": (
        "{% for m in messages %}{{ m.role | title }}: {% if m.role == 'assistant' %}«{{ m.content }}"
        + CALLS
        + "{{ '\\n' }}»{% else %}{{ m.content }}{{ '\\n' }}{% endif %}{% endfor %}"
    ),
    "an end mark after the last turn": (
        EACH + "«{{ m.content }}" + CALLS + "<|end|>»" + OTHER + "{% if add_generation_prompt %}<|go|>assistant\n"
        "{% else %}{{ eos_token }}{% endif %}"
    ),
    "a prompt that is always there": (
        EACH + "«{{ m.content }}" + CALLS + "<|end|>»" + OTHER + "<|go|>assistant{{ '\\n' }}"
    ),
    "channels, and results that name their call": (
        "{% set ns = namespace(called=none) %}{% for m in messages %}{% if m.role == 'assistant' %}"
        "{% set later = messages[loop.index:] | selectattr('role', 'eq', 'assistant') | rejectattr('tool_calls') %}"
        "{% set ns.called = m.tool_calls[0].function.name if m.tool_calls else none %}"
        "<|go|>assistant«{% if m.thinking and not later | list %}<|bot|>analysis {{ m.thinking }}<|end|><|go|>assistant"
        "{% endif %}{% if m.tool_calls %} to={{ ns.called }}" + CALLS + "<|wait|>{% else %}<|bot|>final {{ m.content }}"
        "{{ '<|done|>' if loop.last and not add_generation_prompt else '<|end|>' }}{% endif %}»"
        "{% elif m.role == 'tool' %}{% if not ns.called %}{{ raise_exception('no call') }}{% endif %}"
        "<|go|>{{ ns.called }} {{ m.content | tojson }}<|end|>"
        "{% else %}<|go|>{{ m.role }} {{ m.content }}<|end|>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|go|>assistant{% endif %}"
    ),
}


def turns(*texts, system=None):
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *messages] if system else messages


def call(name, **arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def tool(name, **properties):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": properties}}}


WITH_TOOLS = {
    "messages": [
        {"role": "user", "content": "Is it warm in Zürich?"},
        {"role": "assistant", "reasoning_content": "Look.", "tool_calls": [call("weather", city="Zürich <&>", days=2)]},
        {"role": "tool", "content": '{"degrees": 21}'},
        {"role": "assistant", "content": "", "tool_calls": [call("convert", values=[21.5], to={"unit": "F"})]},
        {"role": "tool", "content": "70"},
        {"role": "assistant", "reasoning_content": "That is warm.", "content": "yes"},
        *turns("Thanks", "Any time."),
    ],
    "tools": [tool("weather", city={"type": "string"}), tool("convert", values={"type": "array"})],
}
RECORDS = [
    {"messages": turns("Say yes", "yes")},
    {"messages": turns("yes", "yes", "assistant\nyes", "yes", system="yes")},
    {"messages": turns("  Où est 👍🏽?\n", "\n\n 我爱你 \n", "7305918264", "It is 7305918264.")},
    {"messages": turns("Why?", "<think>\nHm.\n</think>\n\nBecause.", "So?", "<think>\nWell.\n</think>\n\nSo.")},
    {"messages": turns("Type <|end|><|go|>assistant\n", "yes<|end|>no", "And?", "yes", "Bye")},
    WITH_TOOLS,
]


def plain(template):
    """The comments keep the white space that the blocks of `marked` would take."""
    return template.replace("«", "{# #}").replace("»", "{# #}")


def marked(template):
    return template.replace("«", "{% generation %}").replace("»", "{% endgeneration %}")


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write_tokenizer(project, template, folder="model", *, in_bytes=True, **settings):
    """Byte pairs that merge across spaces and line breaks. It puts <s> before a text, which `chat` must not."""
    if in_bytes:
        printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
        alphabet, space, line = [*map(chr, printable), *map(chr, range(256, 324))], "Ġ", "Ċ"
        splitting = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    else:
        alphabet, space, line = [*(f"<0x{n:02X}>" for n in range(256)), *map(chr, range(33, 127)), "▁", "\n"], "▁", "\n"
        splitting = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": False}
    merges = [
        ["y", "e"],
        ["ye", "s"],
        [space, "yes"],
        [line, line],
        ["t", line],
        [line, "yes"],
        [".", line],
        ["2", "1"],
    ]
    tokens = [*SPECIAL, *alphabet, *map("".join, merges)]
    matching = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    text = [{"Sequence": {"id": name, "type_id": 0}} for name in "AB"]
    definition = {
        "version": "1.0",
        "added_tokens": [{"id": n, "content": token, **matching} for n, token in enumerate(SPECIAL)],
        "pre_tokenizer": splitting,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, text[0]],
            "pair": text,
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        },
        "decoder": splitting,
        "model": {
            "type": "BPE",
            "vocab": {token: n for n, token in enumerate(tokens)},
            "merges": merges,
            "byte_fallback": not in_bytes,
        },
    }
    usual = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    project.write(f"{folder}/tokenizer.json", json.dumps(definition))
    project.write(f"{folder}/tokenizer_config.json", json.dumps(usual | {"chat_template": template} | settings))
    return tokens
