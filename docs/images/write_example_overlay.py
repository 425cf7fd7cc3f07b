"""Regenerate example-overlay.jpg with the shipped model: `python docs/images/write_example_overlay.py`."""

import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

with tempfile.TemporaryDirectory() as directory:
    for arguments in (["example"], ["count", "example.jpg", "--overlay-dir", "."]):
        subprocess.run([sys.executable, "-m", "crowdtally", *arguments], cwd=directory, check=True)
    with Image.open(Path(directory, "example.jpg.overlay.jpg")) as overlay:
        overlay.save(Path(__file__).with_name("example-overlay.jpg"), quality=70, optimize=True, comment=b"")
