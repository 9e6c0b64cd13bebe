"""A folder with base weights and an adapter, against peft's own unmerged model."""

import json

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.support.winograd import head_of, save_model
from tracker.errors import TrackerError, UserError
from tracker.models.pinning import resolve_model
from workers.imaging.vectors import caption_vectors
from workers.models.loading import load_encoder_network, save_pretrained

IDS = torch.tensor([[2, 8, 9, 16, 10, 3]])
LORA = {"target_modules": ["query", "value"], "init_lora_weights": False}


def save_adapted(folder, architecture, config, base_architecture=None):
    save_model(folder, base_architecture or architecture)
    adapted = peft.get_peft_model(getattr(transformers, architecture).from_pretrained(folder), config).eval()
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    adapted.save_pretrained(folder)
    return adapted


def frozen(folder, dtype=torch.float32):
    return load_encoder_network(resolve_model(str(folder), folder / "cache")[0], dtype)


@pytest.mark.parametrize(
    ("architecture", "config"),
    [
        ("BertModel", peft.LoraConfig(**LORA)),
        ("BertForMaskedLM", peft.LoraConfig(**LORA, use_dora=True)),
        (
            "BertForMaskedLM",
            peft.LoraConfig(target_modules=r"bert\.encoder\.layer\.1\..*dense", init_lora_weights=False),
        ),
        ("BertForSequenceClassification", peft.LoraConfig(task_type="SEQ_CLS", target_modules="all-linear")),
        ("BertForMaskedLM", peft.LoraConfig(**LORA, modules_to_save=["LayerNorm"])),
        ("GPT2LMHeadModel", peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True)),
        ("BertModel", peft.IA3Config()),
    ],
)
def test_states_are_the_adapted_models(tmp_path, architecture, config):
    adapted = save_adapted(tmp_path, architecture, config)
    expected = adapted(IDS, output_hidden_states=True).hidden_states[-1]
    with adapted.disable_adapter():
        assert (adapted(IDS, output_hidden_states=True).hidden_states[-1] - expected).abs().max() > 0.05
    network = frozen(tmp_path)
    torch.testing.assert_close(network(IDS).last_hidden_state, expected, atol=1e-4, rtol=1e-4)
    assert not any("peft" in type(module).__module__ for module in network.modules())
    assert frozen(tmp_path, torch.bfloat16).dtype == torch.bfloat16


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("targets", [["dense"], ["word_embeddings"], ["predictions.decoder", "query"]])
def test_language_head_is_adapted_and_saves_as_a_stock_model(tmp_path, targets):
    config = peft.LoraConfig(target_modules=targets, init_lora_weights=False)
    expected = save_adapted(tmp_path / "a", "BertForMaskedLM", config)(IDS).logits
    head = head_of(tmp_path / "a", "blank")
    assert all(parameter.requires_grad for parameter in head.network.parameters())
    save_pretrained(head.network, head.tokenizer, tmp_path / "b")
    for network in (head.network, transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "b")):
        torch.testing.assert_close(network(IDS).logits, expected, atol=1e-3, rtol=1e-3)


def test_head_that_only_the_adapter_holds_is_used(tmp_path):
    config = peft.LoraConfig(**LORA, modules_to_save=["classifier"])
    expected = save_adapted(tmp_path, "BertForMultipleChoice", config, "BertModel")(IDS[None]).logits
    torch.testing.assert_close(head_of(tmp_path, "cls").network(IDS[None]).logits, expected, atol=1e-4, rtol=1e-4)


def test_adapter_of_a_bare_model_applies_under_a_head_and_in_sentence_vectors(tmp_path):
    expected = save_adapted(tmp_path, "BertModel", peft.LoraConfig(**LORA))(IDS).last_hidden_state
    head = head_of(tmp_path, "cls", head_seed=0)
    torch.testing.assert_close(head.network.bert(IDS).last_hidden_state, expected, atol=1e-4, rtol=1e-4)
    vectors = caption_vectors(resolve_model(str(tmp_path), tmp_path / "cache")[0], torch.device("cpu"), None)
    found = vectors([head.tokenizer.decode(IDS[0, 1:-1])], [], print)
    torch.testing.assert_close(found, expected.mean(1), atol=1e-4, rtol=1e-4)


def test_what_cannot_be_applied_is_refused(tmp_path):
    save_adapted(
        tmp_path / "prompt", "GPT2LMHeadModel", peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    )
    with pytest.raises(TrackerError, match="PROMPT_TUNING adds to the input"):
        frozen(tmp_path / "prompt")

    folder = tmp_path / "lora"
    save_adapted(folder, "BertModel", peft.LoraConfig(**LORA))
    base, config = load_file(folder / "model.safetensors"), json.loads((folder / "adapter_config.json").read_text())
    save_file({key: each for key, each in base.items() if "1.output" not in key}, folder / "model.safetensors")
    with pytest.raises(TrackerError, match="lacks 4 of the encoder's weights"):
        frozen(folder)
    (folder / "adapter_config.json").write_text(json.dumps(config | {"target_modules": ["query"]}))
    with pytest.raises(TrackerError, match="differ in 4 places"):
        frozen(folder)
    for name, cause in (("adapter_config.json", "needs both"), ("model.safetensors", "without its base model")):
        (folder / name).unlink()
        with pytest.raises(UserError, match=cause):
            frozen(folder)
