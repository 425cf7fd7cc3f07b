"""Scenes whose geometry is known, and a check that every spot of one is counted once."""

from functools import cache

import cv2
import numpy as np
import shapely
from PIL import Image, ImageDraw

from benchmarks.view_cases import render_view
from crowdtally.survey.views.geometry import lift_points, transform_points

VIEW_SIZE = (240, 180)


@cache
def draw_scene(width, height, seed=0):
    """Return grey ellipses, with red squares as heads."""
    generator = np.random.default_rng(seed)
    gray = np.full((height, width), 128, np.uint8)
    for _ in range(width * height // 90):
        center, axes = generator.integers((width, height)).tolist(), generator.integers(2, 10, 2).tolist()
        cv2.ellipse(gray, center, axes, generator.uniform(0, 180), 0, 360, generator.uniform(30, 230), -1, cv2.LINE_AA)
    pixels = np.dstack([gray] * 3)
    for x, y in generator.integers((width - 6, height - 6), size=(width * height // 2000, 2)):
        pixels[y : y + 6, x : x + 6] = (255, 0, 0)
    return pixels


def create_crop(left, top=0, zoom=1.0):
    return np.array([[zoom, 0, -zoom * left], [0, zoom, -zoom * top], [0, 0, 1.0]])


def write_view(path, scene, homography, size=VIEW_SIZE):
    Image.fromarray(render_view(scene, homography, size)).save(path)
    return path


def add_overlay(pixels):
    """Return `pixels` with a caption bar and a logo, which have many distinct keypoints."""
    image = Image.fromarray(pixels)
    image.paste(Image.fromarray(draw_scene(60, 45, seed=99)), (image.width - 64, 4))
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, image.height - 24, image.width, image.height), "black")
    draw.text((4, image.height - 22), "2027-01-08 14:35 News 24 #Gate", "white", font_size=15)
    return np.asarray(image)


def count_owners(merged, homographies, scene_size):
    """Return how many regions hold each point of a grid, for the points that some view shows."""
    points = np.mgrid[2.3 : scene_size[0] : 5.1, 2.3 : scene_size[1] : 5.1].reshape(2, -1).T
    owner_counts, is_visible = np.zeros(len(points), int), np.zeros(len(points), bool)
    for view, homography in zip(merged.views, homographies, strict=True):
        projected, is_in_front = transform_points(homography, points), lift_points(homography, points)[:, 2] > 0
        is_visible |= is_in_front & shapely.contains_xy(
            shapely.box(0, 0, view.result.width, view.result.height), projected
        )
        owner_counts += is_in_front & shapely.contains_xy(view.region, projected)
    return owner_counts[is_visible]


def assert_counted_once(merged, homographies, scene):
    assert len(merged.groups) == 1
    assert np.mean(count_owners(merged, homographies, scene.shape[1::-1]) == 1) > 0.985
