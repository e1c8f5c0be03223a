"""What must hold for a GGUF that is converted back to a Hugging Face folder."""

import json

import numpy as np
import transformers
from mixed_text import MIXED
from model_zoo import outputs

from support.hf_folder import to_hf

# Only a norm's offset, a factor or a logarithm is undone in floats; everything else is moved.
TOLERANCE = 1e-5
# For these, AutoTokenizer puts Qwen's pattern in place of the one in tokenizer.json.
WITH_OWN_PATTERN = {"qwen2", "qwen3_5_moe_text"}


def load(folder):
    """The model, by the class that its config names. Every weight must have been found, and used."""
    kind = json.loads((folder / "config.json").read_text())["architectures"][0]
    model, report = getattr(transformers, kind).from_pretrained(
        folder, output_loading_info=True, attn_implementation="eager"
    )
    assert type(model.config) is type(transformers.AutoConfig.from_pretrained(folder))
    assert not [name for names in report.values() for name in names if not name.startswith("pooler.")]
    return model


def assert_comes_back(path, model, encode):
    folder = to_hf(path)
    again = load(folder)
    is_overruled = again.config.model_type in WITH_OWN_PATTERN
    kind = transformers.PreTrainedTokenizerFast if is_overruled else transformers.AutoTokenizer
    tokenizer = kind.from_pretrained(folder)
    assert [tokenizer.encode(text) for text in MIXED] == [encode(text) for text in MIXED]
    ids = encode(MIXED[0] + MIXED[1])[:48]
    expected = outputs(model, ids)
    assert np.abs(outputs(again, ids) - expected).max() <= TOLERANCE * np.abs(expected).max()


def assert_ids_come_back(path, encode, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(to_hf(path))
    assert [tokenizer.encode(text) for text in texts] == [encode(text) for text in texts]
