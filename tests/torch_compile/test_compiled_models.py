"""Whole models under torch.compile, against eager mode. On a GPU they have their full size."""

import copy
import os

import pytest

torch = pytest.importorskip("torch")
from compile_kit import require_as_accurate  # noqa: E402

nn, F = torch.nn, torch.nn.functional
SMALL = {"num_hidden_layers": 2, "hidden_size": 32, "num_attention_heads": 2, "vocab_size": 64}


@pytest.mark.parametrize("family", ["GPT2", "Bert"])
def test_transformers_match_eager(device, family):
    transformers = pytest.importorskip("transformers")
    sizes, dtype, length = (
        ({}, torch.bfloat16, 200) if device == "cuda" else (SMALL, torch.float, 12)
    )
    kind = getattr(transformers, "GPT2LMHeadModel" if family == "GPT2" else "BertModel")
    with torch.device(device):
        model = kind(getattr(transformers, f"{family}Config")(**sizes))
        tokens = torch.randint(64, (2, length))
        mask = (torch.arange(length) < torch.tensor([[length], [length - 5]])).long()
    found = require_as_accurate(model, tokens, dtype, attention_mask=mask)
    assert not found.fallbacks
    assert (
        sum(len(each.dispatches) for each in found.plans) <= 8 * model.config.num_hidden_layers + 4
    )


def test_resnet_18_matches_eager(device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = pytest.importorskip("torchvision").models.resnet18().to(device)
    images = torch.randn((8, 3, 224, 224) if device == "cuda" else (2, 3, 32, 32), device=device)
    model(images)  # The running statistics then differ from their defaults.
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    assert not require_as_accurate(model, images, dtype, pick=lambda scores: scores).fallbacks


def test_convolution_batch_norm_and_pooling_match_eager(device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    layers = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    model, images = nn.Sequential(*layers).to(device), torch.randn(2, 3, 13, 13, device=device)
    model(images)
    assert not require_as_accurate(model, images, torch.float32, pick=lambda x: x).fallbacks


class Transformer(nn.Module):
    def __init__(self, words=16, width=16):
        super().__init__()
        self.embedding, self.head = nn.Embedding(words, width), nn.Linear(width, words)
        self.mix, self.norm = nn.Linear(width, 3 * width), nn.LayerNorm(width)

    def forward(self, tokens):
        x = self.embedding(tokens[:, :-1])
        q, k, v = self.mix(self.norm(x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        seen = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        scores = self.head(F.gelu(x + F.dropout(seen, 0.1)))
        return F.cross_entropy(scores.flatten(0, 1), tokens[:, 1:].flatten())


def test_a_transformer_trains_along_eagers_loss_curve(device, backend):
    model = Transformer().to(device)
    tokens = (torch.arange(9) + torch.randint(16, (4, 1))).remainder(16).to(device)

    def curve(model):
        optimiser, losses = torch.optim.SGD(model.parameters(), 0.5), []
        torch.manual_seed(1)
        for _ in range(20):
            optimiser.zero_grad()
            losses.append(loss := model(tokens))
            loss.backward()
            optimiser.step()
        return torch.stack(losses).detach()

    eager, compiled = curve(copy.deepcopy(model)), torch.compile(model, backend="lanewise")
    torch.testing.assert_close(curve(compiled), eager, rtol=1e-4, atol=0)
    assert eager[-1] < eager[0] / 2
    loss = compiled(tokens)
    with backend.report() as backward:
        loss.backward()
    assert backward.plans and not any("mm" in each.name for each in backward.fallbacks)


@pytest.mark.skipif(not os.environ.get("LANEWISE_TEST_PRETRAINED"), reason="it downloads a model")
def test_distilgpt2_continues_a_text_as_in_eager_mode():
    transformers, name = pytest.importorskip("transformers"), "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    text = "The quick brown fox jumps over the lazy dog, and then"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    assert not require_as_accurate(model, tokens, torch.float32).fallbacks
    expected = model.generate(tokens, max_new_tokens=8, do_sample=False)
    model.forward = torch.compile(model.forward, backend="lanewise", dynamic=True)
    assert torch.equal(model.generate(tokens, max_new_tokens=8, do_sample=False), expected)
