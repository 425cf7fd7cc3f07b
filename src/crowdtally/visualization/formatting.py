"""A count in words, as the command line and the overlay's caption give it."""


def format_count(count: float, subject: str) -> str:
    """Return, for example, `1,243 people`. `subject` is the card's plural noun."""
    return "1 person" if (round(count), subject) == (1, "people") else f"{count:,.0f} {subject}"


def format_interval(low: float, high: float) -> str:
    return f"90% interval: {low:,.0f} to {high:,.0f}"


def format_ground_plane(calibration: dict[str, float]) -> str:
    height, error = calibration["camera_height_m"], calibration["reprojection_error_px"]
    return f"ground plane: camera height {height:.1f} m, reprojection error {error:.1f} px"
