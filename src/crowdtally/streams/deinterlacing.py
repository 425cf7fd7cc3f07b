"""Find the combing of interlaced video, whose even and odd rows show two different instants.

A combed crowd has a count near zero, and one field alone loses the smallest heads. Only combed blocks are therefore
replaced by one field. No other frame is needed, so the field order does not matter and frames can be skipped.
"""

import av
import numpy as np
from av.filter import Graph
from PIL import Image
from scipy import ndimage

BLOCK_SIZE = 16  # pixels
# In a progressive image, adjacent rows differ less than rows that are two apart; in pure noise, by as much.
COMBING_MARGIN = 0.5  # grey levels
WEAK_COMBING_RATIO = 0.75  # motion of about a pixel; counts only in a region that contains a combed block
# Progressive video has fine horizontal stripes too, so a frame that is not flagged needs stronger evidence.
UNFLAGGED_COMBING_RATIO = 1.3
UNFLAGGED_COMBING_MARGIN = 2.0
MIN_UNFLAGGED_COMBED_FRACTION = 0.001


def average_block_differences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    difference = np.maximum(first, second) - np.minimum(first, second)  # uint8 cannot hold a signed difference
    return np.asarray(Image.fromarray(difference).reduce(BLOCK_SIZE), np.float32)


def find_combing(image: Image.Image, is_flagged: bool) -> Image.Image | None:
    """Return a mask of the combed blocks and their neighbours, or None if there is no combing."""
    if image.height < BLOCK_SIZE:
        return None
    luma = np.asarray(image.convert("L"))
    adjacent = average_block_differences(luma[:-2], luma[1:-1])
    two_apart = average_block_differences(luma[:-2], luma[2:])
    ratio, margin = (1.0, COMBING_MARGIN) if is_flagged else (UNFLAGGED_COMBING_RATIO, UNFLAGGED_COMBING_MARGIN)
    is_combed = adjacent > ratio * two_apart + margin
    if is_combed.mean() <= (0 if is_flagged else MIN_UNFLAGGED_COMBED_FRACTION):
        return None
    neighborhood = np.ones((3, 3), bool)
    is_weakly_combed = adjacent > WEAK_COMBING_RATIO * two_apart + COMBING_MARGIN
    is_combed = ndimage.binary_propagation(is_combed, neighborhood, is_weakly_combed)
    mask = Image.fromarray(ndimage.binary_dilation(is_combed, neighborhood)).convert("L")
    return mask.resize(image.size, Image.Resampling.BILINEAR)


def extract_top_field(frame: av.VideoFrame) -> av.VideoFrame:
    """Return the even rows of each plane. After conversion to RGB, subsampled chroma would mix the two fields."""
    graph = Graph()
    graph.threads = 1
    source = graph.add("buffer", f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1")
    graph.link_nodes(source, graph.add("field", "top"), graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()
