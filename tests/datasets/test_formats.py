import base64
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from crowdtally.datasets.loading import load_dataset
from crowdtally.errors import DatasetError, UsageError
from tests.datasets.helpers import POINTS, SIZE, format_rows, read_points, write_file, write_image

VIA_REGIONS = [{"shape_attributes": {"name": "point", "cx": x, "cy": y}, "region_attributes": {}} for x, y in POINTS]
POINT_OBJECTS = [{"x": x, "y": y} for x, y in POINTS]


def build_cvat(shapes, name="a.jpg", size=SIZE):
    return f'<annotations><image name="{name}" width="{size[0]}" height="{size[1]}">{shapes}</image></annotations>'


def build_labelme(points=POINTS, **fields):
    shapes = [{"label": "head", "points": [point], "shape_type": "point"} for point in points]
    shapes.append({"label": "area", "points": [[0, 0], [9, 9]], "shape_type": "rectangle"})
    return {"shapes": shapes, "imagePath": "..\\photos\\a.jpg", "imageWidth": 200, "imageHeight": 100} | fields


def build_keypoint_results(points):
    sizes = {"type": "keypointlabels", "original_width": 200, "original_height": 100}
    return [sizes | {"value": {"x": x / 2, "y": y, "keypointlabels": ["head"]}} for x, y in points]


def build_coco(annotations, **category):
    return {
        "images": [{"id": 7, "file_name": "a.jpg", "width": 200, "height": 100}],
        "categories": [{"id": 3, "name": "head"} | category],
        "annotations": [{"image_id": 7, "category_id": 3} | annotation for annotation in annotations],
    }


LABEL_FILES = {
    "text": ("a.txt", format_rows()),
    "text in a sibling directory": ("labels/a.txt", format_rows()),
    "text named after the whole image name": ("a.jpg.txt", format_rows()),
    "text with a distance": ("a.txt", "".join(f"{x} {y} 3.5\n" for x, y in POINTS)),
    "CSV": ("a.csv", format_rows(separator=",")),
    "table": ("points.csv", "image,x,y\n" + "".join(f"a.jpg,{x},{y}\n" for x, y in POINTS)),
    "JSON pairs": ("a.json", {"points": POINTS}),
    "JSON objects": ("a.json", {"points": POINT_OBJECTS}),
    "CVAT": (
        "annotations.xml",
        build_cvat(
            '<points label="head" points="10.5,20.25;150,75.5"/><points label="head" points="199,1"/>'
            '<polygon label="area" points="1,1;5,5;1,5"/>'
        ),
    ),
    "LabelMe": ("labels/first.json", build_labelme()),
    "Label Studio": (
        "export.json",
        [
            {
                "data": {"image": "/data/upload/3/0a1b2c3d-a.jpg"},
                "annotations": [
                    {"result": build_keypoint_results([[1, 1]])},
                    {"result": build_keypoint_results(POINTS)},
                    {"result": [], "was_cancelled": True},
                ],
                "predictions": [{"result": build_keypoint_results([[2, 2]])}],
            }
        ],
    ),
    "VIA 1": ("via.json", {"a.jpg99": {"filename": "a.jpg", "regions": dict(enumerate(VIA_REGIONS))}}),
    "VIA 2 project": ("via.json", {"_via_img_metadata": {"key": {"filename": "a.jpg", "regions": VIA_REGIONS}}}),
    "VIA CSV": (
        "via.csv",
        "#filename,file_size,region_shape_attributes,region_attributes\n"
        + "".join(f'a.jpg,9,"{{""name"":""point"",""cx"":{x},""cy"":{y}}}","{{}}"\n' for x, y in POINTS),
    ),
    "COCO keypoints": ("coco.json", build_coco([{"keypoints": [x, y, 2]} for x, y in POINTS])),
    "COCO boxes": (
        "coco.json",
        build_coco([*({"bbox": [x - 2, y - 2, 4, 4]} for x, y in POINTS), {"bbox": [0, 0, 9, 9], "iscrowd": 1}]),
    ),
    "YOLO": ("labels/a.txt", "".join(f"0 {x / 200} {y / 100} 0.02 0.04\n" for x, y in POINTS)),
    "DotDotGoose": ("survey.pnt", {"classes": ["bird"], "points": {"a.jpg": {"bird": POINT_OBJECTS}}}),
}


