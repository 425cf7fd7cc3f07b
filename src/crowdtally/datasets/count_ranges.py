"""The ranges of head counts that histograms and score tables share."""

from bisect import bisect_left

UPPER_BOUNDS = (0, 10, 50, 200, 500, 1000, 5000)


def name_count_range(head_count: int) -> str:
    """Return `0`, `1-10`, `11-50`, ... or `5001+`."""
    index = bisect_left(UPPER_BOUNDS, head_count)
    if index == 0:
        return "0"
    low = UPPER_BOUNDS[index - 1] + 1
    return f"{low}-{UPPER_BOUNDS[index]}" if index < len(UPPER_BOUNDS) else f"{low}+"
