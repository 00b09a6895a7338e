import pytest

import runtime_core as rc


@pytest.fixture(scope="session")
def opencl(_own_environment):
    try:
        return rc.device("opencl")
    except rc.DeviceUnavailable:
        pytest.skip("needs system package: pocl-opencl-icd")
