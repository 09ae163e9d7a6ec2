"""CLIP's text tower, which turns class names into classifier weights."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from arfnet_zoo.models.catalogue import trunk_config
from arfnet_zoo.models.clip import EMBEDDING_LENGTH, ARFClip
from arfnet_zoo.models.metadata import config_of
from arfnet_zoo.system.download import download, read_weights
from arfnet_zoo.system.errors import ZooError, listing

TEMPLATES = (
    "a photo of a {}.",
    "a picture of a {}.",
    "a drawing of a {}.",
    "a product photo of a {}.",
    "itap of a {}.",
    "art of the {}.",
    "a bad photo of the {}.",
    "{}",
)
_MOST_PROMPTS, _PROMPTS_TOGETHER = 1024, 48
LOGIT_SCALE = 100.0
_TOWER_KEYS = ("token_embedding", "positional_embedding", "transformer", "ln_final", "text_proj")

Tokens = tuple[int, ...]


def readable(name: str) -> str:
    """A class name as words: the first of several synonyms, with spaces for underscores."""
    return _words(name.split(", ")[0])


def phrases(names: Sequence[str]) -> list[str]:
    """What the prompts call each class: its whole name wherever the first part is shared."""
    uses = Counter(readable(name).casefold() for name in names)
    return [readable(n) if uses[readable(n).casefold()] == 1 else _words(n) for n in names]


def _words(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name).strip()


def embed_names(embed_text: Callable[[list[str]], Tensor], names: Sequence[str]) -> Tensor:
    """Unit-length `[K, D]` embeddings, each the mean over prompts; fewer when names are many."""
    templates = TEMPLATES[: max(_MOST_PROMPTS // len(names), 1)]
    prompts = [template.format(phrase) for phrase in phrases(names) for template in templates]
    return F.normalize(embed_text(prompts).unflatten(0, (len(names), -1)).mean(1), dim=1)


@torch.no_grad()
def embed_clip_text(
    architecture: str, texts: Sequence[str], dtype: torch.dtype = torch.float32
) -> Tensor:
    """Unit-length `[N, D]` embeddings from the text tower that belongs to a CLIP architecture."""
    # open_clip takes seconds to import, and most jobs never need it.
    from open_clip.tokenizer import tokenize
    from open_clip.transformer import QuickGELU, TextTransformer

    config = trunk_config(architecture)
    weights = read_weights(download(config["hf_hub_id"], config["hf_hub_filename"]))
    state = {key: value for key, value in weights.items() if key.startswith(_TOWER_KEYS)}
    with torch.device("meta"):
        tower = TextTransformer(output_dim=state["text_projection"].shape[1], act_layer=QuickGELU)
    tower.load_state_dict(state, assign=True)
    tower = tower.eval().to(dtype)
    # Attention is causal, so the padding after the end-of-text token changes nothing.
    prompts = [tuple(tokens[: tokens.argmax() + 1].tolist()) for tokens in tokenize(list(texts))]
    embedded: dict[Tokens, Tensor] = {}
    for alike in batched(sorted(set(prompts)), _PROMPTS_TOGETHER, strict=False):
        embedded.update(zip(alike, _embed_together(tower, alike), strict=True))
    return F.normalize(torch.stack([embedded[prompt] for prompt in prompts]).float(), dim=1)


def _embed_together(tower: Any, prompts: Sequence[Tokens]) -> Tensor:
    """`[N, D]` from one masked sequence, in which a start that prompts share is computed once."""
    starts = sorted({prompt[: end + 1] for prompt in prompts for end in range(len(prompt))})
    place = {start: index for index, start in enumerate(starts)}
    inputs = tower.token_embedding(torch.tensor([start[-1] for start in starts]))
    inputs += tower.positional_embedding[[len(start) - 1 for start in starts]]
    mask = inputs.new_full((len(starts), len(starts)), -torch.inf)
    for row, start in zip(mask, starts, strict=True):
        row[[place[start[: end + 1]] for end in range(len(start))]] = 0
    states = tower.transformer(inputs[None], attn_mask=mask)[0]
    return tower.ln_final(states[[place[prompt] for prompt in prompts]]) @ tower.text_projection


def build_classifier(model: ARFClip, names: Sequence[str]) -> None:
    """Give a CLIP model the zero-shot classifier for these names."""
    _refuse_same_prompts(names)
    config = config_of(model)
    embeddings = embed_names(partial(embed_clip_text, config["architecture"]), names)
    weight = embeddings * (LOGIT_SCALE / EMBEDDING_LENGTH)
    model.reset_classifier(len(names))
    model.classifier.load_state_dict({"weight": weight, "bias": torch.zeros(len(names))})
    config["label_names"] = list(names)


@torch.no_grad()
def is_untrained(model: ARFClip) -> bool:
    """Whether the model has no classifier but, at most, one that `build_classifier` made."""
    head = model.classifier
    if not isinstance(head, nn.Linear):
        return True
    lengths = head.weight.float().norm(dim=1) * (EMBEDDING_LENGTH / LOGIT_SCALE)
    from_text = not head.bias.any() and bool((lengths - 1).abs().max() < 1e-3)
    # Some methods adapt the trunk to a head that they leave as it is.
    return from_text and not vars(model).get("adaptation")


def _refuse_same_prompts(names: Sequence[str]) -> None:
    from open_clip.tokenizer import tokenize

    tokens = tokenize([TEMPLATES[0].format(phrase) for phrase in phrases(names)])
    _, group, sizes = tokens.unique(dim=0, return_inverse=True, return_counts=True)
    if same := [name for name, size in zip(names, sizes[group], strict=True) if size > 1]:
        raise ZooError(
            f"CLIP cannot tell {listing(same)} apart, since it ignores case, underscores and the "
            "end of a long name; reword them."
        )
