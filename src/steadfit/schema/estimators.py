"""The settings of the models that are not networks. Their defaults are in `conf/model/`."""

from typing import Annotated, Literal

from pydantic import Field

from steadfit.schema.base import Count, Frozen

EstimatorKind = Literal["logistic", "forest", "boosting"]
Share = Annotated[float, Field(gt=0, le=1, strict=True)]


class LogisticSettings(Frozen):
    c: float = Field(gt=0, strict=True)  # the inverse strength of the penalty on the weights


class ForestSettings(Frozen):
    trees: Count
    extra_trees: float = Field(ge=0, le=1, strict=True)  # the share of the trees whose cuts are drawn at random
    features: Share | Literal["sqrt"]  # tried at each cut
    min_leaf: Count


class BoostingSettings(Frozen):
    rounds: Count  # at most
    patience: Count  # rounds without a lower validation loss
    lr: Share
    leaves: int = Field(ge=2, le=4096)
    min_leaf: Count
    features: Share  # tried at each cut
    subsample: Share  # of the rows, given to each tree
    l2: float = Field(ge=0, strict=True)


ESTIMATORS: dict[str, tuple[EstimatorKind, type[Frozen]]] = {
    "steadfit.train.estimators.fit_logistic": ("logistic", LogisticSettings),
    "steadfit.train.estimators.fit_forest": ("forest", ForestSettings),
    "steadfit.train.estimators.fit_boosting": ("boosting", BoostingSettings),
}
