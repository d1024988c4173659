import copy

import pytest
import timm
import torch
from PIL import Image
from torch import nn
from toys import COLOURS, ChannelMeans, small_vit, tinted

import gpatch
from gpatch.models.attention import WrittenOutAttention
from gpatch.models.bf16 import Bf16
from gpatch.models.classes import Classes
from gpatch.models.devices import bf16_is_faster
from gpatch.models.pieces import Pieces
from gpatch.models.pretrained import build_pretrained
from gpatch.models.vit import SparseViT, Tokens
from gpatch.patches.deployers import at

IMAGENET = Classes.of_model(1000, None)
needs_bf16 = pytest.mark.skipif(not bf16_is_faster(torch.device("cpu")), reason="this CPU has no bf16")


@pytest.mark.parametrize("word", ["toaster", " Toaster", "859", 859, "n04442312"])
def test_a_class_by_name_index_or_synset(word):
    assert IMAGENET.index(word) == 859


@pytest.mark.parametrize("word", ["crane", "maillot", "cardigan"])
def test_a_name_of_two_classes_is_refused(word):
    with pytest.raises(gpatch.InputError, match="more than one"):
        IMAGENET.index(word)


def test_a_background_class_shifts_the_rest():
    assert Classes.of_model(1001, None).counterpart(859, "toaster") == 860
    assert IMAGENET.counterpart(517, "crane") == 517


def test_a_users_thousand_classes_are_not_taken_for_imagenets():
    assert not Classes.of_model(1000, [f"plant {n}" for n in range(1000)]).matches("n04442312")


def test_the_callers_model_is_left_as_it_was(photos):
    model = nn.Sequential(nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(3 * 32 * 32, 3)).double().train()
    model.input_size = 32
    before = copy.deepcopy(model.state_dict())
    gpatch.train(model, photos, target=1, size=8, budget=16)
    assert all(part.training for part in model.modules())
    assert all(p.requires_grad and p.grad is None and p.dtype == torch.float64 for p in model.parameters())
    assert all(torch.equal(before[name], value) for name, value in model.state_dict().items())


def test_a_timm_module_brings_its_normalisation():
    model, pixels = small_vit(), torch.rand(4, 3, 64, 64)
    victim = gpatch.load_model(model, "cpu")
    assert victim.size == (64, 64)
    assert torch.allclose(victim(pixels), model(2 * pixels - 1), atol=0.02)


def test_a_local_timm_folder(tmp_path):
    shape = {"img_size": 64, "patch_size": 8, "embed_dim": 32, "depth": 3, "num_heads": 2}
    model = small_vit(num_classes=3)
    timm.models._hub.save_for_hf(model, tmp_path, {"label_names": COLOURS}, shape, safe_serialization=True)
    victim = gpatch.load_model(tmp_path, "cpu")
    assert (victim.size, victim.classes.index("blue")) == ((64, 64), 2)
    assert victim.weights == gpatch.load_model(model).weights


def test_a_local_transformers_folder(vit_folder):
    victim = gpatch.load_model(vit_folder, "cpu")
    pixels = torch.stack([victim.prepare(tinted(colour, 0)) for colour in COLOURS])
    assert (pixels.shape[2:], pixels.dtype) == ((48, 48), torch.uint8)
    assert [victim.classes[i] for i in victim(pixels / 255).argmax(1)] == COLOURS


def test_a_backbone_without_a_head_is_refused(tmp_path, vit_folder):
    from transformers import ViTModel

    ViTModel.from_pretrained(vit_folder).save_pretrained(tmp_path)
    with pytest.raises(gpatch.InputError, match="not a trained classifier"):
        gpatch.load_model(tmp_path)
    with pytest.raises(gpatch.InputError, match="no classifier head"):
        gpatch.load_model(small_vit(num_classes=0))


def test_a_wide_input_keeps_its_axes():
    victim = gpatch.load_model(ChannelMeans(), input_size=(160, 320))
    assert victim.prepare(Image.new("RGB", (50, 50))).shape == (3, 160, 320)


@needs_bf16
def test_bf16_gives_the_fp32_gradient():
    model, pixels = small_vit().requires_grad_(False), torch.rand(2, 3, 64, 64, requires_grad=True)
    exact, fast = (torch.autograd.grad(net(pixels)[:, 0].sum(), pixels)[0] for net in (model, Bf16(model)))
    assert 0 < (fast - exact).norm() < 0.05 * exact.norm()


@needs_bf16
def test_close_calls_are_settled_in_fp32():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, 2, bias=False))
    model[1].weight.data = 1 + 1e-3 * torch.randn(2, 48)
    pixels = torch.rand(200, 3, 4, 4)
    assert not torch.equal(Bf16(model)(pixels).argmax(1), model(pixels).argmax(1))
    assert torch.equal(gpatch.load_model(model, "cpu", input_size=4)(pixels).argmax(1), model(pixels).argmax(1))


