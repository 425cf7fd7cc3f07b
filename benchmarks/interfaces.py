"""Measure one operation through the library, the command line or HTTP."""

import json
import re
import time
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.measurement import Measurement, run_python, start_python, time_calls

SERVER_START_SECONDS = 60


def write_input(kind: str, *arguments: object) -> None:
    """Runs in the input process, which alone imports NumPy and Pillow."""
    from benchmarks import inputs

    getattr(inputs, f"write_{kind}")(*arguments)


@dataclass(frozen=True)
class Input:
    """A file or directory that `benchmarks.inputs.write_<kind>` creates from `parameters`."""

    kind: str
    parameters: tuple[object, ...]
    suffix: str = ""


@dataclass(frozen=True)
class Output:
    """A path that does not exist yet."""

    name: str


@dataclass(frozen=True)
class Workspace:
    directory: Path
    photo_directory: Path | None
    executor: Executor

    def resolve_argument(self, argument: object) -> str:
        """Return the path of an Input, created on first use, or of an Output. Other arguments are unchanged."""
        if isinstance(argument, Output):
            return str(Path(mkdtemp(dir=self.directory), argument.name))
        if not isinstance(argument, Input):
            return str(argument)
        path = self.directory / ("-".join(map(str, (argument.kind, *argument.parameters))) + argument.suffix)
        if not path.exists():
            partial_path = Path(self.resolve_argument(Output(path.name)))
            arguments = (argument.kind, partial_path, self.photo_directory, *argument.parameters)
            self.executor.submit(write_input, *arguments).result()
            partial_path.rename(path)
        return str(path)


def measure_library(workspace: Workspace, *arguments: object) -> Measurement:
    run = run_python("-m", "benchmarks.library", *map(workspace.resolve_argument, arguments))
    return Measurement(peak_bytes=run.peak_bytes, **json.loads(run.note))


def measure_command(workspace: Workspace, *arguments: object) -> Measurement:
    """Time one whole process, its start-up included."""
    return replace(run_python("-m", "crowdtally", *map(workspace.resolve_argument, arguments)), note="")


def measure_cold_command(workspace: Workspace, *arguments: object) -> Measurement:
    """Time repeated new processes. The files are in the operating system's cache."""
    runs: list[Measurement] = []
    seconds = time_calls(lambda: runs.append(measure_command(workspace, *arguments)))
    return Measurement(seconds, max(run.peak_bytes for run in runs))


def measure_finetuning(workspace: Workspace, dataset: Input, budget_seconds: int) -> Measurement:
    """The command fills its time budget, so its speed shows in the number of steps."""
    arguments = ("finetune", dataset, "--output", Output("model.onnx"), "--time-budget", budget_seconds, "--json")
    run = run_python("-m", "crowdtally", *map(workspace.resolve_argument, arguments))
    return replace(run, note=f"{json.loads(run.note)['step_count']:,} steps")


def measure_training_step(workspace: Workspace, dataset: Input, overrides: Sequence[str]) -> Measurement:
    output_directory = Path(workspace.resolve_argument(Output("run")))
    options = [part for override in overrides for part in ("--set", override)]
    run = measure_command(workspace, "train", "fast", "--data", dataset, "--output", output_directory, *options)
    summary = json.loads((output_directory / "summary.json").read_text())
    return Measurement(
        summary["seconds_per_step"], run.peak_bytes, f"{summary['data_time_share']:.0%} waiting for data"
    )


def measure_http(
    workspace: Workspace, photo: Input, scene: Input | None = None, request_count: int = 1, client_count: int = 1
) -> Measurement:
    """Time `request_count` calls of POST /count on a new loopback server. The peak memory is the server's."""
    import httpx2

    files = {"image": ("photo.jpg", Path(workspace.resolve_argument(photo)).read_bytes())}
    fields = {"scene": Path(workspace.resolve_argument(scene)).read_text()} if scene else None
    with start_python("-m", "crowdtally", "serve", "--host", "127.0.0.1", "--port", 0) as server:
        deadline = time.monotonic() + SERVER_START_SECONDS
        while not (match := re.search(r"http://127\.0\.0\.1:\d+(?=\D)", server.error_path.read_text())):
            if server.process.poll() is not None or time.monotonic() > deadline:
                raise server.describe_failure()
            time.sleep(0.05)
        with (
            httpx2.Client(base_url=match[0], timeout=None, trust_env=False) as client,
            ThreadPoolExecutor(client_count) as executor,
        ):

            def post_photo(_: int) -> None:
                client.post("/count", files=files, data=fields).raise_for_status()

            seconds = time_calls(lambda: list(executor.map(post_photo, range(request_count))))
        server.process.terminate()
        server.wait_for_exit()
        return Measurement(seconds, server.peak_bytes)
