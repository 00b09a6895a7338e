"""The helpers that drivers share: waiting, bounding a queue, and checking source."""

import pytest

import runtime_core as rc
from runtime_core.backend import (
    QueueLimit,
    check_source_name,
    check_source_text,
    check_source_types,
    wait_until,
)


@pytest.mark.parametrize("spin_s", [0, 60])
def test_a_wait_polls_until_the_work_is_done(spin_s):
    answers = [True, False, False]
    assert wait_until(answers.pop, spin_s=spin_s)
    assert answers == []


@pytest.mark.parametrize("is_done", [False, True])
def test_a_wait_without_time_still_asks_once(is_done):
    assert wait_until([is_done].pop, timeout_s=0) is is_done


def test_a_wait_never_blocks_for_longer_than_its_time_out():
    asked_s = []
    assert not wait_until(lambda: False, 0.01, spin_s=0, block=asked_s.append)
    assert all(0 < each <= 0.01 for each in asked_s)


def test_a_wait_without_a_time_out_blocks_in_short_steps():
    asked_s = []
    assert wait_until(lambda: len(asked_s) == 3, spin_s=0, block=asked_s.append)
    assert max(asked_s) < 1


class LazyQueue:
    """Finishes work only when it is waited for. An event is a count of commands."""

    def __init__(self, depth):
        self.queued = self.done = 0
        self.limit = QueueLimit(depth, self.record, self.wait)

    def submit(self):
        self.limit.make_room()
        self.queued += 1

    def record(self):
        return self.queued

    def wait(self, event):
        self.done = event


def test_the_host_stays_between_one_depth_and_a_quarter_more_ahead():
    queue, ahead = LazyQueue(16), []
    for _ in range(100):
        queue.submit()
        ahead.append(queue.queued - queue.done)
    assert set(ahead[16:]) == {17, 18, 19, 20}


def test_an_event_may_be_a_command_of_the_same_queue():
    class Counting(LazyQueue):
        def record(self):
            self.submit()
            return self.queued

    queue = Counting(16)
    for _ in range(100):
        queue.submit()
        assert queue.queued - queue.done <= 20


def test_an_interrupted_wait_makes_no_room():
    class Interrupted(LazyQueue):
        def wait(self, event):
            raise KeyboardInterrupt

    queue = Interrupted(16)
    for _ in range(16):
        queue.submit()
    for _ in range(10):
        with pytest.raises(KeyboardInterrupt):
            queue.submit()


@pytest.mark.parametrize(
    ("text", "message"), [("a\0b", "contains a NUL"), ("\udc80", "is not valid")]
)
def test_text_that_a_compiler_cannot_read_is_refused(text, message):
    check_source_text("// é 🙂", "Chip C")
    with pytest.raises(rc.CompileError, match=f"the Chip C {message}"):
        check_source_text(text, "Chip C")


def test_a_missing_kernel_is_reported_with_those_that_exist():
    check_source_name("b", ["a", "b"], "Chip C")
    with pytest.raises(rc.CompileError, match="define the kernel 'c'") as raised:
        check_source_name("c", ["a", "b"], "Chip C")
    assert raised.value.hint == "it defines: a, b"


@pytest.mark.parametrize("given", [["int*"], ["int*", "long"], ["int*", "int", "int"]])
def test_arguments_must_match_in_count_and_type(given):
    check_source_types("f", ["int*", "int"], ["int*", "int"])
    with pytest.raises(rc.ArgumentError, match=r"f takes \(int\*, int\), but"):
        check_source_types("f", ["int*", "int"], given)


def test_a_device_can_say_which_types_fit():
    def fits(declared, given):
        return declared == "void*"

    check_source_types("f", ["void*"], ["int*"], fits)
    with pytest.raises(rc.ArgumentError):
        check_source_types("f", ["int*"], ["void*"], fits)
