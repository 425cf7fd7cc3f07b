import sys

import pytest

from crowdtally.cli import progress


@pytest.mark.parametrize(
    ("is_terminal", "delay_seconds", "has_bar"), [(True, 0, True), (True, 1000, False), (False, 0, False)]
)
def test_bar_appears_only_on_a_terminal_for_long_work(capsys, monkeypatch, is_terminal, delay_seconds, has_bar):
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", delay_seconds)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    for item in progress.track_progress(range(3), "[bold]Counting"):
        print(item)
    stdout, stderr = capsys.readouterr()
    assert stdout == "0\n1\n2\n"
    assert ("[bold]Counting" in stderr and "3/3" in stderr) if has_bar else stderr == ""
