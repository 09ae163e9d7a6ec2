"""SigLIP's text tower (Zhai et al., 2023)."""

import string
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.system.download import download, read_weights

HUB_ID = "timm/ViT-B-16-SigLIP@41f575766f40e752fdd1383e9565b7f02388c1c4"
WEIGHTS = "open_clip_model.safetensors"
_LENGTH, _PADDING = 64, 1
_TOWER = {
    "context_length": _LENGTH,
    "vocab_size": 32_000,
    "width": 768,
    "heads": 12,
    "output_dim": 768,
    "no_causal_mask": True,
    "proj_bias": True,
    "pool_type": "last",
}


@torch.no_grad()
def embed_text(texts: Sequence[str], dtype: torch.dtype) -> Tensor:
    """Unit-length `[N, D]` embeddings."""
    # open_clip takes seconds to import, and most jobs never need it.
    from open_clip.transformer import TextTransformer
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(download(HUB_ID, "tokenizer.json")))
    tokenizer.enable_truncation(_LENGTH)
    tokenizer.enable_padding(length=_LENGTH, pad_id=_PADDING)
    # It was trained on lower case without punctuation.
    no_punctuation = str.maketrans("", "", string.punctuation)
    plain = [" ".join(text.lower().translate(no_punctuation).split()) for text in texts]
    tokens = torch.tensor([encoding.ids for encoding in tokenizer.encode_batch(plain)])

    weights = read_weights(download(HUB_ID, WEIGHTS))
    state = {k.removeprefix("text."): v for k, v in weights.items() if k.startswith("text.")}
    with torch.device("meta"):
        tower = TextTransformer(**_TOWER, norm_layer=lambda width: torch.nn.LayerNorm(width, 1e-6))
    tower.load_state_dict(state, assign=True)
    tower = tower.eval().to(dtype)
    return F.normalize(torch.cat([tower(part).float() for part in tokens.split(32)]), dim=1)
