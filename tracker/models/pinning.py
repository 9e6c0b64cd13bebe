"""Pinning a model's name to exact weights at submit, without loading it."""

import hashlib
import json
import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tracker.errors import TrackerError, UserError, suggest
from tracker.files import replacing
from tracker.models.hub import hub_commit, trouble_of

BERT = "google-bert/bert-base-uncased"
PRESETS = {
    "bert": BERT,
    "visualbert": "uclanlp/visualbert-vqa-coco-pre",
    "visualbert-from-bert": BERT,
    "lxmert": "unc-nlp/lxmert-base-uncased",
    "roberta-base": "FacebookAI/roberta-base",
    "roberta-large": "FacebookAI/roberta-large",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
}
SENTENCE_PRESETS = {
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "minilm": PRESETS["minilm"],
    "multilingual-minilm": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "sbert-ja": "sonoisa/sentence-bert-base-ja-mean-tokens-v2",
}
EVERY_PRESET = PRESETS | SENTENCE_PRESETS
# For each vision-and-language family, the configuration field that holds the width of a region's features.
FEATURE_WIDTH_FIELDS = {"visual_bert": "visual_embedding_dim", "lxmert": "visual_feat_dim"}
TOKENIZER_FILES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
)
ADAPTER_PREFIX = "adapter_"
_WEIGHT_SUFFIXES = (".safetensors", ".bin")
READ_SUFFIXES = (*_WEIGHT_SUFFIXES, ".json", ".txt", ".model", ".codes", ".spm")
_REPOSITORY = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_HEADS_BY_ENDING = {
    "ForMultipleChoice": "cls",
    "ForMaskedLM": "blank",
    "ForPreTraining": "blank",
    "WithLMHeadModel": "blank",
    "ForCausalLM": "causal",
    "LMHeadModel": "causal",
}

log = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    """A hub repository and a commit, or an absolute folder and the hash of its files."""

    source: str
    revision: str

    @property
    def is_folder(self) -> bool:
        return Path(self.source).is_absolute()

    @property
    def identity(self) -> str:
        return self.revision if self.is_folder else f"{self.source.rpartition('/')[2]}@{self.revision}"


@dataclass(frozen=True)
class Model:
    name: str
    weights: Checkpoint
    tokenizer: Checkpoint
    # A transformers `model_type`. VisualBERT's with a BERT checkpoint means: fill it with those weights.
    architecture: str

    @property
    def identity(self) -> list[str]:
        return [self.architecture, self.weights.identity, self.tokenizer.identity]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Model":
        weights, tokenizer = Checkpoint(*stored["weights"]), Checkpoint(*stored["tokenizer"])
        return cls(stored["name"], weights, tokenizer, stored["architecture"])


def resolve_model(name: str, cache_folder: Path) -> tuple[Model, dict[str, Any]]:
    """Pin a preset, a folder or a hub id, in that order. The model's configuration comes with it."""
    path = Path(name).expanduser()
    if name.lower() in EVERY_PRESET:
        name = name.lower()
        if path.is_dir():
            log.info("'%s' means the preset. For the folder of that name, write ./%s", name, path)
        weights, folder = _on_hub(EVERY_PRESET[name], name)
    elif name and path.is_dir():
        folder = path.resolve()
        name = str(folder)
        _check_folder(folder)
        weights = Checkpoint(name, folder_revision(folder, cache_folder))
    elif _REPOSITORY.fullmatch(name) and not path.exists():
        weights, folder = _on_hub(name, name)
    else:
        raise UserError(f"The model '{name}' is not a folder. Give a preset, a hub id or a folder with a config.json.")

    config = _config(folder)
    architecture = "visual_bert" if name == "visualbert-from-bert" else str(config["model_type"])
    tokenizer = weights
    if config["model_type"] in FEATURE_WIDTH_FIELDS and not (weights.is_folder and _has_tokenizer(folder)):
        tokenizer, _ = _on_hub(BERT, "bert", f"{name} reads text with BERT's tokenizer. ")
    elif weights.is_folder and not _has_tokenizer(folder):
        raise UserError(f"{folder} holds no tokenizer. Add one with tokenizer.save_pretrained(folder).")
    return Model(name, weights, tokenizer, architecture), config


def own_head(config: dict[str, Any]) -> str | None:
    """The head that a checkpoint holds. One that does not say is tried as a masked model."""
    # ELECTRA's pre-training head tells replaced tokens from original ones, and scores no words.
    if config.get("is_encoder_decoder") or config.get("architectures") == ["ElectraForPreTraining"]:
        return None
    classes = config.get("architectures") or ["ForMaskedLM"]
    return next((head for name in classes for ending, head in _HEADS_BY_ENDING.items() if name.endswith(ending)), None)


