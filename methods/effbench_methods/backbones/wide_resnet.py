"""Wide residual networks (Zagoruyko and Komodakis, 2016), without dropout."""

from torch import Tensor, nn


class PreActivationBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.bn1(x).relu_()
        branch: Tensor = self.conv2(self.bn2(self.conv1(activated)).relu_())
        return branch.add_(x if self.shortcut is None else self.shortcut(activated))


class WideResNet(nn.Module):
    stage_names = ("layer1", "layer2", "layer3")

    def __init__(self, channels: int, classes: int, *, blocks_per_stage: int, widening: int) -> None:
        super().__init__()

        def stage(inputs: int, outputs: int, stride: int) -> nn.Sequential:
            first = PreActivationBlock(inputs, outputs, stride)
            return nn.Sequential(first, *(PreActivationBlock(outputs, outputs, 1) for _ in range(blocks_per_stage - 1)))

        self.conv1 = nn.Conv2d(channels, 16, 3, padding=1, bias=False)
        self.layer1 = stage(16, 16 * widening, 1)
        self.layer2 = stage(16 * widening, 32 * widening, 2)
        self.layer3 = stage(32 * widening, 64 * widening, 2)
        self.bn = nn.BatchNorm2d(64 * widening)
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.linear = nn.Linear(64 * widening, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.bn(self.layer3(self.layer2(self.layer1(self.conv1(x))))).relu_()
        logits: Tensor = self.linear(self.pool(x).flatten(1))
        return logits
