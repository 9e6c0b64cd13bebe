"""Loading the pinned weights and tokenizer, and refusing anything that would be made up in their place."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase
from transformers.models.auto import modeling_auto as families
from transformers.utils.hub import cached_file

from tracker.errors import TrackerError, first_line
from tracker.models.hub import HubBusy, Trouble, hub_commit, refusing_gaps, trouble_of
from tracker.models.pinning import READ_SUFFIXES, Checkpoint, Model
from workers.models.adapters import merge_adapter, without_adapter

# No hidden state depends on these, so a checkpoint may lack them.
_UNUSED_PARTS = {"pooler", "decoder"}
_DETECTOR_WIDTH = 2048
_DEFAULT_LENGTH = 512
# Tokenizers with no limit of their own report an enormous one.
_IMPLAUSIBLE_LENGTH = 1_000_000
# Else a model on a GPU fetches compiled code from the hub, which no revision pins, and fails where there is no hub.
OWN_KERNELS = {"use_kernels": False}
# Offline, a file that was never asked for counts as missing, as it does to transformers.
_NONE_IF_MISSING = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}


def load_config(checkpoint: Checkpoint) -> Any:
    return load_pinned(AutoConfig.from_pretrained, checkpoint)


def load_tokenizer(checkpoint: Checkpoint) -> PreTrainedTokenizerBase:
    options = tokenizer_options(checkpoint)
    tokenizer: PreTrainedTokenizerBase = load_pinned(AutoTokenizer.from_pretrained, checkpoint, **options)
    # Given no vocabulary file, transformers builds a tokenizer that turns every word into the unknown token.
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)) + 1:
        raise TrackerError(f"The tokenizer of {checkpoint.source} has no vocabulary. Download or save it again.")
    return tokenizer


def tokenizer_options(checkpoint: Checkpoint) -> dict[str, Any]:
    # A "[SEP]" in a user's sentence is text.
    options: dict[str, Any] = {"split_special_tokens": True}
    path = load_pinned(cached_file, checkpoint, filename="tokenizer_config.json", **_NONE_IF_MISSING)
    with suppress(ValueError, AttributeError):
        saved = json.loads(Path(path).read_bytes()) if path else {}
        # One that names no dictionary was made when that meant ipadic. transformers would now take unidic-lite.
        if saved.get("word_tokenizer_type") == "mecab":
            options["mecab_kwargs"] = {"mecab_dic": "ipadic", **(saved.get("mecab_kwargs") or {})}
    return options


def save_pretrained(network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    """A folder that `from_pretrained` opens, whose tokenizer reads special tokens as the original does."""
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"split_special_tokens": False}, indent=2))


def load_encoder_network(model: Model, dtype: torch.dtype, untrained: bool = False) -> PreTrainedModel:
    """The frozen part of the model that reads text. `untrained` gives its shape, with weights drawn from seed 0."""
    network = (_drawn if untrained else _pretrained)(model.weights, dtype)
    if model.architecture == "visual_bert" and network.config.model_type == "bert":
        network = _visualbert_from(network).to(dtype)
    if network.config.is_encoder_decoder:
        network = network.get_encoder()
    frozen: PreTrainedModel = network.eval().requires_grad_(False)
    return frozen


def load_with_head(
    weights: Checkpoint, auto_class: Any, head_seed: int | None = None, **options: Any
) -> PreTrainedModel:
    """In float32. Only with a `head_seed` may the checkpoint lack the head, which is then drawn for training."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(head_seed or 0)
        network, info = _load_network(auto_class, weights, dtype=torch.float32, **options)
    body, pooler = f"{network.base_model_prefix}.", f"{network.base_model_prefix}.pooler."
    drawn = {*info["missing_keys"], *(key for key, *_ in info["mismatched_keys"])}
    of_body = {key for key in drawn if key.startswith(body) and not key.startswith(pooler)}
    _refuse_missing(weights, of_body)
    if info["missing_keys"] and head_seed is None:
        raise TrackerError(
            f"{weights.source} has no trained head for {type(network).__name__}: it lacks "
            f"{min(info['missing_keys'])}. A random head is never used. Give a model that has one."
        )
    loaded: PreTrainedModel = network.eval()
    return loaded


def check_weights(weights: Checkpoint) -> None:
    """For a model that another library loads, which would fill any gaps at random."""
    _pretrained(weights, torch.float32)


def is_decoder(config: Any) -> bool:
    """Whether each token sees only those to its left, whatever head the checkpoint has."""
    family = config.model_type
    # XLNet's language head is listed as causal, but its body reads in both directions.
    reads_both_ways = family == "xlnet" or any(
        family in known
        for known in (families.MODEL_FOR_MASKED_LM_MAPPING_NAMES, families.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES)
    )
    return family in families.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not reads_both_ways


def has_segments(network: PreTrainedModel) -> bool:
    return getattr(network.config, "type_vocab_size", 0) > 1