def is_encoder(config: dict[str, Any]) -> bool:
    """Whether the configuration shows a model that reads in both directions. Any other may be a decoder."""
    if config.get("is_encoder_decoder"):
        return True
    has_encoder_head = bool(config.get("architectures")) and own_head(config) in ("cls", "blank")
    return not config.get("is_decoder") and (has_encoder_head or "type_vocab_size" in config)


def is_person(label: str) -> bool:
    """Of an entity tagger's labels."""
    return label.upper().rpartition("-")[2] in ("PER", "PERSON")


def folder_files(folder: Path) -> list[Path]:
    """sentence-transformers keeps its pooling and any further layers in numbered folders, such as 1_Pooling."""
    modules = folder.glob("[0-9]*_*/*") if (folder / "modules.json").is_file() else ()
    return sorted(path for path in (*folder.iterdir(), *modules) if path.suffix in READ_SUFFIXES and path.is_file())


def folder_revision(folder: Path, cache_folder: Path) -> str:
    """A hash of the files that transformers reads. It is worked out again only after one of them is touched."""
    files = folder_files(folder)
    stamps = [(str(path), (stat := path.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path in files]
    # States and results that were stored with the adapter ignored have the hash of the bare files.
    salt = b"adapted" if (folder / "adapter_config.json").is_file() else b""
    memo = cache_folder / "hashes" / hashlib.sha256(salt + repr(stamps).encode()).hexdigest()
    with suppress(OSError):
        return memo.read_text()
    whole = hashlib.sha256(salt)
    for path in files:
        with path.open("rb") as file:
            whole.update(ascii(str(path.relative_to(folder))).encode() + hashlib.file_digest(file, "sha256").digest())
    with suppress(OSError), replacing(memo) as draft:
        draft.write_text(whole.hexdigest())
    return whole.hexdigest()


def _on_hub(repository: str, name: str, why: str = "") -> tuple[Checkpoint, Path]:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, "config.json")
    folder = Path(cached).parent if isinstance(cached, str) else None
    try:
        commit = None
        try:
            commit = hub_commit(repository)
        except Exception as error:
            # A download waits for a busy hub, which a cached revision makes needless.
            if folder or not trouble_of(error).may_pass:
                raise
            log.info("The Hugging Face hub is busy (%s). Waiting for it.", trouble_of(error).cause)
        if folder is None or folder.name != commit:
            folder = Path(hf_hub_download(repository, "config.json")).parent
    # The hub's client raises its own errors and those of whichever HTTP library it is built on.
    except Exception as error:
        cause, may_pass, advice = trouble_of(error)
        if folder is None:
            is_bare = not (name in EVERY_PRESET or "/" in name or may_pass)
            hint = f" Is it a preset? {suggest(name, EVERY_PRESET)}" if is_bare else ""
            raise (TrackerError if may_pass else UserError)(
                f"{why}Cannot get the model {repository} from the Hugging Face hub ({cause}).{hint}{advice} "
                "To use a copy that you downloaded elsewhere, give its folder: --model PATH"
            ) from None
        log.info("Using the cached revision of %s, since the hub cannot be asked (%s).", repository, cause)
    return Checkpoint(repository, folder.name), folder


def _check_folder(folder: Path) -> None:
    adapter = {path.name for path in folder_files(folder) if path.name.startswith(ADAPTER_PREFIX)}
    has_weights = any(path.suffix in _WEIGHT_SUFFIXES and path.name not in adapter for path in folder.iterdir())
    if adapter and not (has_weights and (folder / "config.json").is_file()):
        raise UserError(f"{folder} holds an adapter without its base model. Save the base model into the same folder.")
    if not (folder / "config.json").is_file():
        raise UserError(f"{folder} has no config.json. Give a folder written by save_pretrained.")
    if not has_weights:
        raise UserError(f"{folder} holds no weights (.safetensors or .bin). Give a folder written by save_pretrained.")
    if adapter:
        if not ("adapter_config.json" in adapter and adapter & {"adapter_model.safetensors", "adapter_model.bin"}):
            raise UserError(
                f"{folder} holds {min(adapter)}, but an adapter needs both adapter_config.json and "
                "adapter_model.safetensors. Save it again, or remove that file to use the base model."
            )
        log.info("%s holds an adapter, which is applied to its base weights.", folder)


def _has_tokenizer(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (*TOKENIZER_FILES, "tokenizer_config.json"))


def _config(folder: Path) -> dict[str, Any]:
    path = folder / "config.json"
    try:
        config = json.loads(path.read_text("utf-8"))
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(config, dict) or "model_type" not in config:
        raise UserError(f"{path} has no model_type. Save the model again with a current transformers.")
    return config
