"""The names of the output formats. The command line imports this module at start-up, so it has no dependencies."""

from enum import StrEnum


class OutputFormat(StrEnum):
    CSV = "csv"
    CVAT = "cvat"
    LABEL_STUDIO = "label-studio"
    LABELME = "labelme"
    COCO = "coco"
