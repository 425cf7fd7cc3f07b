"""Small photos, and readers of the command's output."""

import csv
import json
from functools import cache

from crowdtally.example import draw_crowd

SCENE = """
[[zones]]
name = "=left"
polygon = [[0, 0], [80, 0], [80, 128], [0, 128]]
area_m2 = 10

[[zones]]
name = "right"
polygon = [[80, 0], [160, 0], [160, 128], [80, 128]]
"""
QUICK = ("--scale", 2)  # the default would enlarge these photos much more


@cache
def draw_photo(head_count):
    return draw_crowd(head_count, 160, 128, seed=head_count)[0]


def write_photo(path, head_count=12, **save_options):
    path.parent.mkdir(parents=True, exist_ok=True)
    draw_photo(head_count).save(path, **save_options)
    return path


def write_photos(directory, photo_count):
    return [write_photo(directory / f"{index:03}.jpg", 5 + index % 7) for index in range(photo_count)]


def read_rows(path):
    with path.open(newline="", encoding="utf-8", errors="surrogateescape") as stream:
        return list(csv.DictReader(stream))


def parse_records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]
