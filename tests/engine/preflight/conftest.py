from tests.engine.machine.gpus.samples import tools  # noqa: F401
from tests.engine.preflight.models import hub_cache  # noqa: F401
