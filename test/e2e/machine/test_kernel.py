"""A guest has what a distribution's kernel and init give a machine."""

import pytest

import lab

MIB = 1 << 20

FEATURES = {
    "overlay": """
        mkdir -p /o/low /o/up /o/work /o/all; echo low >/o/low/file
        mount -t overlay -o lowerdir=/o/low,upperdir=/o/up,workdir=/o/work none /o/all
        echo up >>/o/all/file; test "$(cat /o/low/file /o/up/file | xargs)" = "low low up"
    """,
    "bridge": "ip link add br0 type bridge; ip link add type veth; ip link set veth0 master br0",
    "tun": "tunctl -t tap0; ip link set tap0 up",
    "loop": """
        truncate -s 4M /loop; mke2fs -F /loop
        mkdir /l; mount -o loop /loop /l; test -d /l/lost+found
    """,
    "binfmt_misc": """
        mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
        echo ':text:E::txt::/bin/cat:' >/proc/sys/fs/binfmt_misc/register
        echo hello >/a.txt; chmod +x /a.txt; test "$(/a.txt)" = hello
    """,
}


@pytest.fixture(scope="module")
def guest(module_ramet):
    return module_ramet.start(lab.BUSYBOX)


@pytest.mark.parametrize("module", FEATURES)
def test_a_feature_is_loaded_when_it_is_first_used(guest, module):
    loaded = f"grep -c '^{module} ' /proc/modules || true"
    assert guest.sh(loaded) == "0"
    guest.sh(FEATURES[module])
    assert guest.sh(loaded) == "1"


def test_limits_and_devices_are_a_distributions(guest):
    assert int(guest.sh("cat /proc/sys/fs/inotify/max_user_watches")) >= 65536
    assert int(guest.sh("stat -fc %c /")) >= 600_000
    assert guest.sh("stat -c %a /dev/fuse /dev/net/tun").split() == ["666", "666"]


def test_an_ordinary_user_has_a_name_and_can_nest_a_sandbox(guest):
    script = "echo $HOME $USER $LOGNAME; unshare -rpf --mount-proc sh -c 'echo $$ $(id -u)'"
    assert guest.sh(script, flags=["-u", "nobody"]).splitlines() == ["/ nobody nobody", "1 0"]


def test_what_an_init_system_does_with_cgroups_keeps_nothing_from_a_freeze(ramet):
    source = ramet.start(lab.BUSYBOX)
    source.sh("""
        cd /sys/fs/cgroup; mkdir service; echo $$ >service/cgroup.procs
        echo +memory +pids | tee cgroup.subtree_control >commands/cgroup.subtree_control
        echo 64M >service/memory.max
        (while sleep 0.2; do echo >>/run/ticks; done) >/dev/null 2>&1 &
    """)
    source.sh("until test -s /run/ticks; do sleep 0.2; done")
    stands_still = 'a=$(wc -l </run/ticks); sleep 1; test "$(wc -l </run/ticks)" = "$a"'
    child = source.fork(hooks=[["sh", "-c", stands_still]])
    lab.wait_for(lambda: child.exec("sh", "-c", stands_still, check=False).returncode, "ticks")


def test_memory_that_a_guest_frees_goes_back_to_the_node(ramet):
    def held():
        return lab.metric("ramet_sandbox_unique_bytes", sandbox=sandbox.name)

    sandbox = ramet.start(lab.BUSYBOX)
    sandbox.sh("head -c 100m /dev/zero >/dev/shm/zeros")
    lab.wait_for(lambda: held() > 100 * MIB, "the node to count it")
    sandbox.sh("rm /dev/shm/zeros")
    lab.wait_for(lambda: held() < 30 * MIB, "it to be given back")


@pytest.mark.parametrize("saved", [False, True], ids=["at-once", "after-a-branch"])
def test_a_deleted_file_is_in_no_later_branch(ramet, saved):
    sandbox = ramet.start(lab.BUSYBOX)
    empty = sandbox.branch().status()["sizeBytes"]
    write = "head -c 41943040 /dev/urandom >/noise; sync"
    if saved:
        sandbox.sh(write)
        assert sandbox.branch().status()["sizeBytes"] > empty + 40 * MIB
    sandbox.sh("rm /noise" if saved else f"{write}; rm /noise")
    branch = sandbox.branch()
    assert branch.status()["sizeBytes"] < empty + 10 * MIB
    assert branch.start().sh("head -c 100m /dev/zero >/dev/shm/room; echo fine") == "fine"
