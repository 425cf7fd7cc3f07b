"""Runs a model file's weights on a CUDA device, in half precision.

Worker threads decode images and fill pinned buffers. One dispatcher thread batches the buffers of equal shape and
launches all device work, so that cuDNN's per-thread plans are built once.
"""

import threading
import warnings
from collections import Counter, deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from crowdtally.errors import CrowdtallyError, UsageError
from crowdtally.images.pixel_modes import PADDING_COLOR
from crowdtally.models.model_file import ModelFile
from crowdtally.runtimes.protocol import NetworkMaps, round_up

MAX_BATCH_SIZE = 8
MAX_BATCH_PIXELS = 2**23
MAX_BATCHES_IN_FLIGHT = 2  # while the device is this far behind, requests accumulate into larger batches
WORKERS_PER_CORE = 2  # half of them wait for the device
GRAPH_MIN_USE_COUNT = 3  # a batch shape is captured as a CUDA graph on this use
MAX_GRAPH_COUNT = 32
MAX_TRACKED_SHAPE_COUNT = 4096

type TensorMaps = dict[str, Tensor]


class Request(NamedTuple):
    pixels: Tensor  # uint8 (H, W, 4): Pillow's memory layout of RGB
    future: Future[tuple[NetworkMaps, Any]]  # the maps, and the CUDA event after which they are valid


class CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    batch: Tensor
    maps: TensorMaps


def select_device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type != "cuda":
        return device
    with warnings.catch_warnings(action="ignore"):  # torch warns at length about a missing driver
        device_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (device.index or 0) >= device_count:
        found = f"only {device_count} CUDA GPU(s) found" if device_count else "no CUDA GPU found"
        raise UsageError(f"device {name}: {found}; use device cpu")
    return torch.device("cuda", device.index or 0)


