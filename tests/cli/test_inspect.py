import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from crowdtally.models.model_file import read_model_file
from crowdtally.models.registry import resolve_model_path

MODEL = read_model_file(resolve_model_path("fast"))


def test_text_gives_the_name_the_hash_and_the_terms(run_cli):
    lines = run_cli("inspect", "fast").stdout.splitlines()
    assert {f"name: {MODEL.card.name}", f"hash: {MODEL.content_hash}", f"terms: {MODEL.card.terms}"} <= set(lines)


def test_json_holds_the_whole_card_and_a_bad_model_fails_alone(run_cli, tmp_path):
    (tmp_path / "bad.onnx").write_text("text")
    result = run_cli("inspect", tmp_path / "bad.onnx", "fast", "--json")
    assert result.exit_status == 1
    assert "bad.onnx: " in result.stderr
    assert json.loads(result.stdout).items() >= MODEL.card.model_dump(mode="json").items()


def test_card_is_read_without_torch():
    script = "import sys; sys.modules['torch'] = None; from crowdtally.cli.app import main; main(['inspect', 'fast'])"
    assert MODEL.content_hash in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_data_option_calls_the_domain_report(run_cli, monkeypatch):
    module = SimpleNamespace(write_domain_report=lambda *arguments, **options: repr(arguments))
    monkeypatch.setitem(sys.modules, "crowdtally.ablation.domain_report", module)
    result = run_cli("inspect", "fast", "--data", "a", "--data", "b", "--output", "report")
    assert result.stdout.endswith(f"{([MODEL.path], [Path('a'), Path('b')], Path('report'), 'cpu')!r}\n")


def test_output_option_needs_data(run_cli):
    assert run_cli("inspect", "fast", "--output", "report").exit_status == 2
