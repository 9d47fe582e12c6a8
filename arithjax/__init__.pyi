from . import analysis as analysis, config as config, edits as edits, studies as studies, tasks as tasks, toolkit as toolkit
from .comparison import compare as compare, plot_comparison as plot_comparison
from .config import preset as preset
from .errors import ArithjaxError as ArithjaxError
from .export import from_hooked_transformer as from_hooked_transformer, from_params as from_params, to_hooked_transformer as to_hooked_transformer, to_safetensors as to_safetensors
from .laws import check_laws as check_laws
from .models.model import Model as Model
from .models.transformer import Transformer as Transformer
from .objectives import Objective as Objective
from .optimizers import Optimizer as Optimizer
from .reporting.figures import plot_analysis as plot_analysis
from .reporting.logs import plot_training as plot_training
from .reporting.saved import read_table as read_table
from .reporting.trace import plot_trace as plot_trace
from .run import Run as Run, load as load, train as train
from .run.merging import merge as merge
from .studies import Study as Study
from .studies.reproduce import reproduce as reproduce
from .sweeps import sweep as sweep
from .tasks import SequenceTask as SequenceTask, Task as Task
from .tasks.files import read_problems as read_problems
from .toolkit.analyzing import analyze as analyze
from .toolkit.base import Analysis as Analysis

__version__: str
