from .learner_rows import Rows as Rows
from .panel import Entrant as Entrant
from .panel import Screening as Screening
