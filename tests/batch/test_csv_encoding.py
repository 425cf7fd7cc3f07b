import io
import sys

from crowdtally.batch.csv_file import CsvStream


def test_standard_output_is_utf8_in_any_locale(monkeypatch):
    content = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(content, encoding="cp1252", newline="\r\n"))
    with CsvStream([], "digest") as stream:
        stream.write_cells(["café 東京.jpg", "3"])
    assert content.getvalue() == "café 東京.jpg,3\r\n".encode()
