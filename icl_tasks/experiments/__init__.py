"""One module for each family of experiments. Importing this registers their rows."""

from icl_tasks.experiments.curves import CurveMethod
from icl_tasks.experiments.dual import method as dual_method
from icl_tasks.experiments.dual.activations import ActivationLogs
from icl_tasks.experiments.scoring import ChannelMethod, DirectMethod, GenerateMethod
from icl_tasks.experiments.task_vectors import TaskVectorMethod
from icl_tasks.protocol.artifact import ARTIFACTS, Artifact
from icl_tasks.protocol.method import METHODS

METHODS.update(
    direct=DirectMethod(),
    channel=ChannelMethod(),
    generate=GenerateMethod(),
    curve=CurveMethod(),
    task_vector=TaskVectorMethod(),
    zsl=dual_method.DualMethod("zsl"),
    icl=dual_method.DualMethod("icl", dual_method.InContextSettings),
    ft=dual_method.FinetunedMethod("ft", dual_method.FinetunedSettings),
)
ARTIFACTS["activations"] = ActivationLogs("log activations")
ARTIFACTS["task_vectors"] = Artifact("save task vectors")
