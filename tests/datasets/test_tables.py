import pytest
from hypothesis import given
from hypothesis import strategies as st

from crowdtally.datasets.annotation import Fault
from crowdtally.datasets.readers.registry import read_label_file
from crowdtally.datasets.resolution import parse_safely
from crowdtally.errors import DatasetError
from tests.datasets.helpers import read_points, write_file, write_image

EXPECTED = {"a b.jpg": [[1234.5, 20.0], [3.0, 4.25]], "empty.jpg": []}


@pytest.fixture
def read_table(tmp_path):
    for name in EXPECTED:
        write_image(tmp_path / name)
    return lambda text, name="labels.csv": read_points(write_file(tmp_path / name, text))


@pytest.mark.parametrize(
    "text",
    [
        "image,x,y\na b.jpg,1234.5,20\na b.jpg,3,4.25\nempty.jpg,,\n",
        "\ufeffImage;X;Y\r\na b.jpg;1234,5;20\r\n;;\r\na b.jpg;3;4,25\r\nempty.jpg;;\r\n",
        "sep=;\nCounts, May 2026;;\n\nFile name;Y (px);X (px);Notes\nA B.JPG;20;1.234,50\nA B.JPG;4,25;3;ok\nempty.jpg",
        'image, x, y\r"a b.jpg", "1,234.50", 20\r"a b.jpg", 3, 4.25\rempty.jpg, ,\r',
        "\timage\tx\ty\n0\ta b.jpg\t1\u00a0234,5\t2E1\n1\tempty.jpg\n\timage\tx\ty\n2\ta b.jpg\t3\t4,25\n",
        'image,x,y\nC:\\photos\\a b.jpg,"1234,5",20\nC:\\photos\\a b.jpg,3,"4,25"\nempty,,\n',
        "image,x,y\na b.jpg,1234.5,20\na b.jpg,3,4.25\nempty.jpg,,\nTotal,1237.5,24.25\n",
        "a b.jpg,1234.5,20\na b.jpg,3,4.25\nempty.jpg,,\n",
    ],
)
def test_tables_as_spreadsheets_save_them(read_table, text):
    assert read_table(text) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        "1234,5 20\n\n3   4,25",
        "1234,5;20\n3;4,25\n",
        "# x y\n1234.5 20\n3 4.25\n",
        "Heads at the gate\nY,X\n20,1234.5\n4.25,3\n",
        "2\n1234.5\t20\n3\t4.25\n",
    ],
)
def test_rows_of_one_image(read_table, text):
    assert read_table(text, "a b.txt") == {"a b.jpg": EXPECTED["a b.jpg"]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('x,y\n"1,234",5\n', "line 2: '1,234' is ambiguous"),
        ("x;y\n1.234;5\n", "line 2: '1.234' is ambiguous"),
        ("x;y\n1,5;2.5\n", "line 2: '2.5' does not use"),
        ("image,x,y\na b.jpg,1,5,2,5\n", "line 2: 5 cells"),
        ("image,x,y\na b.jpg,1,\n", "line 2: .*empty cell"),
        ("image,x,y\na b.jpg,1,2\n,3,4\n", "line 3: the image cell is empty"),
        ("x,y\n1,2\n3,four\n", "line 3: .*'four'"),
        ("1,two\n3,4\n", "line 1: .*'two'"),
        ("1O,2\n3,4\n", "line 1: .*'1O'"),
        ("n/a,2\n3,4\n", "line 1: .*'n/a'"),
        ("#DIV/0!,2\n3,4\n", "line 1: .*'#DIV/0!'"),
        ("x,y,x\n1,2,3\n", "several columns named 'x'"),
        ("row,col\n1,2\n", "no columns named x and y"),
        ("1,10,10\n2,20,20\n3,30,30\n", "ambiguous: id,x,y"),
    ],
)
def test_ambiguous_or_invalid_table_names_the_cause(read_table, text, cause):
    with pytest.raises(DatasetError, match=f"a b.csv: .*{cause}"):
        read_table(text, "a b.csv")


@given(
    text=st.text(alphabet='0123456789,;.\t "\n-exy#[]{}:<>/', max_size=60),
    suffix=st.sampled_from([".csv", ".txt", ".json", ".xml", ".npy", ".mat"]),
)
def test_arbitrary_text_gives_points_or_a_fault(tmp_path_factory, text, suffix):
    result = parse_safely(write_file(tmp_path_factory.getbasetemp() / f"fuzz{suffix}", text), read_label_file)
    assert result.cause if isinstance(result, Fault) else all(item.points.shape[1] == 2 for item in result.annotations)
