"""The `[domains]` table of a training config: how MDKNet's domain classifier is supervised."""

from math import comb
from typing import Literal, Self

from pydantic import Field, model_validator

from crowdtally.settings import Settings


class DomainConfig(Settings):
    classes: Literal["dataset", "random", "density", "kmeans"] = "dataset"  # what a core class is (section IV-C3)
    class_count: int = Field(default=4, ge=2, le=64)  # K; with classes = "dataset", the domain count is used
    kmeans_model: str | None = None  # the trained IsBN model whose psi(phi(x)) is clustered
    loss_weight: float = Field(default=1.0, ge=0)  # lambda of eq. 4 and 7; 0 is MDKNet-base
    virtual: bool = False  # add one virtual class per pair of core classes (eq. 5)
    kappa: float = Field(default=200 / 500, ge=0, lt=1)  # start of the first window, as a fraction of the run
    tau: float = Field(default=5 / 500, gt=0, le=1)  # window length, as a fraction of the run; at least one epoch
    max_alpha: float = Field(default=0.5, ge=0, le=1)  # weight of the predictions at the end of the run
    normalization: Literal["softmax", "sum"] = "softmax"  # line 14 of algorithm 2
    focal_gamma: float = Field(default=0.0, ge=0)  # 0 is the plain cross-entropy
    reslt: bool = False  # also train a second copy of phi, on the rare classes alone

    @model_validator(mode="after")
    def check_kmeans_model(self) -> Self:
        if self.classes == "kmeans" and self.kmeans_model is None:
            raise ValueError('classes = "kmeans" needs kmeans_model, the path of a trained mdknet-base model')
        return self

    def get_core_class_count(self, domain_count: int) -> int:
        """Return M, the number of core classes."""
        return domain_count if self.classes == "dataset" else self.class_count

    def get_logit_count(self, domain_count: int) -> int:
        """Return the classifier's output size: M, or V = M + C(M, 2) with virtual classes."""
        core_class_count = self.get_core_class_count(domain_count)
        return core_class_count + (comb(core_class_count, 2) if self.virtual else 0)
