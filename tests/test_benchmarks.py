from benchmarks import __main__ as runner
from benchmarks.interfaces import Input, measure_command
from benchmarks.measurement import Measurement
from benchmarks.rows import ROWS, Row


def test_failed_row_is_reported_and_the_others_have_ratios(monkeypatch, capsys):
    rows = [
        Row("missing file", measure_command, ("count", "none.jpg")),
        Row("real command", measure_command, ("count", Input("photo", (320, 240, 10), ".jpg"))),
        Row("known time", lambda workspace: Measurement(1.0, 2**27), (), 50),
    ]
    monkeypatch.setattr(runner, "ROWS", rows)
    monkeypatch.setattr(runner, "measure_baseline", lambda workspace: Measurement(2.0, 2**30))
    assert runner.run_benchmarks([]) == 1
    *_, failed_line, real_line, known_line = capsys.readouterr().out.splitlines()
    assert failed_line.startswith("| missing file | failed |")
    assert "none.jpg: No such file" in failed_line
    assert " MiB |" in real_line
    assert known_line == "| known time | 1.00 s | 20.0 ms | 100.0 | 128 MiB |  |"


def test_filters_select_rows_by_name():
    assert len({row.name for row in ROWS}) == len(ROWS)
    assert [row.name for row in runner.select_rows(["http: count, 48"], ["20,000"])] == ["HTTP: count, 48 MP, 10 heads"]
