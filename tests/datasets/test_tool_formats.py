import pytest
from PIL import Image

from crowdtally.errors import DatasetError
from crowdtally.images.decoding import load_image
from tests.datasets.helpers import SIZE, read_points, write_file, write_image

SQUARE = [[26, 16], [34, 16], [34, 24], [26, 24], [26, 16]]


def build_task(*results, image="a.jpg"):
    sizes = {"original_width": 200, "original_height": 100}
    return [{"data": {"image": image}, "annotations": [{"result": [sizes | result for result in results]}]}]


def build_labelme(*shapes):
    return {"shapes": [{"shape_type": name, "label": label, "points": points} for name, label, points in shapes]}


def build_feature(geometry_type, coordinates, **properties):
    return {
        "type": "Feature",
        "geometry": {"type": geometry_type, "coordinates": coordinates},
        "properties": properties,
    }


def build_cell_counter(x, y, image_name):
    return (
        f"<CellCounter_Marker_File><Image_Properties><Image_Filename>{image_name}</Image_Filename></Image_Properties>"
        f"<Marker_Data><Marker_Type><Type>1</Type><Marker><MarkerX>{x}</MarkerX><MarkerY>{y}</MarkerY></Marker>"
        "</Marker_Type><Marker_Type><Type>2</Type></Marker_Type></Marker_Data></CellCounter_Marker_File>"
    )


LABEL_FILES = {
    "Label Studio rotated rectangle": (
        "tasks.json",
        build_task({"type": "rectanglelabels", "value": {"x": 20, "y": 10, "width": 10, "height": 20, "rotation": 90}}),
    ),
    "Label Studio ellipse": (
        "tasks.json",
        build_task({"type": "ellipselabels", "value": {"x": 15, "y": 20, "radiusX": 2, "radiusY": 4}}),
    ),
    "LabelMe circle": ("a.json", build_labelme(("circle", "head", [[30, 20], [33, 24]]))),
    "LabelMe oriented rectangle": ("a.json", build_labelme(("oriented_rectangle", "head", SQUARE[:4]))),
    "CVAT ellipse": (
        "cvat.xml",
        '<annotations><image name="a.jpg"><ellipse label="head" cx="30" cy="20" rx="4" ry="4"/></image></annotations>',
    ),
    "VIA circle": (
        "via.json",
        {"a": {"filename": "a.jpg", "regions": [{"shape_attributes": {"name": "circle", "cx": 30, "cy": 20, "r": 4}}]}},
    ),
    "CreateML": (
        "boxes.json",
        [{"image": "a.jpg", "annotations": [{"coordinates": {"x": 30, "y": 20, "width": 8, "height": 8}}]}],
    ),
    "Cell Counter": ("CellCounter_a.xml", build_cell_counter(30, 20, "a.jpg")),
    "QuPath TSV": ("a.jpg-points.tsv", "x\ty\tname\n30\t20\tRow A\n"),
    "QuPath points": ("a.geojson", build_feature("MultiPoint", [[30, 20]], objectType="annotation")),
    "QuPath detections": (
        "a.geojson",
        [
            build_feature("Polygon", [[[0, 0], [99, 0], [0, 99]]], objectType="annotation"),
            build_feature("Polygon", [SQUARE], objectType="cell", classification={"name": "Tumor"}),
        ],
    ),
    "YOLO polygon": ("a.txt", "0 0.13 0.16 0.17 0.16 0.15 0.24\n"),
    "YOLO oriented box": ("a.txt", "0 0.15 0.16 0.17 0.2 0.15 0.24 0.13 0.2\n"),
}


@pytest.mark.parametrize("format_name", LABEL_FILES)
def test_shape_gives_its_centre(tmp_path, format_name):
    write_image(tmp_path / "a.jpg")
    write_file(tmp_path / LABEL_FILES[format_name][0], LABEL_FILES[format_name][1])
    assert read_points(tmp_path) == {"a.jpg": [[30, 20]]}