class TorchRuntime:
    """`device_name` may also be "cpu", which runs the same batching in float32."""

    def __init__(self, model_file: ModelFile, device_name: str, thread_count: int) -> None:
        self.device = select_device(device_name)
        from crowdtally.networks.loading import load_network_and_card  # imports timm, which takes seconds
        from crowdtally.networks.network import InferenceNetwork

        self.is_cuda = self.device.type == "cuda"
        self.worker_count = WORKERS_PER_CORE * thread_count
        self.size_multiple = model_file.card.layout.size_multiple
        self.network = InferenceNetwork(load_network_and_card(model_file.path)[0]).eval().requires_grad_(False)
        self.network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.lock = threading.Lock()
        self.requests: list[Request] = []
        self.dispatcher = ThreadPoolExecutor(1, thread_name_prefix="crowdtally-dispatcher")
        # Only the dispatcher thread uses the rest.
        self.events: deque[Any] = deque()
        self.use_counts: Counter[tuple[int, ...]] = Counter()
        self.graphs: dict[tuple[int, ...], CapturedGraph] = {}
        self.uses_graphs = self.is_cuda
        self.graph_pool = torch.cuda.graph_pool_handle() if self.is_cuda else None
        if self.is_cuda:
            self.dispatcher.submit(torch.cuda.set_device, self.device).result()

    def run_network(self, tile: Image.Image, *, is_concurrent: bool) -> NetworkMaps:
        request = Request(self.stage_tile(tile), Future())
        with self.lock:
            self.requests.append(request)
        self.dispatcher.submit(self.dispatch_batch)
        try:
            maps, event = request.future.result()
        except torch.OutOfMemoryError as error:
            raise CrowdtallyError(f"device {self.device}: out of memory at {tile.width} x {tile.height}") from error
        if event is not None:
            event.synchronize()
        return maps

    def stage_tile(self, tile: Image.Image) -> Tensor:
        """Return the padded tile in pinned memory. Pasting releases the GIL, which conversion to an array does not."""
        width, height = (round_up(side, self.size_multiple) for side in tile.size)
        pixels = torch.empty((height, width, 4), dtype=torch.uint8, pin_memory=self.is_cuda)
        view = Image.frombuffer("RGBX", (width, height), pixels.numpy(), "raw", "RGBX", 0, 1)
        view.readonly = 0
        if view.size != tile.size:
            view.paste(PADDING_COLOR, (0, 0, width, height))
        view.paste(tile)
        return pixels

    def take_batch(self) -> list[Request]:
        """Remove the oldest request and others of its shape: a power of two of them, so that shapes repeat."""
        with self.lock:
            if not self.requests:
                return []
            shape = self.requests[0].pixels.shape
            matches = [request for request in self.requests if request.pixels.shape == shape]
            limit = max(1, min(len(matches), MAX_BATCH_SIZE, MAX_BATCH_PIXELS // (shape[0] * shape[1])))
            batch = matches[: 2 ** (limit.bit_length() - 1)]
            futures = {request.future for request in batch}
            self.requests = [request for request in self.requests if request.future not in futures]
            return batch

    def dispatch_batch(self) -> None:
        """Launch one batch. There is a call for each request, so every request is launched."""
        if not self.requests:
            return
        requests = []
        try:
            if len(self.events) >= MAX_BATCHES_IN_FLIGHT:
                self.events.popleft().synchronize()
            requests = self.take_batch()
            with torch.inference_mode():
                maps = self.launch_network([request.pixels for request in requests])
                # A non-blocking copy to the CPU allocates pinned memory.
                arrays = {name: tensor.to("cpu", non_blocking=True).numpy() for name, tensor in maps.items()}
            event = None
            if self.is_cuda:
                event = torch.cuda.Event(blocking=True)  # waiting threads sleep
                event.record()
                self.events.append(event)
            for index, request in enumerate(requests):
                request.future.set_result(({name: array[index, 0] for name, array in arrays.items()}, event))
        except Exception as error:  # raised again in each waiting thread
            for request in requests or self.take_batch():
                request.future.set_exception(error)

    def forward_batch(self, batch: Tensor) -> TensorMaps:
        with torch.autocast(self.device.type, torch.float16, enabled=self.is_cuda, cache_enabled=False):
            maps: TensorMaps = self.network(batch[..., :3].contiguous())
        return {name: tensor.float().contiguous() for name, tensor in maps.items()}

    def launch_network(self, tiles: list[Tensor]) -> TensorMaps:
        """Queue the network on the device. The maps are valid until the next launch."""
        shape = (len(tiles), *tiles[0].shape)
        if self.uses_graphs and shape not in self.graphs and len(self.graphs) < MAX_GRAPH_COUNT:
            if len(self.use_counts) > MAX_TRACKED_SHAPE_COUNT:
                self.use_counts.clear()
            self.use_counts[shape] += 1
            if self.use_counts[shape] >= GRAPH_MIN_USE_COUNT:
                self.capture_graph(shape)
        captured = self.graphs.get(shape)
        batch = torch.empty(shape, dtype=torch.uint8, device=self.device) if captured is None else captured.batch
        for slot, tile in zip(batch.unbind(), tiles, strict=True):
            slot.copy_(tile, non_blocking=True)
        if captured is None:
            return self.forward_batch(batch)
        captured.graph.replay()
        return captured.maps

    def capture_graph(self, shape: tuple[int, ...]) -> None:
        """Record the network's kernels as one launch. The earlier uses of `shape` were the warm-up."""
        graph, batch = torch.cuda.CUDAGraph(), torch.zeros(shape, dtype=torch.uint8, device=self.device)
        try:
            # The outer context restores the stream even if ending the capture fails. In "thread_local" mode, the
            # workers may allocate pinned memory and wait for events meanwhile.
            with (
                torch.cuda.stream(torch.cuda.current_stream()),
                torch.cuda.graph(graph, pool=self.graph_pool, capture_error_mode="thread_local"),
            ):
                maps = self.forward_batch(batch)
        except RuntimeError:  # a backbone that synchronises with the host cannot be captured
            self.uses_graphs = False
        else:
            self.graphs[shape] = CapturedGraph(graph, batch, maps)
