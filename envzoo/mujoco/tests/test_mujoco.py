from dicore.adapters.source import EnvSource
from dicore.spec import ActionSpec


def test_hopper_has_eleven_readings_and_three_motors():
    spec = EnvSource("mujoco:Hopper", {}).spec
    assert (spec.features["observation"].shape, spec.action) == ((11,), ActionSpec((), 3))
