"""VGG-16 (Simonyan and Zisserman, 2014) for small images: with batch norm, and one linear layer."""

from torch import Tensor, nn

_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # Width and number of convolutions.


class Vgg16(nn.Module):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential()
        for width, depth in _STAGES:
            for _ in range(depth):
                self.features.append(nn.Conv2d(channels, width, 3, padding=1, bias=False))
                self.features.extend([nn.BatchNorm2d(width), nn.ReLU(inplace=True)])
                channels = width
            # Rounding up leaves a pixel of an image smaller than 32 x 32.
            self.features.append(nn.MaxPool2d(2, ceil_mode=True))
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Linear(channels, classes)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.pool(self.features(x)).flatten(1))
        return logits
