"""Each of LO-Det's blocks against a naive version of its equations."""

from pathlib import Path

import pytest
import timm
import torch
from helpers import noise, norm, scrambled
from safetensors.torch import save_file
from torch.nn import functional as f
from torch.testing import assert_close
from torchvision.ops import deform_conv2d

from yolo_obb.checkpoints.native import read_tensors
from yolo_obb.nn.blocks.backbone import Backbone
from yolo_obb.nn.blocks.channel_split import CSA, CSADRF, ConditionalConv
from yolo_obb.nn.blocks.deformable import DeformableDown, deformable_convolution


def pointwise(x, block):
    return f.leaky_relu(norm(f.conv2d(x, block[0].weight), block[1]), 0.1)


def separable(x, block):
    return pointwise(norm(f.conv2d(x, block[0].weight, padding=1, groups=x.shape[1]), block[1]), block[2])


def conditional(x, block, dilation):
    """An image at a time, with its own mixed kernel."""
    router, results = block.gate.layers[0], []
    for image in x:
        weights = torch.sigmoid(router.weight @ image.mean((1, 2)) + router.bias)
        kernel, bias = (
            sum(w * part for w, part in zip(weights, parts, strict=True)) for parts in (block.kernels, block.biases)
        )
        results.append(f.conv2d(image, kernel, bias, padding=dilation, dilation=dilation, groups=len(image)))
    return torch.stack(results)


def test_csa():
    block, x = scrambled(CSA(16, 4)), noise(2, 16, 5, 7)
    assert_close(block(x), f.channel_shuffle(torch.cat([x[:, :8], separable(x[:, 8:], block.convolve)], 1), 4))


@pytest.mark.parametrize("experts", [1, 3])
def test_csa_drf(experts):
    block, x = scrambled(CSADRF(16, (2, 3), 8, 0.1, experts)), noise(2, 16, 7, 9)
    mixed = sum(
        pointwise(norm(conditional(half, branch[0], dilation), branch[1]), branch[2])
        for half, branch, dilation in ((x[:, :8], block.first, 2), (x[:, 8:], block.second, 3))
    )
    assert_close(block(x), f.channel_shuffle(torch.cat([mixed, separable(mixed, block.convolve)], 1), 8))
    assert block.train().drop(mixed).eq(0).any()


def test_a_learned_dilation_starts_at_the_fixed_one_and_blends_its_neighbours():
    block, x = ConditionalConv(4, 4, 2, learned=True, separable=True).double(), noise(2, 4, 9, 9)
    assert_close(block(x), conditional(x, block, 4), atol=1e-5, rtol=0)
    block.dilation_logit.data = torch.tensor(1.25 / 7).double().logit()
    assert_close(block(x), 0.75 * conditional(x, block, 2) + 0.25 * conditional(x, block, 3))


@pytest.mark.parametrize("reach", [0, 1, 20])
def test_deformable_convolution_and_its_gradients_are_torchvisions(reach):
    inputs = [noise(2, 3, 10, 14), noise(2, 18, 5, 7) * reach, noise(2, 9, 5, 7).sigmoid(), noise(4, 3, 3, 3)]
    x, offsets, masks, weight = (tensor.requires_grad_() for tensor in inputs)
    ours, theirs = deformable_convolution(*inputs, 2), deform_conv2d(x, offsets, weight, None, 2, 1, 1, masks)
    assert_close(ours, theirs)
    if reach:  # on a whole cell the slope has two sides
        assert_close(*(torch.autograd.grad(result.square().sum(), inputs) for result in (ours, theirs)))


def test_deformable_positions_stay_exact_in_16_bits_on_a_wide_map():
    block, x = DeformableDown([4]), torch.randn(1, 4, 4, 2000)
    with torch.autocast("cpu", torch.bfloat16):
        coarse = block([x.bfloat16()])
    assert (coarse - block([x])).abs().max() < 0.05 * block([x]).abs().max()


def test_the_backbone_is_timms_network():
    classifier, block = timm.create_model("mobilenetv2_100").eval(), Backbone("mobilenetv2_100").eval()
    save_file(classifier.state_dict(), "weights.safetensors")
    block.load_pretrained(Path("weights.safetensors"))
    x = torch.rand(1, 3, 64, 96)
    mean, deviation = (torch.tensor(classifier.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    assert [tuple(feature_map.shape[1:]) for feature_map in block(x)] == [(32, 8, 12), (96, 4, 6), (1280, 2, 3)]
    assert_close(block(x)[2], classifier.forward_features((x - mean) / deviation), atol=1e-3, rtol=0)


def test_a_failed_download_stops_training_and_a_local_file_replaces_it(command, few_scenes, monkeypatch):
    create_model = timm.create_model

    def offline(name, pretrained):
        if pretrained:
            raise ConnectionError("no route")
        return create_model(name)

    monkeypatch.setattr(timm, "create_model", offline)
    keys = {
        "model": "lodet-0.5.yaml",
        "data": few_scenes,
        "epochs": 1,
        "imgsz": 96,
        "batch": 2,
        "lr0": 1e-12,
        "plots": False,
    }
    message = command("train", 2, **keys).err
    assert "pretrained=False" in message
    assert "pretrained=FILE" in message
    torch.save(create_model("mobilenetv2_050").state_dict(), "other.pth")
    assert (
        "other.pth: is not a weights file of mobilenetv2_100" in command("train", 2, pretrained="other.pth", **keys).err
    )
    tensors = create_model("mobilenetv2_100").state_dict()
    torch.save(tensors, "imagenet.pth")
    trained = read_tensors(Path(command("train", pretrained="imagenet.pth", **keys).summary["model"]))
    assert_close(trained["rows.0.stages.0.weight"], tensors["conv_stem.weight"])
