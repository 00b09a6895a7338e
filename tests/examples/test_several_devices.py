import pytest


@pytest.mark.parametrize(
    "devices",
    [
        "",
        "cpu:0 cpu:1?copy_queues=0 cpu:2?group=b cpu:3?group=c",
        "cpu:0 cpu:1?group=b&transport=off cpu:2",
    ],
)
def test_each_step_equals_the_result_on_one_device(run_example, devices):
    output = run_example("several_devices.py", *devices.split()).stdout
    assert output.count("equal to the result on one device") == 3


def test_each_step_runs_across_servers(run_example, serve):
    done = run_example("several_devices.py", serve(), serve(), serve())
    assert done.stdout.count("equal to the result on one device") == 3
    assert not done.stderr  # such as the warning that data passes through the client


def test_the_vendors_example_crosses_the_host_and_two_peer_groups(run_example):
    output = run_example("vendor/driver.py").stdout
    assert "4 commands in 1 batch" in output
    assert "receive 2" in output
    assert output.endswith("[1 2 3]\n")
