"""A plugin that adds the fused MBConv of EfficientNetV2 as a candidate.

proxyless search plugin=examples/fused_mbconv.py --config-dir examples/conf space=with_fused
"""

from torch import nn

from proxyless_cli.ops import Op, Shape, register_op


@register_op("fused_mbconv")
class FusedMBConv(Op):
    # A slot of an MBConv stage fills in these two.
    channels: int
    stride: int
    expansion: int = 2

    def layers(self, shape: Shape) -> list[nn.Module]:
        middle = shape.channels * self.expansion
        return [
            nn.Conv2d(shape.channels, middle, 3, self.stride, padding=1, bias=False),
            nn.BatchNorm2d(middle),
            nn.ReLU(),
            nn.Conv2d(middle, self.channels, 1, bias=False),
            nn.BatchNorm2d(self.channels),
        ]
