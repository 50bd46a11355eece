from tests.engine.machine.gpus.samples import tools  # noqa: F401
