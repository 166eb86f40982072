"""A small convolutional network for CIFAR-10: --problem torch --model cnn:small --data cifar10"""

from torch import nn


def small():
    return nn.Sequential(
        nn.Unflatten(1, (3, 32, 32)),  # each image comes as a row
        *(nn.Conv2d(3, 16, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        nn.Flatten(),
        nn.Linear(32 * 8 * 8, 10),
    )
