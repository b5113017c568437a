from gpud.model.formats.quantities import KIB
from gpud.runner.host_memory import memory_of

UNIT = "/system.slice/gpud-job-7-abc.service"
JOB = f"{UNIT}/job"


def write(root, path, text):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_text(text)


def process(root, pid, cgroup, *, traceable=True):
    write(root, f"proc/{pid}/cgroup", f"0::{cgroup}\n")
    write(root, f"proc/{pid}/status", "RssAnon:\t 100 kB\nRssFile:\t 900 kB\nRssShmem:\t 20 kB\n")
    if traceable:
        write(root, f"proc/{pid}/smaps_rollup", "Pss: 999 kB\nPss_Anon: 50 kB\nPss_Shmem: 10 kB\n")
    return pid


def test_the_jobs_cgroup_counts_once_and_a_container_outside_it_is_added(tmp_path):
    stat = "anon 4096\nfile 777777\nshmem 1024\nanon_thp 2048\nshmem_thp 512\n"
    write(tmp_path, f"sys/fs/cgroup{JOB}/memory.stat", stat)
    own = [process(tmp_path, pid, JOB) for pid in (1, 2, 3)]
    contained = [process(tmp_path, pid, "/system.slice/docker-1.scope") for pid in (4, 5)]
    supervisor = process(tmp_path, 9, f"{UNIT}/supervisor")
    assert memory_of(supervisor, own, tmp_path) == 5 * KIB
    assert memory_of(supervisor, own + contained, tmp_path) == (5 + 2 * 60) * KIB
    # This supervisor belongs to a daemon that runs inside the job.
    assert memory_of(own[0], own[1:], tmp_path) == 2 * 60 * KIB


def test_with_no_memory_controller_each_process_counts_its_part(tmp_path):
    pids = [process(tmp_path, 1, JOB), process(tmp_path, 2, JOB, traceable=False), 3]
    supervisor = process(tmp_path, 9, f"{UNIT}/supervisor")
    assert memory_of(supervisor, pids, tmp_path) == (60 + 120) * KIB


def test_the_pages_of_a_lone_process_are_not_gone_through(tmp_path):
    assert memory_of(None, [process(tmp_path, 1, "/")], tmp_path) == 120 * KIB
