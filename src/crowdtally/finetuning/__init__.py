"""Fine-tunes a model on a few labelled images. docs/finetuning.md is the guide."""

DEFAULT_TIME_BUDGET_SECONDS = 150.0