def max_length(network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> int:
    limits = [tokenizer.model_max_length]
    if (positions := getattr(network.config, "max_position_embeddings", None) or 0) > 0:
        # RoBERTa and its kin number positions from after their padding index.
        table = getattr(getattr(network.base_model, "embeddings", None), "position_embeddings", None)
        skipped = getattr(table, "padding_idx", None)
        limits.append(positions if skipped is None else positions - skipped - 1)
    return min((limit for limit in limits if limit < _IMPLAUSIBLE_LENGTH), default=_DEFAULT_LENGTH)


def has_file(checkpoint: Checkpoint, name: str) -> bool:
    return load_pinned(cached_file, checkpoint, filename=name, **_NONE_IF_MISSING) is not None


def adapter_folder(checkpoint: Checkpoint) -> Path | None:
    """Where the checkpoint's files are, if an adapter is among them."""
    if not has_file(checkpoint, "adapter_config.json"):
        return None
    return Path(checkpoint.source if checkpoint.is_folder else load_pinned(_whole_repository, checkpoint))


def _whole_repository(source: str, trust_remote_code: bool, **options: Any) -> Any:
    return snapshot_download(source, allow_patterns=[f"*{suffix}" for suffix in READ_SUFFIXES], **options)


def _load_network(auto_class: Any, weights: Checkpoint, dtype: torch.dtype, **options: Any) -> Any:
    load = partial(load_pinned, auto_class.from_pretrained, output_loading_info=True, **OWN_KERNELS, **options)
    if (folder := adapter_folder(weights)) is None:
        return load(weights, dtype=dtype)
    # In float32, since a lower precision would round away much of a small change.
    with without_adapter(folder) as base:
        network, info = load(base, dtype=torch.float32)
    info["missing_keys"] = set(info["missing_keys"]) - merge_adapter(network, folder)
    return network.to(dtype), info


def _pretrained(weights: Checkpoint, dtype: torch.dtype) -> Any:
    network, info = _load_network(AutoModel, weights, dtype=dtype)
    _refuse_missing(weights, {key for key in info["missing_keys"] if key.split(".")[0] not in _UNUSED_PARTS})
    return network


def _refuse_missing(weights: Checkpoint, missing: set[str]) -> None:
    if missing:
        raise TrackerError(
            f"{weights.source} lacks {len(missing)} of the encoder's weights, such as {min(missing)}. "
            "They would be random, so it is not used. Check that its config.json belongs to its weights."
        )


def _drawn(weights: Checkpoint, dtype: torch.dtype) -> Any:
    """In float32 first, so that every precision rounds the same weights."""
    config = load_config(weights)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False).to(dtype)


def _visualbert_from(bert: PreTrainedModel) -> Any:
    """VisualBERT as it stood before its image training: BERT's weights, and a visual projection drawn with seed 0."""
    from transformers import VisualBertConfig, VisualBertModel

    shared = (
        *("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "hidden_act"),
        *("max_position_embeddings", "type_vocab_size", "layer_norm_eps", "pad_token_id"),
    )
    shape = {name: getattr(bert.config, name) for name in shared}
    config = VisualBertConfig(visual_embedding_dim=_DETECTOR_WIDTH, **shape)
    weights = {name: weight for name, weight in bert.state_dict().items() if not name.startswith("pooler.")}
    projection = torch.randn(config.hidden_size, _DETECTOR_WIDTH, generator=torch.Generator().manual_seed(0))
    weights |= {
        "embeddings.visual_projection.weight": projection * config.initializer_range,
        "embeddings.visual_projection.bias": torch.zeros(config.hidden_size),
        "embeddings.visual_token_type_embeddings.weight": weights["embeddings.token_type_embeddings.weight"],
        "embeddings.visual_position_embeddings.weight": weights["embeddings.position_embeddings.weight"],
    }
    network = VisualBertModel(config, add_pooling_layer=False)
    network.load_state_dict(weights)
    return network


def load_pinned(from_pretrained: Callable[..., Any], checkpoint: Checkpoint, /, **options: Any) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    load = partial(from_pretrained, checkpoint.source, trust_remote_code=False, **options)
    try:
        return (
            load()
            if checkpoint.is_folder
            else _from_hub(partial(load, revision=checkpoint.revision), checkpoint.source)
        )
    # Anything from a missing file to a damaged pickle; the cause is the user's to mend, not a fault of ours.
    except Exception as error:
        raise TrackerError(
            f"Cannot load {checkpoint.source}: {first_line(error).rstrip('.')}. "
            "To use a whole copy that you have on disk, give its folder: --model PATH"
        ) from error


def _from_hub(load: Callable[..., Any], repository: str) -> Any:
    """A busy hub is waited for by its client. One that refuses, or is out of reach, leaves the cache."""
    trouble = _hub_trouble(repository)
    if trouble is None or trouble.may_pass:
        try:
            with refusing_gaps():
                return load()
        except HubBusy:
            raise
        except Exception as error:
            if not (trouble := trouble_of(error)).advice:
                raise
    try:
        return load(local_files_only=True)
    except Exception as error:
        raise TrackerError(
            f"it is not all cached, and the Hugging Face hub cannot be asked ({trouble.cause}).{trouble.advice}"
        ) from error


@cache
def _hub_trouble(repository: str) -> Trouble | None:
    """Without a hub, its client would retry for half a minute before it looked in the cache."""
    try:
        hub_commit(repository)
    except Exception as error:
        return trouble_of(error)
    return None
