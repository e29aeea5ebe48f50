from . import data as data
from . import nn as nn
from . import reorder as reorder
from . import testing as testing
from . import training as training
from . import verdict as verdict
from .errors import PermlabError as PermlabError
from .errors import SettingError as SettingError
from .errors import TooLongError as TooLongError
from .report.results import Results as Results
from .report.results import read_results as read_results
from .spec import Batch as Batch
from .spec import Spec as Spec
from .sweep.evaluating import evaluate as evaluate
from .sweep.running import train as train
from .symmetry.adapters import Adapter as Adapter
from .symmetry.audit.auditing import audit as audit
from .symmetry.audit.report import AuditReport as AuditReport
from .symmetry.groups import Group as Group
from .symmetry.inputs.elements import Elements as Elements
from .symmetry.shuffle.result import ShuffleTest as ShuffleTest
from .symmetry.shuffle.shuffling import shuffle_test as shuffle_test
from .training.loading import load as load
from .verdict.answer import Answer as Answer
from .verdict.asking import order_matters as order_matters

__version__: str
