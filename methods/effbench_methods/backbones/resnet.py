"""The three-stage ResNet for small images (He et al., 2015, section 4.2)."""

from torch import Tensor, nn
from torch.nn import functional


class PaddedShortcut(nn.Module):
    """The paper's option A: every second row and column, with zero channels added on both sides."""

    def __init__(self, added_channels: int) -> None:
        super().__init__()
        self.padding = (0, 0, 0, 0, added_channels // 2, added_channels // 2)

    def forward(self, x: Tensor) -> Tensor:
        if self.training:  # The same values. Sliced this way, the gradient stays channels-last and is quick.
            return functional.pad(x.permute(0, 2, 3, 1)[:, ::2, ::2], self.padding[-2:]).permute(0, 3, 1, 2)
        return functional.pad(functional.max_pool2d(x, kernel_size=1, stride=2), self.padding)


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, project: bool) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.shortcut: nn.Module
        if stride == 1:
            self.shortcut = nn.Identity()
        elif project:
            self.shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))
        else:
            self.shortcut = PaddedShortcut(outputs - inputs)

    def forward(self, x: Tensor) -> Tensor:
        branch: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return branch.add_(self.shortcut(x)).relu_()


class ResNet(nn.Module):
    stage_names = ("layer1", "layer2", "layer3")

    def __init__(self, channels: int, classes: int, *, blocks_per_stage: int, stem_stride: int, project: bool) -> None:
        super().__init__()

        def stage(inputs: int, outputs: int) -> nn.Sequential:
            later = (BasicBlock(outputs, outputs, project) for _ in range(blocks_per_stage - 1))
            return nn.Sequential(BasicBlock(inputs, outputs, project), *later)

        self.conv1 = nn.Conv2d(channels, 16, 3, stem_stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1 = stage(16, 16)
        self.layer2 = stage(16, 32)
        self.layer3 = stage(32, 64)
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.linear = nn.Linear(64, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.layer3(self.layer2(self.layer1(self.bn1(self.conv1(x)).relu_())))
        logits: Tensor = self.linear(self.pool(x).flatten(1))
        return logits
