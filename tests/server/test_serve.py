import contextlib
import os
import signal
import socket
import urllib.error

import pytest

from tests.harness.driver import geforce
from tests.harness.waiting import is_alive, until


def refusal(box, *extra, env=None):
    stderr = box.gpud(*box.serve_arguments(), *extra, status=1, env=env).stderr
    assert stderr.count("\n") <= 2
    return stderr


def test_with_no_driver_it_says_so_and_names_simulate(box, plug_in):
    box.start().stop()
    driver = plug_in(geforce())
    driver.set(init_error=9)
    message = refusal(box, env=driver.env)
    assert "driver is not loaded" in message
    assert "--simulate" in message


def test_a_real_queue_is_never_run_on_simulated_cards(box, plug_in):
    plug_in(geforce())
    box.start().stop()
    assert "holds the queue of real cards" in refusal(box, "--simulate", "RTX3090")


def test_a_name_in_the_config_that_the_box_does_not_know_is_pointed_out(box):
    box.configure(server={"admin_group": '"sudoo"'}, **{"users.root": {}, "users.rooot": {}})
    warnings = [
        line for line in box.start().logged().splitlines() if "is unknown on this box" in line
    ]
    assert [line.split("'")[1] for line in warnings] == ["sudoo", "rooot"]


def test_idle_connections_do_not_shut_a_scraper_out(box):
    box.configure(limits={"connections": 3})
    host, port = box.start().address.split(":")
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection((host, port), 30)) for _ in range(5)]
        assert box.metric("gpud_gpu_up", gpu="0") == 1
        assert idle[0].recv(1) == b""


def test_a_second_daemon_is_refused_and_the_first_is_unharmed(daemon):
    other_state, other_socket = (
        ("--state-dir", daemon.folder / "other"),
        ("--socket", daemon.folder / "s"),
    )
    assert "already running on" in refusal(daemon)
    assert "another gpud is listening" in refusal(daemon, *other_state)
    assert "the port is in use" in refusal(daemon, *other_state, *other_socket)
    assert daemon.finished(daemon.submit())["state"] == "succeeded"


def test_a_bad_config_socket_or_state_folder_names_the_cause(box):
    assert "not a socket" in refusal(box, "--socket", box.config)
    assert "too long" in refusal(box, "--socket", "/tmp/" + "s" * 120)
    box.state.chmod(0o777)
    assert "someone else can write" in refusal(box)
    box.configure(jobs={"kil_grace": '"1s"'})
    assert "nearest valid key is jobs.kill_grace" in refusal(box)


def test_it_is_healthy_at_once_and_ready_after_the_first_reading(box, plug_in):
    plug_in(geforce()).set(hang=1)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        box.address = f"127.0.0.1:{spare.getsockname()[1]}"
    box.start(wait=False)

    def status(path):
        try:
            return box.get(path) and 200
        except urllib.error.URLError as error:
            return getattr(error, "code", None)

    until(lambda: status("/-/healthy") == 200)
    assert status("/-/ready") == 503
    box.driver.set(hang=None)
    until(lambda: status("/-/ready") == 200)
    assert status("/v1/jobs") == 404


def test_sighup_reloads_the_config_and_keeps_the_old_one_if_the_new_is_bad(daemon):
    user = daemon.show(daemon.hold("a"))["user"]
    daemon.configure(**{f'users."{user}"': {"weight": 3}}, cluster={"host": '"other"'})
    daemon.process.send_signal(signal.SIGHUP)
    until(lambda: daemon.client.fairshare()[0]["weight"] == 3)
    assert "cluster.host takes effect at the next restart" in daemon.logged()
    daemon.config.write_text("[users")
    daemon.process.send_signal(signal.SIGHUP)
    until(lambda: "keeping the old config" in daemon.logged())
    assert daemon.client.fairshare()[0]["weight"] == 3


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_leaves_jobs_running_and_nothing_else(box, plug_in, number):
    plug_in(geforce())
    box.start().submit("echo $$ > a.pid; exec sleep 99")
    pid = box.pid_of("a")
    assert box.stop(number) == 0
    assert (is_alive(pid), len(box.processes()), box.socket.exists()) == (True, 2, False)


def test_lines_for_the_journal_carry_a_priority_and_no_time(box):
    box.configure(server={"admin_group": '"sudoo"'})
    box.log.touch()
    box.start(env={"JOURNAL_STREAM": f"{box.log.stat().st_dev}:{box.log.stat().st_ino}"})
    assert [line[:8] for line in box.logged().splitlines()] == ["<4>serve", "<6>gpud ", "<6>web p"]


def test_it_tells_systemd_that_it_is_ready_and_alive(box):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(path := os.fspath(box.folder / "notify"))
        systemd.settimeout(30)
        box.start(env={"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "30000"})
        assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
