import json

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from crowdtally.datasets.loading import load_dataset
from crowdtally.datasets.readers.registry import read_label_file
from crowdtally.errors import DatasetError, UsageError
from tests.datasets.helpers import read_points, write_file, write_image

EXPECTED = {"a.jpg": [[30, 20], [150, 70]]}


@pytest.fixture
def read_table(tmp_path):
    write_image(tmp_path / "a.jpg")
    return lambda text, name="a.csv", **options: read_points(write_file(tmp_path / name, text), **options)


@pytest.mark.parametrize(
    "text",
    [
        "image,x,y,width,height\na.jpg,25,16,10,8\na.jpg,140,60,20,20",
        "X;Y;W;H\n24,5;16;11;8\n140;60;20;20",
        "image,left,top,width,height\na.jpg,25,16,10,8\na.jpg,140,60,20,20",
        "image,cx,cy,w,h\na.jpg,30,20,10,8\na.jpg,150,70,20,20",
        "image,x_center,y_center,width,height\na.jpg,0.15,0.2,0.05,0.08\na.jpg,0.75,0.7,0.1,0.2",
        "x1,y1,x2,y2\n25,16,35,24\n160,80,140,60",
        "x0,y0,x1,y1\n25,16,35,24\n140,60,160,80",
        "image,width,height,x,y\na.jpg,200,100,30,20\na.jpg,200,100,150,70",
        "image,width,height,x,y\na.jpg,400,200,60,40\na.jpg,400,200,300,140",
        "image_path,xmin,ymin,xmax,ymax,label\na.jpg,25,16,35,24,Bird\na.jpg,140,60,160,80,Bird",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,200,100,b,25,16,35,24\na.jpg,200,100,b,140,60,160,80",
        "images,x_min,y_min,x_max,y_max,labels\na.jpg,25,16,35,24,1\na.jpg,140,60,160,80,1",
        "head,30,20,a.jpg,200,100\nhead,150,70,a.jpg,200,100",
        "head,50,32,20,16,a.jpg,400,200\nhead,280,120,40,40,a.jpg,400,200",
        " ,Label,X,Y,BX,BY,Width,Height,Frame\n1,a.jpg:0020-0030,30,20,1,1,5,5,1\n2,a.jpg,150,70,1,1,5,5,1",
        " \tArea\tMean\tX\tY\n1\t0\t7\t30.000\t20.000\n2\t0\t7\t150.000\t70.000",
        "index,axis-0,axis-1\n0.0,20.0,30.0\n1.0,70.0,150.0",
        "x\ty\tclass\tname\tcolor\n30\t20\tTumor\tRow A\t-1\n150\t70\tTumor\tRow B\t-1",
        "Foto,x,y\na.jpg,30,20\na.jpg,150,70",
        "name,x,y\na,30,20\na,150,70",
        'x,y,note\n30,20,"two\nlines"\n150,70,5" tall',
    ],
)
def test_known_columns(read_table, text):
    assert read_table(text) == EXPECTED


def test_headerless_boxes_are_known_only_by_roboflow_file_name(read_table):
    text = "a.jpg,25,16,35,24,head\na.jpg,140,60,160,80,head\n"
    assert read_table(text, "_annotations.csv") == EXPECTED
    with pytest.raises(DatasetError, match=r"ambiguous.*--columns image,left,top,right,bottom,class or"):
        read_table(text, "boxes.csv")


def test_box_of_zeros_lists_an_empty_image(read_table):
    assert read_table("image_path,xmin,ymin,xmax,ymax,label\na.jpg,0,0,0,0,Bird") == {"a.jpg": []}


def test_imagej_results_of_a_calibrated_image_are_ambiguous(tmp_path):
    metadata = {"unit": "micron"}
    tifffile.imwrite(
        tmp_path / "a.tif", np.zeros((99, 99), np.uint8), imagej=True, resolution=(4, 4), metadata=metadata
    )
    write_file(tmp_path / "Results.csv", " ,Label,X,Y\n1,a.tif,30,20\n")
    with pytest.raises(DatasetError, match=r"calibrated in micron.*--columns x=X,y=Y"):
        read_points(tmp_path)
    assert read_points(tmp_path, columns="x=X,y=Y") == {"a.tif": [[30, 20]]}


def test_single_box_near_the_origin_is_a_box(read_table):
    assert read_table("x,y,width,height\n10,10,40,20") == {"a.jpg": [[30, 20]]}


@pytest.mark.parametrize("name", ["labels", "Label name", "category_id", "Type", "Species", "Classification", "name"])
def test_class_column_names(read_table, name):
    text = f"image,x,y,{name}\na.jpg,1,2,gull\na.jpg,3,4,seal\n"
    assert read_table(text, classes=["seal"]) == {"a.jpg": [[3, 4]]}


