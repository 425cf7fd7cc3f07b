"""`crowdtally serve`, as a process."""

import re
import signal
import socket
import subprocess
import sys

import httpx2

from tests.web.helpers import post_image


def test_server_prints_a_generated_token_logs_no_request_and_stops_cleanly(tmp_path):
    command = [sys.executable, "-m", "crowdtally", "serve", "--port", "0", "--allow-host", "counts.example"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url, token = re.search(r"(http://127\.0\.0\.1:\d+/)#token=(\S+)", process.stderr.readline()).groups()
            with httpx2.Client(base_url=url, timeout=60, trust_env=False) as client:
                assert post_image(client).status_code == 401
                assert post_image(client, headers={"Authorization": f"Bearer {token}"}).json()["count"] == 0
        finally:
            process.send_signal(signal.SIGTERM)
        assert (process.stdout.read(), process.stderr.read()) == ("", f"Token: {token}\n")
    assert process.returncode == 0
    assert list(tmp_path.iterdir()) == []


def test_busy_port_is_a_usage_error(run_cli):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = run_cli("serve", "--port", listener.getsockname()[1])
    assert result.exit_status == 2
    assert re.fullmatch(r"error: cannot listen on 127.0.0.1 port \d+: .*in use; choose another .*\n", result.stderr)


def test_missing_camera_file_is_a_usage_error(run_cli, tmp_path):
    result = run_cli("serve", "--port", "0", "--cameras", tmp_path / "cameras.toml")
    assert result.exit_status == 2
    assert "cameras.toml: No such file" in result.stderr
