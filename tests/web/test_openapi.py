"""The OpenAPI description is true."""

import subprocess
import sys

import pytest
import schemathesis

from crowdtally.scenes.scene import build_scene, format_scene
from crowdtally.web.access import AccessPolicy
from tests.scenes.helpers import SimulatedCamera, create_rectangle
from tests.web.helpers import PHOTO_SIZE, post_image, run_server

GROUND_SCENE = format_scene(
    build_scene(SimulatedCamera(size=PHOTO_SIZE).describe_scene(create_rectangle(-2, 7, 2, 12)))
)


def test_schemathesis_finds_no_fault(tmp_path):
    with run_server(policy=AccessPolicy("secret")) as client:
        command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
        command += [f"{client.base_url}openapi.json", "--header", "Authorization: Bearer secret", "--checks", "all"]
        # A schema cannot say that text is a valid scene, so some schema-valid requests are rightly refused.
        command += ["--exclude-checks", "positive_data_acceptance", "--seed", "1", "--max-examples", "15"]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "Tested: 6" in process.stdout


@pytest.mark.parametrize("path", ["/count", "/overlay"])
@pytest.mark.parametrize("fields", [{}, {"scene": GROUND_SCENE}], ids=["image", "scene"])
def test_successful_answer_matches_the_description(client, path, fields):
    """Generated text is never a scene, so the run above sees no zones."""
    description = client.get("/openapi.json").json()
    response = post_image(client, path=path, data=fields)
    assert response.status_code == 200
    assert list(description["paths"][path]["post"]["responses"]["200"]["content"]) == [response.headers["Content-Type"]]
    response.request.read()
    schemathesis.openapi.from_dict(description)[path]["POST"].validate_response(response)