def test_yolo_boxes_mixed_with_polygons(tmp_path):
    write_image(tmp_path / "a.jpg")
    write_file(tmp_path / "a.txt", "0 0 0.1 0.1 0.1 0.1 0.3 0 0.3\n0 0.5 0.5 0.1 0.2\n")
    assert read_points(tmp_path) == {"a.jpg": [[10, 20], [100, 50]]}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "0 0.5 0.5 0.1 0.4 0.5 0.35 0.5 0.6\n", "ambiguous: polygons, or keypoints"),
        ("a.txt", "0 0.5 0.5 0.1 0.4\n0 0.5 0.5\n", "line 2: expected a YOLO row"),
        ("a.geojson", build_feature("Point", [13.4, 52.5]), "map coordinates"),
        ("a.csv", "survey id,image,gull,x,y\n1,a.jpg,12,13.4,52.5\n", "map coordinates"),
        ("a.csv", "index,shape-type,vertex-index,axis-0,axis-1\n0,polygon,0,1,2\n", "napari shapes"),
    ],
)
def test_other_coordinates_are_not_heads(tmp_path, name, content, cause):
    write_image(tmp_path / "a.jpg")
    with pytest.raises(DatasetError, match=cause):
        read_points(write_file(tmp_path / name, content))


def test_circles_count_if_their_class_has_points(tmp_path):
    for name, shapes in {
        "a": [("point", "head", [[1, 2]]), ("circle", "area", [[50, 50], [90, 50]])],
        "b": [("circle", "head", [[30, 20], [33, 24]])],
    }.items():
        write_file(write_image(tmp_path / f"{name}.jpg").with_suffix(".json"), build_labelme(*shapes))
    assert read_points(tmp_path) == {"a.jpg": [[1, 2]], "b.jpg": [[30, 20]]}


def test_label_studio_keypoint_with_separate_labels(tmp_path):
    write_image(tmp_path / "a.jpg")
    results = [
        {"id": name, "type": result_type, "value": {"x": x, "y": 20, "width": 0.3} | labels}
        for name, x in [("gull", 15), ("seal", 50)]
        for result_type, labels in [("keypoint", {}), ("labels", {"labels": [name]})]
    ]
    write_file(tmp_path / "tasks.json", build_task(*results))
    assert read_points(tmp_path, classes=["gull"]) == {"a.jpg": [[30, 20]]}
    assert read_points(tmp_path, classes=["all"]) == {"a.jpg": [[30, 20], [100, 20]]}


@pytest.mark.parametrize(
    ("name", "upload_name"), [("north gate (1).jpg", "north_gate_1.jpg"), ("café #2, 9.30.jpg", "caf%C3%A9_2_9.30.jpg")]
)
def test_label_studio_renamed_upload(tmp_path, name, upload_name):
    write_image(tmp_path / "gate" / name)
    result = {"type": "keypoint", "value": {"x": 15, "y": 20}}
    write_file(tmp_path / "tasks.json", build_task(result, image=f"/data/upload/3/1a2b3c4d-{upload_name}"))
    assert list(read_points(tmp_path).values()) == [[[30, 20]]]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("survey.pnt", {"points": {"a.png": {"bird": [{"x": 30.5, "y": 10.5}]}}}),
        ("survey.csv", "survey id,image,class,x,y\n,a.png,bird,30.5,10.5"),
        ("markers.xml", build_cell_counter(30.5, 10.5, "a.png")),
    ],
    ids=["pnt", "csv", "xml"],
)
def test_tools_that_ignore_exif_orientation(tmp_path, orientation, name, content):
    image, exif = Image.new("L", SIZE), Image.Exif()
    image.putpixel((30, 10), 255)
    exif[0x0112] = orientation
    image.save(tmp_path / "a.png", exif=exif)
    [[x, y]] = read_points(write_file(tmp_path / name, content))["a.png"]
    assert load_image(tmp_path / "a.png").getpixel((int(x), int(y))) == (255, 255, 255)


def test_frames_between_cvat_shapes_are_unlabelled(tmp_path):
    for frame in range(8):
        write_image(tmp_path / f"frame_{frame:06d}.png")
    tracks = [
        f'<track label="head"><points frame="{frame}" outside="0" points="5,5"/>'
        f'<points frame="{frame + 1}" outside="1" points="5,5"/></track>'
        for frame in (0, 3, 3, 6)
    ]
    region = "".join(f'<box frame="{frame}" xtl="0" ytl="0" xbr="9" ybr="9"/>' for frame in range(8))
    write_file(
        tmp_path / "cvat.xml", f'<annotations>{"".join(tracks)}<track label="area">{region}</track></annotations>'
    )
    point_counts = {name: len(points) for name, points in read_points(tmp_path).items()}
    assert point_counts == {"frame_000000.png": 1, "frame_000003.png": 2, "frame_000006.png": 1}
