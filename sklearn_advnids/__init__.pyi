from . import adversarial as adversarial
from . import datasets as datasets
from . import ensemble as ensemble
from . import metrics as metrics
from . import model_selection as model_selection
from . import neural as neural
from . import ood as ood
from . import plotting as plotting
from . import preprocessing as preprocessing
from . import stream as stream
from .adversarial import AdversarialTrainingClassifier as AdversarialTrainingClassifier
from .adversarial import EvasionSearch as EvasionSearch
from .adversarial import FeatureMeanPerturber as FeatureMeanPerturber
from .adversarial import LDAFGSMPerturber as LDAFGSMPerturber
from .adversarial import ThreatModel as ThreatModel
from .ensemble import RobustFlowClassifier as RobustFlowClassifier
from .ensemble import SoftStackingClassifier as SoftStackingClassifier
from .neural import HMCBayesianClassifier as HMCBayesianClassifier
from .neural import NeuralClassifier as NeuralClassifier
from .ood import FlowAnomalyDetector as FlowAnomalyDetector
from .ood import MannWhitneyOODDetector as MannWhitneyOODDetector
from .ood import NovelAttackDetector as NovelAttackDetector
from .preprocessing import FlowPreprocessor as FlowPreprocessor
from .preprocessing import PayloadVectorizer as PayloadVectorizer
from .stream import HostContext as HostContext
from .stream import MIDASScorer as MIDASScorer

__version__: str
