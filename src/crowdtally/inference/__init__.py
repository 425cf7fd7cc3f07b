"""Image to CountResult: decoding, scale selection, tiling, peak extraction and the prediction interval."""
