"""What a sentence-transformers folder asks for around its model: prompt, pooling and scaling."""

import re
from typing import Any, NamedTuple

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.nn.model_files import ModelFiles

# In the order in which that library joins them, with each one's flag in its older files.
POOLINGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
_CHANGE_THE_MODEL = ("model_args", "model_kwargs", "config_args", "config_kwargs")
_CHANGE_THE_TEXT = ("tokenizer_args", "processor_kwargs", "processing_kwargs")


class SentenceConfig(NamedTuple):
    pooling: tuple[str, ...] = ("mean",)  # several are joined end to end
    normalize: bool = True
    prompt: str = ""
    pools_prompt: bool = True
    lower_case: bool = False
    width: int | None = None  # to which the vector is cut


def version_1(files: ModelFiles) -> SentenceConfig:
    """All that is read of a folder with no modules.json, and all that version 1 stores had read."""
    files.find("modules.json")
    return SentenceConfig(_pooling(files, files.settings("1_Pooling/config.json", {})))


def read(files: ModelFiles, prompt: str | None) -> tuple[SentenceConfig, int | None]:
    """With the most tokens that the folder allows. `prompt` is a text, or a name in the folder."""
    modules = files.json("modules.json", default=[])
    if not modules:
        return version_1(files)._replace(prompt=prompt or ""), None
    try:
        kinds = [re.sub(r"^sentence_transformers\..*\.", "", module["type"]) for module in modules]
        paths = [module.get("path", "") for module in modules]
    except (KeyError, TypeError, AttributeError):
        raise unsupported(files, "its modules.json is no list of modules") from None
    other = [kind for kind in kinds if kind not in ("Transformer", "Pooling", "Normalize")]
    if other:
        raise unsupported(files, f"it has a {other[0]} module")
    if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - {"Normalize"} or paths[0]:
        raise unsupported(files, "it is not one model at the top of its folder, and then a pooling")
    pooling = files.settings(f"{paths[1]}/config.json")
    model = files.settings("sentence_bert_config.json", {})
    whole = files.settings("config_sentence_transformers.json", {})
    for key in (*_CHANGE_THE_MODEL, *_CHANGE_THE_TEXT):
        if model.get(key):
            raise unsupported(files, f"its sentence_bert_config.json sets {key}")
    if "message" in (model.get("modality_config") or ()):
        raise unsupported(files, "it puts each text through a chat template")
    prompts = whole.get("prompts") or {}
    if prompt is None and (prompt := whole.get("default_prompt_name")) and prompt not in prompts:
        raise unsupported(files, f"its default prompt {excerpt(prompt)} is not among its prompts")
    config = SentenceConfig(
        _pooling(files, pooling),
        "Normalize" in kinds,
        prompts.get(prompt, prompt) or "",
        bool(pooling.get("include_prompt", True)),
        bool(model.get("do_lower_case")),
        whole.get("truncate_dim"),
    )
    tokenizer = files.settings("tokenizer_config.json", {})
    if tokenizer.get("truncation_side", "right") != "right":
        raise unsupported(files, "it cuts a long text at its start")
    return config, model.get("max_seq_length") or tokenizer.get("model_max_length")


def _pooling(files: ModelFiles, found: dict[str, Any]) -> tuple[str, ...]:
    flagged = [mode for mode, flag in POOLINGS.items() if found.get(f"pooling_mode_{flag}")]
    modes = found.get("pooling_mode") or flagged or "mean"
    modes = tuple(map(str, modes if isinstance(modes, list) else [modes]))
    unknown = set(modes) - set(POOLINGS)
    if unknown:
        raise unsupported(files, f"it pools by {excerpt(min(unknown))}")
    return modes


def unsupported(files: ModelFiles, cause: str) -> InputError:
    return InputError(
        f"{files.name}: this model is not supported, because {cause}. Use a BERT, MPNet, RoBERTa, "
        "XLM-RoBERTa, Llama or Qwen model, such as all-MiniLM-L6-v2. Or load this one with its "
        "own library and wrap it in sigmamem_jax.nn.EncoderAdapter, or pass your own vectors."
    )