@pytest.mark.parametrize(
    ("text", "cause", "columns"),
    [
        ("1,30,20\n4,150,70\n", "ambiguous.*--columns id,x,y", "id,x,y"),
        ("7.0 30 20\n3.0 150 70\n", "ambiguous.*--columns id,x,y", "x=2,y=3"),
        ("30 20 5\n150 70 6\n", "ambiguous.*--columns x,y,_", ["x", "y", "_"]),
        ("row,col\n20,30\n70,150\n", "no columns named x and y.*--columns y,x", "y,x"),
        ("row,col\n20,30\n70,150\n", "no columns named x and y", {"x": "col", "y": "row"}),
        ("Title\nBild;Zeile;Spalte\na.jpg;20;30,0\na.jpg;70;150\n", "--columns image,y,x", "image,y,x"),
        ("1,25,16,10,8\n2,140,60,20,20\n", "5 columns and no header", "id,x,y,w,h"),
        ("1 25 16 10 8\n2 140 60 20 20\n", "--columns id,left,top,width,height", "id,left,top,width,height"),
        ("axis-0,axis-1,axis-2\n0,20,30\n0,70,150\n", "--columns y=axis-1,x=axis-2", "y=axis-1,x=axis-2"),
        ("0,1\n30,20\n150,70\n", "--columns x=0,y=1", "x=0,y=1"),
        (",0,1\n0,30,20\n1,150,70\n", "--columns x=0,y=1", "x=0,y=1"),
        ("x,y,x\n30,20,1\n150,70,1\n", "--columns x=1,y=2", "x=1,y=2"),
    ],
)
def test_columns_settle_an_ambiguous_table(read_table, text, cause, columns):
    with pytest.raises(DatasetError, match=cause):
        read_table(text)
    assert read_table(text, columns=columns) == EXPECTED


@pytest.mark.parametrize("columns", ["cx=x,cy=y,w=w,h=h,class=", "x=x,y=y,class=", "cx,cy,w,h,_"])
def test_columns_override_known_names(read_table, columns):
    assert read_table("x,y,w,h,type\n30,20,8,8,a\n150,70,8,8,b\n", columns=columns) == EXPECTED


@pytest.mark.parametrize(
    ("columns", "error_type", "cause"),
    [
        ("id,x", UsageError, "neither x and y nor a box"),
        ("x=a,y", UsageError, "ROLE=HEADER"),
        ("colour=a", UsageError, "unknown role 'colour'"),
        ("x=u,y=v", DatasetError, "'u', 'v'"),
        ("x,y", DatasetError, "lists 2 columns of 3"),
        ("x=3,y=4", DatasetError, "columns 3, 4"),
    ],
)
def test_invalid_columns(read_table, columns, error_type, cause):
    with pytest.raises(error_type, match=cause):
        read_table("id,x,y\n1,30,20\n", columns=columns)


@pytest.mark.parametrize(
    ("text", "line_number"),
    [
        ('x,y,note\n1,2,"child\n3,4,\n5,6,\n', 2),
        ('x,y,note\n1,2,\n3,4,"child', 3),
        ('x,y,note\n1,2,"child\n3,4,\n5,6,"adult\n7,8,\n', 2),
        ('x,y,note\n1,2,"child\n3,4,tall"\n', 2),
        ('note,x,y\n"child,1,2\n"adult,3,4\n', 2),
        ('1,2\n"3,4\n5,6\n', 2),
    ],
)
def test_unclosed_quote_names_its_line(read_table, text, line_number):
    with pytest.raises(DatasetError, match=f"line {line_number}: a quote is not closed"):
        read_table(text)


@given(
    boxes=st.lists(st.tuples(*[st.integers(2, 999)] * 4), min_size=1, max_size=5),
    order=st.permutations(range(4)),
    delimiter=st.sampled_from(",;\t "),
)
def test_box_forms_agree_in_any_column_order(tmp_path_factory, boxes, order, delimiter):
    rows_by_header = {
        ("cx", "cy", "w", "h"): [(x, y, 2 * a, 2 * b) for x, y, a, b in boxes],
        ("x", "y", "width", "height"): [(x - a, y - b, 2 * a, 2 * b) for x, y, a, b in boxes],
        ("xmin", "ymin", "xmax", "ymax"): [(x - a, y - b, x + a, y + b) for x, y, a, b in boxes],
    }
    for header, rows in rows_by_header.items():
        text = "\n".join(delimiter.join(str(row[index]) for index in order) for row in [header, *rows])
        [annotation] = read_label_file(write_file(tmp_path_factory.getbasetemp() / "boxes.csv", text)).annotations
        assert annotation.points.tolist() == [[x, y] for x, y, _, _ in boxes]
        assert annotation.box_sizes.tolist() == [[2 * a, 2 * b] for _, _, a, b in boxes]


def test_columns_option(tmp_path, run_cli):
    data_path, output_path = write_image(tmp_path / "data/a.jpg").parent, tmp_path / "labels.csv"
    write_file(data_path / "a.csv", "1,30,20\n4,150,70\n")
    assert (
        json.loads(run_cli("dataset", "validate", data_path, "--columns", "id,x,y", "--json").stdout)["head_count"] == 2
    )
    run_cli("dataset", "convert", data_path, "--columns", "id,x,y", "--format", "csv", "--output", output_path)
    assert load_dataset(output_path).read_split("all")[0].points.tolist() == EXPECTED["a.jpg"]


@pytest.mark.parametrize("command", ["evaluate {}", "finetune {}", "calibrate fast --data {}", "train fast --data {}"])
def test_commands_pass_columns_to_the_reader(tmp_path, run_cli, command):
    data_path = write_image(tmp_path / "data/a.jpg").parent
    write_file(data_path / "a.csv", "1,30,20\n")
    arguments = [data_path if word == "{}" else word for word in command.split()]
    result = run_cli(*arguments, "--output", tmp_path / "result.onnx", "--columns", "x=u,y=v")
    assert "--columns names: 'u', 'v'" in result.stderr
