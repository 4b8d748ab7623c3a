"""Sentence-transformers folders around the tiny models, for tests and their reference values."""

import json
import shutil

from tests.paths import FIXTURES

PROMPTS = {"prompts": {"query": "find it ", "document": ""}, "default_prompt_name": "query"}
EVERY_POOLING = ["lasttoken", "max", "weightedmean", "mean_sqrt_len_tokens"]
SPECIAL = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
CASES = {
    "mpnet": {"model": "mpnet", "length": 128},
    "xlm-roberta": {"model": "xlm-roberta", "length": 128},
    "unscaled": {"normalize": False, "length": 9},
    "a list of poolings": {"pooling": {"pooling_mode": EVERY_POOLING}},
    "two flags": {"pooling": {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}},
    "default prompt": {"whole": PROMPTS},
    "named prompt": {"whole": PROMPTS, "prompt": "document"},
    "own prompt": {"prompt": "query: "},
    "prompt not pooled": {
        "whole": PROMPTS,
        "pooling": {"pooling_mode": ["cls", "mean"], "include_prompt": False},
    },
    "cut short": {"whole": {"truncate_dim": 5}},
    "decoder": {"model": "qwen3", "whole": PROMPTS, "pooling": {"pooling_mode_lasttoken": True}},
    "lower case": {"model": "qwen3", "whole": PROMPTS, "lower": True},
}


def folder_of(case, folder):
    shutil.copytree(FIXTURES / f"tiny-{case.get('model', 'bert')}", folder)
    kinds = ["Transformer", "Pooling", "Normalize"][: 2 + case.get("normalize", True)]
    files = {
        "modules.json": [
            {"idx": i, "name": str(i), "path": f"{i}_{kind}" * bool(i)}
            | {"type": f"sentence_transformers.models.{kind}"}
            for i, kind in enumerate(kinds)
        ],
        "1_Pooling/config.json": {"word_embedding_dimension": 12}
        | case.get("pooling", {"pooling_mode": "mean"}),
        "sentence_bert_config.json": {
            "max_seq_length": case.get("length", 40),
            "do_lower_case": case.get("lower", False),
        },
        "config_sentence_transformers.json": case.get("whole", {}),
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"}
        | ({"pad_token": "[PAD]"} if case.get("model") == "qwen3" else SPECIAL),
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder
