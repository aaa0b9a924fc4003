"""The Locally Linear KNN classifier. Names load on first use, so importing this is instant."""

from typing import TYPE_CHECKING

from llknn.lazy import lazy_names

if TYPE_CHECKING:
    from llknn.encoding import encode as encode
    from llknn.errors import InputError as InputError
    from llknn.estimators.classifier import LLKNNClassifier as LLKNNClassifier
    from llknn.estimators.coder import LLKNNCoder as LLKNNCoder
    from llknn.estimators.transformers import MarginalFisherAnalysis as MarginalFisherAnalysis
    from llknn.estimators.transformers import ShiftedPowerTransformer as ShiftedPowerTransformer
    from llknn.estimators.tuned import LLKNNClassifierCV as LLKNNClassifierCV
    from llknn.general import general_knn as general_knn
    from llknn.general import general_nearest_mean as general_nearest_mean
    from llknn.splits import PerClassSplit as PerClassSplit

_HOMES = {
    "InputError": "errors",
    "LLKNNClassifier": "estimators.classifier",
    "LLKNNClassifierCV": "estimators.tuned",
    "LLKNNCoder": "estimators.coder",
    "MarginalFisherAnalysis": "estimators.transformers",
    "PerClassSplit": "splits",
    "ShiftedPowerTransformer": "estimators.transformers",
    "encode": "encoding",
    "general_knn": "general",
    "general_nearest_mean": "general",
}
__all__ = list(_HOMES)
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
