import numpy as np
from PIL import Image, ImageDraw

# They shrink any config without changing which parts it has.
TINY_OVERRIDES = [
    "network.backbone=test_resnet",
    "network.pretrained=false",
    "network.channels=8",
    "network.head_widths=[8]",
    "network.dilated.widths=[8, 8]",
    "train.frozen_modules=[]",
    "train.steps=2",
    "train.batch_size=2",
    "train.crop_size=64",
    "train.min_side=0",
    "input.min_side=0",
    "runtime.device=cpu",
    "runtime.precision=float32",
    "runtime.validation_count=0",
]


def write_dataset(directory, split_sizes, background=60):
    """Write images of bright discs with `x y` label files. The split "" is the directory itself."""
    random = np.random.default_rng(background)
    for split_name, image_count in split_sizes.items():
        (directory / split_name).mkdir(parents=True)
        for index in range(image_count):
            points = random.uniform((4, 4), (92, 68), (2 + 3 * index, 2))
            image = Image.new("RGB", (96, 72), (background,) * 3)
            for point in points.tolist():
                ImageDraw.Draw(image).circle(point, 3, "white")
            image.save(directory / split_name / f"{index}.png")
            np.savetxt(directory / split_name / f"{index}.txt", points, "%.1f")
    return directory