@pytest.mark.parametrize("container", ["directory", "file", "zip"])
@pytest.mark.parametrize("format_name", LABEL_FILES)
def test_same_heads_in_every_format(tmp_path, format_name, container):
    root = tmp_path / "data"
    write_image(root / "images/a.jpg")
    name, content = LABEL_FILES[format_name]
    paths = {"directory": root, "file": write_file(root / name, content)}
    path = shutil.make_archive(tmp_path / "export", "zip", root) if container == "zip" else paths[container]
    assert read_points(path) == {"a.jpg": POINTS}


@pytest.mark.parametrize("points", [np.empty((0, 2)), np.array([[3.0, 4.0]]), np.array([[1.0, 2.0, 9], [3, 4, 9]])])
def test_arrays_of_few_points(tmp_path, points):
    for name in ("a", "b"):
        write_image(tmp_path / f"{name}.png")
    np.save(tmp_path / "a.npy", points)
    savemat(tmp_path / "b_ann.mat", {"annPoints": points})
    assert read_points(tmp_path) == dict.fromkeys(["a.png", "b.png"], points[:, :2].tolist())


def test_pickled_array_is_refused(tmp_path):
    write_image(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", np.array([{"x": 1}], dtype=object))
    with pytest.raises(DatasetError, match=r"a\.npy.*pickled"):
        read_points(tmp_path)


def test_pose_is_one_person_at_the_head(tmp_path):
    write_image(tmp_path / "a.jpg")
    keypoints = [50, 10, 2, 52, 8, 2, 48, 6, 1, 0, 0, 0, 0, 0, 0] + [50, 80, 2] * 12
    annotations = [{"keypoints": keypoints}, {"keypoints": [0] * 51, "bbox": [100, 0, 20, 80]}]
    assert read_points(write_file(tmp_path / "coco.json", build_coco(annotations))) == {"a.jpg": [[50, 8], [110, 8]]}
    skeleton = (
        '<skeleton label="person"><points label="knee" points="5,90"/><points label="nose" points="6,7"/></skeleton>'
    )
    assert read_points(write_file(tmp_path / "cvat.xml", build_cvat(skeleton))) == {"a.jpg": [[6, 7]]}


@pytest.mark.parametrize(("class_name", "expected_y"), [("person", 18), ("bottle", 50)])
def test_tall_person_box_is_a_body(tmp_path, class_name, expected_y):
    write_image(tmp_path / "images/a.jpg")
    write_file(tmp_path / "labels/a.txt", "0 0.5 0.5 0.1 0.8\n")
    write_file(tmp_path / "data.yaml", f"names: [{class_name}]\n")
    assert read_points(tmp_path) == {"a.jpg": [[100, expected_y]]}


@pytest.mark.parametrize(("row", "expected"), [("0 0.5 0.5 0.1 0.2", {"b.jpg": []}), ("100 50", {})])
def test_missing_label_file_is_background_only_in_yolo(tmp_path, row, expected):
    for name in ("a.jpg", "b.jpg"):
        write_image(tmp_path / "images/train" / name)
    write_file(tmp_path / "labels/train/a.txt", row)
    assert read_points(tmp_path, "train") == {"a.jpg": [[100, 50]]} | expected


def test_cvat_video_tracks(tmp_path):
    for frame in range(6):
        write_image(tmp_path / f"images/frame_{frame:06d}.PNG")
    shapes = [(1, 0), (2, 1), (3, 0), (4, 1)]
    track = "".join(f'<points frame="{frame}" outside="{outside}" points="5,{frame}"/>' for frame, outside in shapes)
    write_file(tmp_path / "annotations.xml", f'<annotations><track label="head">{track}</track></annotations>')
    assert list(read_points(tmp_path).values()) == [[[5, 1]], [], [[5, 3]]]


def test_labelme_image_that_exists_only_in_the_label_file(tmp_path):
    image_path = write_image(tmp_path / "source.jpg")
    encoded_image = base64.b64encode(image_path.read_bytes()).decode()
    image_path.unlink()
    write_file(tmp_path / "data/a.json", build_labelme(imageData=encoded_image))
    [sample] = load_dataset(tmp_path / "data").read_split("all")
    assert sample.points.tolist() == POINTS
    assert sample.image_path.read_bytes() == base64.b64decode(encoded_image)


def test_class_selection(tmp_path):
    write_image(tmp_path / "a.jpg")
    write_file(tmp_path / "labels.csv", "image,x,y,class\na.jpg,1,2,Gull\na.jpg,3,4,seal\na.jpg,5,6,gull\n")
    assert read_points(tmp_path, classes=["GULL"]) == {"a.jpg": [[1, 2], [5, 6]]}
    assert len(read_points(tmp_path, classes=["all"])["a.jpg"]) == 3
    with pytest.raises(UsageError, match=r"several classes.*'seal' \(1\).*--class"):
        read_points(tmp_path)
    with pytest.raises(UsageError, match="no class 'gul'"):
        read_points(tmp_path, classes=["gul"])


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_of_the_stored_pixels_are_rotated_upright(tmp_path, orientation):
    from crowdtally.images.decoding import load_image

    image, exif = Image.new("L", SIZE), Image.Exif()
    image.putpixel((30, 10), 255)
    exif[0x0112] = orientation
    image.save(tmp_path / "a.png", exif=exif)
    write_file(tmp_path / "cvat.xml", build_cvat('<points label="head" points="30.5,10.5"/>', "a.png"))
    [[x, y]] = read_points(tmp_path)["a.png"]
    assert load_image(tmp_path / "a.png").getpixel((int(x), int(y))) == (255, 255, 255)


def test_image_resized_or_cropped_since_labelling(tmp_path):
    write_file(tmp_path / "cvat.xml", build_cvat('<points label="head" points="30,10"/>'))
    write_image(tmp_path / "a.jpg", (100, 50))
    assert read_points(tmp_path) == {"a.jpg": [[15, 5]]}
    write_image(tmp_path / "a.jpg", (100, 100))
    with pytest.raises(DatasetError, match="100 x 100, but was labelled at 200 x 100"):
        read_points(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cvat.xml", build_cvat(""), "no labels"),
        ("cvat.xml", build_cvat("<points/>"), "'points' is missing"),
        ("cvat.xml", "<annotations><image", "invalid XML"),
        ("a.json", '{"points": [[1, 2', "invalid JSON"),
        ("a.json", {"points": [[1, None]]}, "NaN"),
        ("a.txt", "1 nan\n", "NaN"),
        ("a.mat", "not MATLAB", "not a readable MATLAB file"),
        ("coco.json", build_coco([{"image_id": 8, "bbox": [0, 0, 1, 1]}]), "image_id 8"),
        ("tasks.json", [{"data": {"image": "a.jpg"}, "predictions": [{"result": []}]}], "predictions are not labels"),
        ("export.json", "", "the file is empty"),
        ("labels.xlsx", "", "CSV UTF-8"),
    ],
)
def test_invalid_file_is_named_with_its_cause(tmp_path, name, content, cause):
    write_image(tmp_path / "a.jpg")
    with pytest.raises(DatasetError, match=f"{name}.*{cause}"):
        read_points(write_file(tmp_path / name, content))


@pytest.mark.parametrize(
    ("tool", "image_count", "point_count"),
    [
        ("cvat", 15, 225),
        ("labelme", 2, 8),
        ("label-studio", 1, 20),
        ("via", 63, 7898),
        ("coco", 4, 14),
        ("yolo", 3, 20),
        ("dotdotgoose", 2, 59),
    ],
)
def test_real_tool_exports(data_directory, run_cli, tool, image_count, point_count):
    record = json.loads(run_cli("dataset", "validate", data_directory / "tool-exports" / tool, "--json").stdout)
    assert (record["image_count"], record["head_count"]) == (image_count, point_count)
