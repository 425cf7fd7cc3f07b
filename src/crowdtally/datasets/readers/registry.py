"""Selects the parser of a label file from its suffix and its content."""

from pathlib import Path
from xml.etree import ElementTree

from crowdtally.datasets.annotation import LabelFile
from crowdtally.datasets.readers.arrays import read_matlab, read_numpy
from crowdtally.datasets.readers.text import read_text
from crowdtally.datasets.readers.voc import read_voc


def read_xml(path: Path) -> LabelFile | None:
    return read_voc(path, ElementTree.parse(path).getroot())


READERS = {".mat": read_matlab, ".npy": read_numpy, ".txt": read_text, ".xml": read_xml}


def read_label_file(path: Path) -> LabelFile | None:
    return READERS[path.suffix.lower()](path)
