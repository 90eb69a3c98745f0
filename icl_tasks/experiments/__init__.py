"""One module for each family of experiments. Importing this registers their rows."""

from icl_tasks.experiments.ablation import Ablation
from icl_tasks.experiments.curves import CurveMethod
from icl_tasks.experiments.dual.activations import ActivationLogs
from icl_tasks.experiments.dual.experiment import FinetunedSettings, InContextSettings
from icl_tasks.experiments.dual.method import DualMethod, FinetunedMethod
from icl_tasks.experiments.function_vectors import FunctionVectorMethod
from icl_tasks.experiments.harness_tasks import HarnessCurve, HarnessDirect, HarnessGenerate
from icl_tasks.experiments.induction import InductionScores
from icl_tasks.experiments.knockout import Knockout
from icl_tasks.experiments.scoring import ChannelMethod, DirectMethod, GenerateMethod
from icl_tasks.experiments.task_vectors import TaskVectorMethod
from icl_tasks.experiments.worked import WorkedMethod
from icl_tasks.protocol.artifact import ARTIFACTS, Artifact
from icl_tasks.protocol.intervention import INTERVENTIONS
from icl_tasks.protocol.method import ADAPTED, METHODS

METHODS.update(
    direct=DirectMethod(),
    channel=ChannelMethod(),
    generate=GenerateMethod(),
    curve=CurveMethod(),
    task_vector=TaskVectorMethod(),
    function_vector=FunctionVectorMethod(),
    zsl=DualMethod("zsl"),
    icl=DualMethod("icl", InContextSettings),
    ft=FinetunedMethod("ft", FinetunedSettings),
)
ADAPTED["worked", "generate"] = lambda _record: WorkedMethod()
INTERVENTIONS.update(ablation=Ablation, knockout=Knockout)
ADAPTED["harness", "direct"] = HarnessDirect
ADAPTED["harness", "generate"] = HarnessGenerate
ADAPTED["harness", "curve"] = HarnessCurve
ARTIFACTS["heads"] = InductionScores("score attention heads")
ARTIFACTS["activations"] = ActivationLogs("log activations")
ARTIFACTS["task_vectors"] = Artifact("save task vectors")
