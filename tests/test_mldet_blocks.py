"""Each of ML-Det's blocks against a naive version of its equations."""

import pytest
import torch
from helpers import noise, norm, scrambled
from torch import nn
from torch.nn import functional as f
from torch.testing import assert_close

from yolo_obb.nn.blocks.attention import AssembleDisperse, C2fContextGuided
from yolo_obb.nn.blocks.involution import LKCInvolution, apply_involution
from yolo_obb.nn.blocks.standard import SPPFX, SeparableConv


def unit(x, layer, activation=f.silu, **options):
    return activation(norm(f.conv2d(x, layer.conv.weight, **options), layer.bn))


def naive_involution(x, kernels, size, stride):
    out, margin = x.new_zeros(*x.shape[:2], *kernels.shape[2:]), size // 2
    for i, j, u, v in torch.cartesian_prod(*map(torch.arange, (*kernels.shape[2:], size, size))).tolist():
        row, column = stride * i + u - margin, stride * j + v - margin
        if 0 <= row < x.shape[2] and 0 <= column < x.shape[3]:
            out[:, :, i, j] += kernels[:, size * u + v, i, j, None] * x[:, :, row, column]
    return out


@pytest.mark.parametrize(
    ("size", "stride", "height", "width"), [(7, 2, 8, 12), (3, 1, 5, 4), (7, 2, 2, 2), (5, 3, 6, 9)]
)
def test_involution(size, stride, height, width):
    x, kernels = noise(2, 3, height, width), noise(2, size * size, height // stride, width // stride)
    assert_close(apply_involution(x, kernels, size, stride), naive_involution(x, kernels, size, stride))


def test_lkc_involution():
    block, x = scrambled(LKCInvolution(16)), noise(2, 16, 8, 12)
    reduced = unit(f.avg_pool2d(x, 2), block.reduce[1])
    vertical, square, horizontal = (
        f.conv2d(reduced, layer.weight, layer.bias, padding="same", groups=4)
        for layer in (block.vertical, block.square, block.horizontal)
    )
    assert [layer.weight.shape[2:] for layer in (block.vertical, block.horizontal)] == [(5, 1), (1, 5)]
    mixed = f.conv2d(torch.cat([vertical, square, horizontal], 1), block.mix.weight, block.mix.bias)
    spread, squeeze, span = block.generate
    wide = unit(mixed + vertical + horizontal, spread, groups=4)
    narrow = unit(wide, squeeze, lambda z: torch.where(z > 0, z, z * squeeze.act.weight))
    assert_close(block(x), naive_involution(x, f.conv2d(narrow, span.weight, span.bias), 7, 2))


def test_c2f_context_guided():
    block, x = scrambled(C2fContextGuided(12, 32)), noise(2, 12, 6, 9)
    (guided,) = block.units
    first, second = unit(x, block.expand).chunk(2, 1)
    reduced = unit(second, guided.reduce)
    local = f.conv2d(reduced, guided.local.conv.weight, padding=1, groups=8)
    surrounding = f.conv2d(reduced, guided.surrounding.conv.weight, padding=2, dilation=2, groups=8)
    joint = f.silu(torch.cat([norm(local, guided.local.bn), norm(surrounding, guided.surrounding.bn)], 1))
    down, _, up = guided.gate.layers
    gate = torch.sigmoid((joint.mean((2, 3)) @ down.weight.T + down.bias).relu() @ up.weight.T + up.bias)
    third = second + joint * gate[..., None, None]
    assert_close(block(x), unit(torch.cat([first, second, third], 1), block.merge))


def test_assemble_disperse():
    block, x = scrambled(AssembleDisperse(96)), noise(2, 96, 5, 7)
    down, first_norm, _, first_filter, dropout, up, second_norm, _, second_filter = block.gate.layers

    def normed(values, layer):
        centred = values - values.mean(1, keepdim=True)
        return f.silu(centred / (centred.square().mean(1, keepdim=True) + 1e-5).sqrt() * layer.weight + layer.bias)

    def filtered(values, layer):
        padded, taps = f.pad(values, (1, 1)), layer.weight.flatten()
        return torch.sigmoid(taps[0] * padded[:, :-2] + taps[1] * values + taps[2] * padded[:, 2:])

    assembled = normed(x.mean((2, 3)) @ down.weight.T, first_norm)
    assembled = assembled * filtered(assembled, first_filter)
    gate = filtered(normed(assembled @ up.weight.T, second_norm), second_filter)
    assert (assembled.shape[1], type(dropout), dropout.p) == (6, nn.Dropout, 0.1)
    assert_close(block(x), x + x * gate[..., None, None])


def test_sppfx_is_sppf():
    block, x = scrambled(SPPFX(8, 12)), noise(2, 8, 15, 17)
    reduced = unit(x, block.cv1)
    pyramid = [f.max_pool2d(reduced, size, 1, size // 2) for size in (1, 5, 9, 13)]
    assert_close(block(x), unit(torch.cat(pyramid, 1), block.cv2))


def test_separable_convolution():
    block, x = scrambled(SeparableConv(6, 10, 5)), noise(2, 6, 7, 9)
    assert_close(block(x), unit(unit(x, block[0], padding=2, groups=6), block[1]))
