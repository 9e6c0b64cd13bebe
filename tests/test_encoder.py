"""States against calling transformers directly."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoTokenizer, BertModel, LxmertModel, VisualBertModel

from tests.support.tiny_models import save_bert
from tracker.datasets.formats.image_features import black_image, mean_image
from tracker.errors import TrackerError, UserError
from tracker.methods.layers import layer_names
from tracker.models.pinning import BERT, resolve_model
from workers.imaging.vectors import caption_vectors
from workers.models.batching import within_memory
from workers.models.encoder import Encoder, blank_regions
from workers.models.loading import load_encoder_network, load_tokenizer
from workers.models.packing import PackedLinear, pack_linear_layers

TEXTS = ["The frost caused deep cracks in the garden path.", "Bees make honey."]


def load(name, tmp_path, dtype=torch.float32):
    model, _ = resolve_model(str(name), tmp_path)
    return load_encoder_network(model, dtype), load_tokenizer(model.tokenizer)


def assert_states_equal(encoder, direct, tokenizer, tolerance=1e-5, **inputs):
    """Ours come from one padded batch; the reference reads each sentence alone."""
    sequences = [tokenizer.encode(text) for text in TEXTS]
    ours = torch.stack(encoder.states(sequences))
    for row, ids in enumerate(sequences):
        with torch.no_grad():
            expected = torch.cat(direct(torch.tensor([ids]), output_hidden_states=True, **inputs).hidden_states)
        torch.testing.assert_close(ours[:, row, : len(ids)], expected[:, : len(ids)], atol=tolerance, rtol=1e-6)


def visual_inputs(features):
    ones = torch.ones(1, len(features), dtype=torch.long)
    return {"visual_embeds": features[None], "visual_token_type_ids": ones, "visual_attention_mask": ones}


def test_visualbert_from_bert_without_an_image_is_bert(tmp_path):
    network, tokenizer = load("visualbert-from-bert", tmp_path)
    assert isinstance(network, VisualBertModel)
    encoder = Encoder(network, tokenizer)
    assert (len(encoder.layer_names), encoder.width, encoder.max_length) == (13, 768, 512)
    assert_states_equal(encoder, BertModel.from_pretrained(BERT), AutoTokenizer.from_pretrained(BERT))


def test_visualbert_from_bert_with_each_image_is_visualbert(tmp_path, shared):
    direct, tokenizer = load("visualbert-from-bert", tmp_path)
    network, _ = load("visualbert-from-bert", tmp_path)
    published = shared / "black-image/test_obj36.tsv"
    for features in (black_image(published).features, mean_image(published).features, np.zeros((36, 2048), "f4")):
        features = torch.tensor(features)
        assert_states_equal(Encoder(network, tokenizer, features), direct, tokenizer, **visual_inputs(features))


def test_visualbert_checkpoint_of_the_published_layout(tiny_visualbert, tmp_path):
    network, tokenizer = load(tiny_visualbert, tmp_path)
    direct, berts = VisualBertModel.from_pretrained(tiny_visualbert), AutoTokenizer.from_pretrained(BERT)
    assert_states_equal(Encoder(network, tokenizer), direct, berts)
    for features in (blank_regions(network)[0], torch.rand(36, 2048)):
        assert_states_equal(Encoder(network, tokenizer, features), direct, berts, **visual_inputs(features))


def lxmert_states(direct, ids, features, boxes):
    with torch.no_grad():
        inputs = {"input_ids": torch.tensor([ids]), "token_type_ids": torch.zeros(1, len(ids), dtype=torch.long)}
        output = direct(**inputs, visual_feats=features[None], visual_pos=boxes[None], output_hidden_states=True)
        return torch.cat([direct.embeddings(**inputs), *output.language_hidden_states])


def assert_lxmert_equal(encoder, direct, features, boxes):
    sequences = [encoder.tokenizer.encode(text) for text in TEXTS]
    ours = torch.stack(encoder.states(sequences))
    for row, ids in enumerate(sequences):
        torch.testing.assert_close(
            ours[:, row, : len(ids)], lxmert_states(direct, ids, features, boxes), atol=1e-5, rtol=0
        )


@pytest.mark.parametrize("packed", [False, True])
def test_lxmert_checkpoint_of_the_published_layout(tiny_lxmert, tmp_path, packed, force_onednn):
    force_onednn(True)
    (network, tokenizer), direct = load(tiny_lxmert, tmp_path), LxmertModel.from_pretrained(tiny_lxmert)
    if packed:
        pack_linear_layers(network, "lxmert")
    for regions in (blank_regions(network), (torch.rand(36, 2048), torch.rand(36, 4))):
        encoder = Encoder(network, tokenizer, *regions)
        assert_lxmert_equal(encoder, direct, *regions)
    assert encoder.layer_names[:2] + encoder.layer_names[9:11] == ["embeddings", "language 1", "language 9", "cross 1"]
    assert len(encoder.layer_names) == 15


def test_lxmert_reads_the_image_once(tiny_lxmert, tmp_path):
    (network, tokenizer), calls = load(tiny_lxmert, tmp_path), []
    network.encoder.r_layers[0].register_forward_hook(lambda *_: calls.append(1))
    Encoder(network, tokenizer, *blank_regions(network)).states([[2, 6, 3]] * 4)
    assert calls == [1]


def test_lxmert_without_an_image_gets_no_context_and_uses_no_visual_weight(tiny_lxmert, tmp_path):
    (network, tokenizer), direct = load(tiny_lxmert, tmp_path), LxmertModel.from_pretrained(tiny_lxmert)
    for name, weight in network.named_parameters():
        if any(part in name for part in ("visn", "r_layers", "visual_attention.att")):
            weight.fill_(torch.nan)
    for layer in direct.encoder.x_layers:
        layer.visual_attention.att.register_forward_hook(lambda _, __, output: (torch.zeros_like(output[0]),))
    assert_lxmert_equal(Encoder(network, tokenizer), direct, torch.rand(36, 2048), torch.rand(36, 4))


def test_random_encoder_has_the_same_shape_and_none_of_the_weights(tiny_bert, tmp_path):
    model, _ = resolve_model(str(tiny_bert), tmp_path)
    (tmp_path / "other").mkdir()
    other, _ = resolve_model(str(save_bert(tmp_path / "other", seed=1)), tmp_path)
    drawn, again = (load_encoder_network(each, torch.float32, untrained=True).state_dict() for each in (model, other))
    trained = load_encoder_network(other, torch.float32).state_dict()
    torch.testing.assert_close(drawn, again, atol=0, rtol=0)
    assert {name: value.shape for name, value in drawn.items()} == {
        name: value.shape for name, value in trained.items()
    }
    assert not any(torch.equal(value, trained[name]) for name, value in drawn.items() if value.dim() == 2)


@pytest.mark.parametrize(
    ("name", "layers", "max_length"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", 7, 512),
        ("distilbert/distilbert-base-uncased", 7, 512),
        ("FacebookAI/roberta-base", 13, 512),
        ("FacebookAI/xlm-roberta-base", 13, 512),
        ("distilbert/distilgpt2", 7, 1024),
        ("google-t5/t5-small", 7, 512),
    ],
)
def test_other_families(tmp_path, name, layers, max_length):
    encoder = Encoder(*load(name, tmp_path))
    assert (len(encoder.layer_names), encoder.max_length) == (layers, max_length)
    direct = AutoModel.from_pretrained(name, dtype=torch.float32)
    assert layer_names(resolve_model(name, tmp_path)[1]) == encoder.layer_names
    # GPT-2 and T5 have states in the thousands, where float32 itself is coarser.
    tolerance = 2e-2 if "gpt2" in name or "t5" in name else 5e-5
    direct = direct.get_encoder() if "t5" in name else direct
    assert_states_equal(encoder, direct, AutoTokenizer.from_pretrained(name), tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.1)])
def test_packed_layers_give_the_same_states(tiny_bert, tmp_path, dtype, tolerance, force_onednn):
    force_onednn(True)
    network, tokenizer = load(tiny_bert, tmp_path, dtype)
    pack_linear_layers(network, "bert")
    # oneDNN has no bfloat16 kernels for some processors, and then the layers stay as they are.
    assert dtype == torch.bfloat16 or isinstance(network.encoder.layer[0].output.dense, PackedLinear)
    assert_states_equal(
        Encoder(network, tokenizer), BertModel.from_pretrained(tiny_bert, dtype=dtype), tokenizer, tolerance
    )


def test_precision_is_the_one_asked_for_not_the_checkpoints(tiny_bert, tmp_path):
    shutil.copytree(tiny_bert, tmp_path / "half")
    AutoModel.from_pretrained(tiny_bert).half().save_pretrained(tmp_path / "half")
    assert Encoder(*load(tmp_path / "half", tmp_path)).states([[2, 6, 3]])[-1].dtype == torch.float32


def test_missing_weights_are_refused(tiny_bert, tmp_path):
    folder = shutil.copytree(tiny_bert, tmp_path / "partial")
    weights = load_file(folder / "model.safetensors")
    save_file({name: value for name, value in weights.items() if ".layer.1." not in name}, folder / "model.safetensors")
    with pytest.raises(TrackerError, match=r"lacks 16 of the encoder's weights.*random"):
        load(folder, tmp_path)


def test_missing_vocabulary_is_refused(tiny_bert, tmp_path):
    folder = shutil.copytree(tiny_bert, tmp_path / "mute")
    (folder / "tokenizer.json").unlink()
    with pytest.raises(TrackerError, match="no vocabulary"):
        load(folder, tmp_path)
    (folder / "tokenizer_config.json").unlink()
    with pytest.raises(UserError, match="holds no tokenizer"):
        load(folder, tmp_path)


def test_code_in_a_checkpoint_is_not_run(tiny_bert, tmp_path):
    folder = shutil.copytree(tiny_bert, tmp_path / "custom")
    config = {
        "model_type": "mine",
        "vocab_size": 9,
        "auto_map": {"AutoConfig": "mine.Config", "AutoModel": "mine.Model"},
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(TrackerError, match="custom code"):
        load(folder, tmp_path)
    assert not (tmp_path / "ran").exists()


def test_single_item_that_does_not_fit_in_memory_is_an_error():
    def never_fits(batch):
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        within_memory(never_fits, np.arange(4))


@pytest.mark.parametrize(("start_token", "start"), [(True, "<|endoftext|>"), (False, "")])
def test_a_decoders_caption_vector_is_its_last_state(tmp_path, start_token, start):
    model, _ = resolve_model("distilbert/distilgpt2", tmp_path)
    found = caption_vectors(model, torch.device("cpu"), start_token)(TEXTS, [], print)
    network, tokenizer = AutoModel.from_pretrained(model.name), AutoTokenizer.from_pretrained(model.name)
    expected = [network(**tokenizer(start + text, return_tensors="pt")).last_hidden_state[0, -1] for text in TEXTS]
    torch.testing.assert_close(found, torch.stack(expected), atol=1e-3, rtol=1e-4)
