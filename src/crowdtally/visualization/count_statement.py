"""The statement of a model's count of one photo."""

from PIL import Image

from crowdtally.inference.result import CountResult
from crowdtally.scenes.measurement import SceneResult
from crowdtally.visualization.overlay import OverlayStyle, draw_overlay
from crowdtally.visualization.statement import InputFile, Picture, Statement, describe_figure

CAPTIONS = {
    "points": "The model's points: yellow where it detected a head, blue where it inferred one from density.",
    "heatmap": "The model's density map.",
}


def build_count_statement(
    image: Image.Image,
    result: CountResult | SceneResult,
    input_file: InputFile,
    *,
    style: OverlayStyle = "points",
    blur_heads: bool,
) -> Statement:
    """`image` is the whole upright photo, and is drawn on."""
    counted = result.result if isinstance(result, SceneResult) else result
    scope, subject = "the photo", counted.card.subject
    details = {"Image size": f"{counted.width} x {counted.height} pixels, counted at scale {counted.scale:.2f}"}
    if isinstance(result, SceneResult):
        scope += "" if result.geometry.ignored_region.is_empty else " (without the ignored areas)"
        for name, zone in result.zones.items():
            details[f'Zone "{name}"'] = "{} ({})".format(
                *describe_figure(zone.count, zone.prediction_interval, subject)
            )
    figure, interval = describe_figure(counted.count, counted.prediction_interval, subject)
    return Statement(
        title=f"Automatic count of {input_file.label}",
        count=counted.count,
        interval=counted.prediction_interval,
        subject=subject,
        method=(
            f"Software (crowdtally) estimated the number of {subject} in {scope} with a neural network, which predicts "
            f"their density at each spot. The sum is {figure} ({interval}). The interval comes from the model's errors "
            "on labelled images. No person has checked this count."
        ),
        model_name=counted.card.name,
        model_hash=counted.model_hash,
        inputs=[input_file],
        pictures=[Picture(draw_overlay(image, result, style, blur_heads=blur_heads), CAPTIONS[style])],
        warnings=counted.warnings,
        details=details,
    )