@pytest.mark.parametrize(
    "changes", [{}, {"qk_norm": True, "init_values": 0.5, "reg_tokens": 2, "no_embed_class": True}]
)
def test_the_shortcut_with_every_token_live_is_the_model(changes):
    model = small_vit(**changes).requires_grad_(False)
    sparse, (clean, attacked) = SparseViT.of(model, lambda x: x), torch.rand(2, 3, 3, 64, 64)
    tokens = Tokens(torch.rand(3, 64).argsort(), sparse.background(clean), torch.arange(3))
    assert torch.allclose(sparse(attacked, tokens), model(attacked), atol=1e-5)


def test_the_shortcut_is_exact_where_the_background_cannot_see_the_patch():
    model = small_vit(depth=1).requires_grad_(False)
    sparse, clean = SparseViT.of(model, lambda x: x), torch.rand(3, 3, 64, 64)
    attacked = at(5, 9)(torch.ones(4, 12, 12), clean.flip(0), None)
    changes = sparse.changes(clean.flip(0), attacked)
    assert changes[0].nonzero().flatten().tolist() == [8, 9, 10, 16, 17, 18]
    tokens = Tokens(changes.topk(6).indices, sparse.background(clean), torch.tensor([2, 1, 0]))
    assert torch.allclose(sparse(attacked, tokens), model(attacked), atol=1e-5)


def test_probes_carry_a_change_that_all_tokens_share():
    model = small_vit(depth=2).requires_grad_(False)
    model.pos_embed.zero_()  # with a plain grey photo, every untouched token is now the same
    for block in model.blocks:
        block.attn.proj.weight *= 100  # so that the patch moves them, and they move the answer
    sparse, clean = SparseViT.of(model, lambda x: x), torch.full((1, 3, 64, 64), 0.5)
    attacked = at(8, 8)(torch.cat([torch.rand(3, 32, 32), torch.ones(1, 32, 32)]), clean, None)
    live = sparse.choose(sparse.changes(clean, attacked), 16, 2, torch.Generator().manual_seed(0))
    probed = Tokens(live, sparse.background(clean), torch.tensor([0]), probes=2)
    assert torch.allclose(sparse(attacked, probed), model(attacked), atol=1e-5)
    assert not torch.allclose(sparse(attacked, probed._replace(probes=0)), model(attacked), atol=1e-3)


@pytest.mark.parametrize("mask", [None, torch.randn(1, 2, 9, 9).bfloat16(), torch.eye(9, dtype=torch.bool)])
@pytest.mark.parametrize("options", [{}, {"scale": 0.1}])
def test_written_out_attention_is_the_fused_kernels(mask, options):
    inputs = torch.randn(3, 4, 2, 9, 16, generator=torch.Generator().manual_seed(0)).bfloat16()
    inputs[:2] += 4  # an offset that queries and keys share makes large scores
    inputs[0] /= 3
    expected = nn.functional.scaled_dot_product_attention(*inputs, attn_mask=mask, **options)
    with WrittenOutAttention():
        found = nn.functional.scaled_dot_product_attention(*inputs, attn_mask=mask, **options)
    assert (found - expected).norm() < 0.008 * expected.norm()
    assert torch.equal(found, expected) == (mask is not None and mask.dtype == torch.bool)  # only that one is passed on


def test_the_shortcut_falls_away_where_it_does_not_fit():
    altered = small_vit()
    altered.blocks[0].register_forward_hook(lambda module, inputs, output: -output)
    assert gpatch.load_model(small_vit()).sparse
    assert not gpatch.load_model(small_vit(global_pool="avg")).sparse
    assert not gpatch.load_model(altered).sparse


def test_running_out_of_memory_halves_the_pieces():
    def work(piece):
        if piece.stop - piece.start > 2:
            raise torch.OutOfMemoryError
        return list(range(7))[piece]

    assert [n for part in Pieces(torch.device("cpu")).map(work, 7) for n in part] == list(range(7))


@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "swin_tiny_patch4_window7_224"])  # Swin computes buffers
def test_a_pretrained_network_is_the_same_without_its_random_start(name):
    original, chance = timm.create_model(name), torch.get_rng_state()

    def build():
        module = timm.create_model(name)
        module.load_state_dict(original.state_dict())
        return module

    built = build_pretrained(build)
    assert torch.equal(torch.get_rng_state(), chance)
    ours, theirs = ([*module.parameters(), *module.buffers()] for module in (built, original))
    assert all(torch.equal(a, b) for a, b in zip(ours, theirs, strict=True))


def test_weights_that_no_file_holds_are_still_drawn():
    assert build_pretrained(lambda: nn.Linear(3, 2)).weight.isfinite().all()
