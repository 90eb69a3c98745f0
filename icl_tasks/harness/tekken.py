"""Gives a Mistral model a tokenizer that reads the control tokens in a rendered chat.

With mistral-common installed, transformers loads `tekken.json` into a class that spells `[INST]`
and BOS out as text. The harness renders a chat as text first, so the model would see neither.
"""

from typing import Any


def spells_out_control_tokens(tokenizer: Any) -> bool:
    # By name, since the class cannot be imported without mistral-common.
    return type(tokenizer).__name__ == "MistralCommonBackend"


def with_control_tokens(tokenizer: Any) -> Any:
    """Converts such a tokenizer to an ordinary one, with the same ids and chat format."""
    if not spells_out_control_tokens(tokenizer):
        return tokenizer
    from mistral_common.integrations.chat_templates.chat_templates import (
        convert_tokenizer_to_chat_template,
    )
    from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

    # The folder's own template and tokenizer.json may be missing, or differ from this file.
    file = str(tokenizer.tokenizer.instruct_tokenizer.tokenizer.file_path)
    converted: Any = convert_tekken_tokenizer(file, convert_tokenizer_to_chat_template(file))
    converted.add_bos_token = True
    converted.name_or_path = tokenizer.name_or_path
    return converted
